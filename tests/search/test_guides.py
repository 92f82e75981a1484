import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

import rewardsmith
from rewardsmith.data import episodes
from rewardsmith.runs.folder import RunFolder
from rewardsmith.search.guide import has_success
from rewardsmith.search.jobs import JobClient, jobs_beside

RIGHT = "def guide(s):\n    return np.full((len(s.x), 1), 0.875)\n"
STOPS_SHORT = "def guide(s):\n    return (0.5 - s.x)[:, None]\n"
MISSHAPEN = "def guide(s):\n    return np.ones(3)\n"
REWARD = "def reward(s, prev):\n    return {'right': s.x - prev.x}\n"
# No exploration will hit on the one push that opens the gate.
GATE = "(s.x >= 1.0) & (s.action[:, 0] == 0.875)"
HARD = {"measure": {"success": GATE}, "critic": {"explore_steps": 100}, "steps": 1024, "eval_episodes": 8}
HARD |= {"candidates": 1, "confirm_seeds": 1}


def said(code):
    return f"A plan.\n\n```python\n{code}```\n"


def keys(run):
    return sorted(path.stem for path in Path(run, "calls").glob("*.json"))


def answer(run, key, text):
    Path(run, "calls", f"{key}.reply.md").write_text(text)


@pytest.fixture(scope="module")
def _guided(tmp_path_factory, toys, replay):
    # The reward comes first in the folder, although it is asked for last.
    model = replay(*map(said, (REWARD, MISSHAPEN, STOPS_SHORT, RIGHT, RIGHT)))
    out = tmp_path_factory.mktemp("guided") / "run"
    rewardsmith.run(toys / "line.toml", model=model, out=out, guide_attempts=4, **HARD)
    return out


@pytest.fixture
def guided(_guided, tmp_path):
    return shutil.copytree(_guided, tmp_path / "guided")


def test_the_model_is_told_what_went_wrong_until_its_guide_succeeds(guided):
    shown = rewardsmith.show(guided)
    assert keys(guided) == ["guide-a0", "guide-a1", "guide-a2", "r1c1-a0"] and shown.spent.llm_calls == 4
    assert (shown.guide.by, shown.guide.attempts, shown.guide.success, shown.guide.kept) == ("model", 3, 1.0, True)
    assert Path(shown.guide.path).read_text() == RIGHT and shown.candidates[0].status == "trained"
    second, third = ((guided / f"calls/guide-a{n}.prompt.md").read_text() for n in (1, 2))
    assert "shape (line 2)" in second and "The line is: `return np.ones(3)`" in second
    assert "succeeded in 0 of 8" in third and "the time limit was reached" in third and "np.ones(3)" not in third


def test_the_report_and_other_commands_know_the_guide(guided, tmp_path):
    page = rewardsmith.report(guided, out=tmp_path / "report.html").read_text(encoding="utf-8")
    assert "success 1.00, score 1 in 8 episodes" in page and "no part in training" in page
    with jobs_beside(RunFolder(guided)) as jobs:
        assert list(jobs.bank) == ["explored", "guide"]
        assert next(each.high for each in jobs.env.fields if each.field.name == "x") > 1


def test_lost_files_of_a_guide_are_made_again_with_no_call(guided):
    before = rewardsmith.show(guided)
    [stored] = guided.glob("guide/play-*/episodes.npz")
    stored.unlink()
    (guided / "guide/guide.json").unlink()
    after = rewardsmith.resume(guided, model="manual")
    assert stored.is_file() and (after.status, after.guide, after.best) == (before.status, before.guide, before.best)
    assert (after.spent.llm_calls, after.spent.other_steps) == (4, before.spent.other_steps)


def test_a_replay_takes_guides_only_where_there_are_some_and_training_is_the_same(guided, line, replay):
    again = rewardsmith.run(line, model=f"replay/{guided}", out="again", **HARD)
    assert keys("again") == keys(guided) and again.guide.success == 1.0
    for path in guided.glob("calls/guide-*"):
        path.unlink()
    for out, model in {"keyed": f"replay/{guided}", "numbered": replay(said(REWARD), said(REWARD))}.items():
        plain = rewardsmith.run(line, model=model, out=out, **HARD)
        assert (keys(out), plain.guide, Path(out, "guide").exists()) == (["r1c1-a0"], None, False)
        assert plain.candidates[0].score == again.candidates[0].score
        assert plain.spent.env_steps == again.spent.env_steps and plain.spent.other_steps < again.spent.other_steps


def test_manual_is_sent_what_prompt_prints_and_a_failing_guide_is_dropped(line):
    waiting = rewardsmith.run(line, model="manual", out="run", guide_attempts=1, **HARD)
    assert waiting.status == "waiting" and "guide-a0.reply.md" in waiting.message and "`skip`" in waiting.message
    assert rewardsmith.prompt(line, **HARD) == Path("run/calls/guide-a0.prompt.md").read_text(encoding="utf-8")
    answer("run", "guide-a0", said(STOPS_SHORT))
    resumed = rewardsmith.resume("run")
    assert "r1c1-a0.reply.md" in resumed.message and (resumed.guide.success, resumed.guide.kept) == (0.0, False)
    assert "goes on without one" in resumed.warnings[-1]
    assert "r1c1-a0.reply.md" in rewardsmith.resume("run", guide_attempts=3).message


def test_hidden_fields_and_measures_stay_out_of_the_prompt_for_a_guide(line):
    fields = {"secret": {"expr": "s.x * 2", "hidden": True}, "half": {"expr": "s.secret / 4"}}
    sent = rewardsmith.prompt(
        line, fields=fields, **HARD | {"measure": {"success": "s.secret > 9", "fail": "s.x < -7"}}
    )
    assert "Write a guide" in sent and "secret" not in sent and "- `half`: " in sent and "s.x < -7" in sent


def test_a_person_can_skip_the_guide(line):
    rewardsmith.run(line, model="manual", out="run", **HARD)
    answer("run", "guide-a0", "\ufeffSkip\r\n")
    resumed = rewardsmith.resume("run")
    assert "r1c1-a0.reply.md" in resumed.message and resumed.guide is None


@pytest.mark.parametrize(
    "settings", [{"critic": {"explore_steps": 0}}, {"method": "eureka"}, {"measure": {"success": "s.x > 0.2"}}]
)
def test_none_is_asked_for_without_exploration_by_a_papers_method_or_once_a_success_is_known(line, settings):
    assert "r1c1-a0.reply.md" in rewardsmith.run(line, model="manual", out="run", **HARD | settings).message


def test_only_our_own_methods_and_those_that_imitate_ask_for_one(line):
    asking = []
    for method in rewardsmith.methods():
        with rewardsmith.api.inputs.resolve(line, {"method": method.name}) as resolved:
            asking += [method.name] if resolved.task.search.guide_attempts else []
    assert asking == ["default", "best-of-n", "otr", "perceptual", "viper"]


def test_a_run_from_before_guides_asks_for_none_even_if_it_had_not_begun(line):
    rewardsmith.run(line, model="manual", out="run", **HARD)
    header = json.loads(Path("run/run.json").read_text())
    del header["task"]["search"]["guide_attempts"]
    Path("run/run.json").write_text(json.dumps(header | {"format": 4}))
    assert "r1c1-a0.reply.md" in rewardsmith.run(line, model="manual", out="run", **HARD).message


def test_calls_for_a_guide_are_estimated_and_stay_within_the_budget(line, stand_in):
    assert rewardsmith.estimate(line, model="manual", **HARD).llm_calls == 2
    with stand_in() as server:
        priced = {"model": "openai/any", "llm": {"input_price": 1000, "output_price": 1000}}
        assert rewardsmith.run(line, max_usd=0.01, **priced, **HARD).status == "over-budget" and not server.seen


def test_a_users_refused_guide_stops_the_run_before_any_call_and_can_be_mended(line):
    Path("guide.py").write_text(MISSHAPEN)
    with pytest.raises(rewardsmith.RewardError, match=r"guide cannot be played.\nshape \(line 2\)"):
        rewardsmith.run(line, model="manual", guide="guide.py", out="run", **HARD)
    assert not Path("run/calls").exists()
    Path("guide.py").write_bytes(("\ufeff" + RIGHT.replace("\n", "\r\n")).encode())
    assert "r1c1-a0" in rewardsmith.run(line, model="manual", guide="guide.py", out="run", **HARD).message
    sent = Path("run/calls/r1c1-a0.prompt.md").read_text(encoding="utf-8")
    assert rewardsmith.prompt(line, guide="guide.py", **HARD) == sent
    Path("guide.py").write_text(STOPS_SHORT)
    with pytest.raises(rewardsmith.InputError, match="did not begin with this guide"):
        rewardsmith.run(line, model="manual", guide="guide.py", out="run", **HARD)
    Path("guide.py").unlink()
    copy = Path("run/guide/guide.py")
    assert copy.read_text() == RIGHT
    copy.write_text("# My notes.\n")
    guide = rewardsmith.resume("run").guide
    assert (guide.by, guide.success, guide.code, copy.read_text()) == ("user", 1.0, RIGHT, "# My notes.\n")


@pytest.mark.parametrize("source", ["import os\ndef guide(s):\n    return os.getpid()", "def guide(s): return s.xx"])
def test_faults_in_its_text_are_refused_before_the_probe(line, monkeypatch, source):
    monkeypatch.delattr(JobClient, "probe")
    Path("guide.py").write_text(source)
    checked = rewardsmith.check(line, guide="guide.py")
    assert not checked.ok and checked.findings[0].message.startswith("In the guide:") and checked.guide.success is None
    with pytest.raises(rewardsmith.RewardError, match="guide cannot be played"):
        rewardsmith.train(line, "native", guide="guide.py")


def test_check_and_train_report_the_guide_in_a_file_with_the_reward(line, cli):
    Path("both.py").write_text(RIGHT + REWARD)
    quick = ["both.py", "--guide", "both.py", "--set", "critic.explore_steps=0", "--json"]
    for done in (cli("check", line, *quick), cli("train", line, *quick, "--steps", 512)):
        assert done.returncode == 0 and (done.json["guide"]["success"], done.json["guide"]["score"]) == (1.0, 1.0)


def test_a_constructed_episode_is_no_known_success(guided, tmp_path):
    [stored] = guided.glob("guide/play-*/episodes.npz")
    episodes.save([replace(each, source="standing") for each in episodes.load(stored)], tmp_path / "episodes.npz")
    assert has_success([stored.parent]) and not has_success([tmp_path])


def test_a_fault_of_a_hidden_field_is_not_quoted_to_the_model(line):
    fields = {"secret_wear": {"expr": "np.where(s.action[:, 0] == 0.875, np.nan, 0.0)", "hidden": True}}
    settings = HARD | {"fields": fields, "measure": {"success": f"{GATE} & (s.secret_wear < 1)"}}
    rewardsmith.run(line, model="manual", out="run", **settings)
    answer("run", "guide-a0", said(RIGHT))
    rewardsmith.resume("run")
    sent = Path("run/calls/guide-a1.prompt.md").read_text(encoding="utf-8")
    assert "broke in a state" in sent and "secret_wear" not in sent
