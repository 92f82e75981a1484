import json
from pathlib import Path

import pytest

import rewardsmith
from rewardsmith.cli import text

GOOD, BACKWARDS = '{"gain": s.x - prev.x, "goal": 1.0 * s.success}', '{"loss": prev.x - s.x}'
SEARCH = {"rounds": 1, "candidates": 1, "confirm_seeds": 1, "clips": 0, "critic": {"explore_steps": 0, "screen": "off"}}


@pytest.fixture
def paying(line):
    """Gives the line this reward of its own."""

    def edit(reward):
        source = Path("line.py").read_text()
        assert ", float(action[0])," in source
        Path("line.py").write_text(source.replace(", float(action[0]),", f", {reward},"))
        return line

    return edit


def test_a_reward_that_beats_the_envs_own_wins_and_both_are_confirmed_on_the_same_seeds(paying, reply, replay):
    run = rewardsmith.run(
        paying("7.3141 - float(action[0])"), start_from="native", model=replay(reply(GOOD)), out="run", **SEARCH
    )
    assert [each.id for each in run.candidates] == ["start", "r1c1"]
    assert (run.best.id, run.best.confirmed.success, run.native.success) == ("r1c1", 1.0, 0.0)
    assert [seed.seed for seed in run.native.per_seed] == [seed.seed for seed in run.best.confirmed.per_seed]
    assert "Env's own reward, success" in text.run_summary(run)
    assert "Env&#39;s own reward, seed 1000" in rewardsmith.report("run", out="page.html").read_text()
    prompt = Path("run/calls/r1c1-a0.prompt.md").read_text()
    assert "start: success 0.00" in prompt and "7.3" not in prompt and "# Reward start" not in prompt
    assert rewardsmith.resume("run").best == run.best


def test_the_envs_own_reward_wins_if_nothing_beats_it(paying, reply, replay):
    task = paying("float(action[0]) - 1")
    run = rewardsmith.run(task, start_from="native", model=replay(reply(BACKWARDS)), out="run", **SEARCH)
    assert (run.status, run.best.id, run.best.code, run.best.confirmed.success) == ("finished", "start", None, 1.0)
    assert "start (the env's own reward)" in text.run_summary(run)


def test_a_leader_that_does_no_better_on_fresh_seeds_does_not_replace_it(paying, reply, replay):
    task, settings = paying("float(action[0]) - 1"), {**SEARCH, "out": "run", "start_from": "native"}
    rewardsmith.run(task, model=replay(reply(BACKWARDS)), **settings)
    record = Path("run/candidates/r1c1/candidate.json")
    lucky = json.loads(record.read_text())
    lucky["result"].update(success=1.0, score=9.0)
    record.write_text(json.dumps(lucky))
    run = rewardsmith.resume("run")
    assert (run.status, run.best.id) == ("finished", "start") and "r1c1 led the search" in run.message
    rewardsmith.feedback("run", "Smoother.")
    assert rewardsmith.show("run").best.id == "start"
    with pytest.raises(rewardsmith.InputError, match="--from native"):
        rewardsmith.run(task, start_from="run")
    assert rewardsmith.prefer("run", "r1c1", "start").best.id == "r1c1"


def test_with_source_its_port_is_the_first_parent(paying, reply, replay):
    model = replay(reply('{"push": s.action[:, 0], "time": -1.0}'), reply(GOOD))
    run = rewardsmith.run(
        paying("float(action[0]) - 1"), start_from="native", source=True, model=model, out="run", **SEARCH
    )
    prompt = Path("run/calls/r1c1-a0.prompt.md").read_text()
    assert run.candidates[1].parents == ["start"] and "# Reward start" in prompt
    assert '"push": s.action[:, 0]' in prompt and "`time` -" in prompt


@pytest.mark.parametrize(
    "port",
    ['{"push": s.action[:, 0]}', '{"push": s.action[:, 0] - 1 + 0 * np.sqrt(1 - s.x)}'],
    ids=["differs", "breaks later"],
)
def test_a_bad_port_leaves_the_model_with_the_figures(paying, reply, replay, port):
    model = replay(reply(port, "import numpy as np"), reply(GOOD))
    run = rewardsmith.run(
        paying("float(action[0]) - 1"), start_from="native", source=True, model=model, repairs=0, **SEARCH
    )
    assert run.status == "finished" and run.candidates[1].parents == []
    assert any("only the figures" in warning for warning in run.warnings)
