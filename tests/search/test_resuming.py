import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

import rewardsmith

RIGHT = '{"right": s.x - prev.x, "done": 1.0 * s.success}'
MEASURES = '```toml\n[measure]\nsuccess = "s.x >= 1.0"\nscore = "s.x"\nscore_by = "last"\n```'


@pytest.fixture
def waiting(line):
    return rewardsmith.run(line, model="manual", candidates=1, confirm_seeds=1, out="run")


def test_manual_waits_for_the_reply_to_exactly_the_prompt_that_prompt_prints(waiting, line, reply):
    calls = Path(waiting.run, "calls")
    assert waiting.status == "waiting" and str(calls / "r1c1-a0.reply.md") in waiting.message
    assert (calls / "r1c1-a0.prompt.md").read_text() == rewardsmith.prompt(line)
    (calls / "r1c1-a0.reply.md").write_text(reply(RIGHT))
    assert rewardsmith.resume("run").best.confirmed.success == 1.0


@pytest.mark.parametrize("file", ["line.py", "line.toml"])
def test_a_changed_task_is_refused(waiting, line, file):
    path = line.with_name(file)
    path.write_text(path.read_text().replace(">= 1.0", ">= 0.5"))
    for again in (lambda: rewardsmith.resume("run"), lambda: rewardsmith.run(line, out="run")):
        with pytest.raises(rewardsmith.InputError) as raised:
            again()
        assert raised.value.code == "changed-task"


def test_the_budget_of_a_run_cannot_change(waiting):
    with pytest.raises(rewardsmith.InputError, match=r"`train\.steps` cannot change"):
        rewardsmith.resume("run", steps=10_000)


def test_a_folder_with_other_files_is_left_alone(line):
    with pytest.raises(rewardsmith.InputError, match="not a run folder"):
        rewardsmith.run(line, out=".")
    assert sorted(path.name for path in line.parent.iterdir()) == ["line.py", "line.toml"]


def test_a_newer_format_is_refused(waiting):
    path = Path("run/run.json")
    path.write_text(json.dumps({**json.loads(path.read_text()), "format": 99}))
    with pytest.raises(rewardsmith.InputError, match="Upgrade"):
        rewardsmith.show("run")


def test_drafted_measures_are_vetted_and_wait_for_approval(line, reply, replay):
    escape = MEASURES.replace("s.x >= 1.0", "np.save('x', s.x)")
    task = {"goal": "Move right.", "env": "line.py:Line", "horizon": 20, "critic": {"explore_steps": 1000}}
    settings = {"steps": 6144, "rounds": 1, "candidates": 1, "confirm_seeds": 1, "eval_episodes": 16}
    drafted = rewardsmith.run(task, model=replay(escape, MEASURES, reply(RIGHT)), out="run", **settings)
    assert (drafted.status, drafted.candidates) == ("waiting", []) and "s.x >= 1.0" in drafted.message
    assert "`success` is refused" in Path("run/calls/measures-a1.prompt.md").read_text()
    assert rewardsmith.resume("run").status == "waiting"
    assert rewardsmith.resume("run", yes=True).best.confirmed.success == 1.0


def test_builtin_says_that_it_cannot_draft_measures(line):
    with pytest.raises(rewardsmith.InputError, match="`builtin` cannot draft"):
        rewardsmith.run(env="line.py:Line", goal="Move right.", horizon=20)


@pytest.mark.skipif(os.name != "posix", reason="sends POSIX signals")
def test_a_run_that_is_stopped_twice_ends_as_an_undisturbed_one(line, reply, replay):
    model = replay(reply(RIGHT), reply('{"near": s.x - 1.0}'))
    undisturbed = rewardsmith.run(line, model=model, candidates=2)

    def start_and_await(arguments, folder):
        process = subprocess.Popen([sys.executable, "-m", "rewardsmith", *arguments], stderr=subprocess.DEVNULL)
        while not Path("run", folder).exists():
            assert process.poll() is None
            time.sleep(0.01)
        process.send_signal(signal.SIGSTOP)
        return process

    first = start_and_await(
        ["run", str(line), "--model", model, "--candidates", "2", "--out", "run"], "candidates/r1c1/stage-1"
    )
    try:
        assert rewardsmith.show("run").status == "running"
        with pytest.raises(rewardsmith.InputError, match="Another process"):
            rewardsmith.resume("run")
    finally:
        first.kill()
        first.wait()
    assert rewardsmith.show("run").status == "interrupted"
    second = start_and_await(["resume", "run"], "confirm")
    second.send_signal(signal.SIGINT)
    second.send_signal(signal.SIGCONT)
    assert second.wait() == 130
    resumed = rewardsmith.resume("run")
    assert [(c.status, c.score) for c in resumed.candidates] == [(c.status, c.score) for c in undisturbed.candidates]
    assert resumed.best.confirmed == undisturbed.best.confirmed
    assert (resumed.spent.llm_calls, resumed.spent.env_steps) == (2, undisturbed.spent.env_steps)


def test_a_slot_that_gets_new_code_on_resuming_does_not_inherit_the_old_training(line, reply, replay):
    settings = {"candidates": 1, "confirm_seeds": 1, "critic": {"screen": "off"}}
    first = rewardsmith.run(line, model=replay(reply('{"left": prev.x - s.x}')), out="run", **settings)
    state = Path("run/state.json")
    state.write_text(json.dumps({**json.loads(state.read_text()), "rounds_done": 0}))
    assert (first.candidates[0].success, rewardsmith.resume("run", model="builtin").candidates[0].success) == (0, 1)
