"""Searches that choose their own steps and seeds, and `--minutes`."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

import rewardsmith
from rewardsmith.api.inputs import resolve
from rewardsmith.cli.text import run_summary
from rewardsmith.errors import InputError
from rewardsmith.search import confirmation, context

RIGHT, LEFT = '{"right": s.x - prev.x, "done": 1.0 * s.success}', '{"left": prev.x - s.x}'
QUICK = {"critic": {"screen": "off", "explore_steps": 0}, "eval_episodes": 8}
AUTO = {**QUICK, "max_steps": 40_000, "envs": 8, "rollout": 32, "net": [16]}


@pytest.fixture
def unset(line):
    """The line, with no `steps` and no `confirm_seeds`."""
    line.write_text(line.read_text().replace("steps = 6_144\n", "").replace("confirm_seeds = 2\n", ""))
    return line


def test_by_default_trainings_end_when_solved_and_five_seeds_confirm(unset, reply, replay):
    model = replay(reply(RIGHT), reply(LEFT))
    run = rewardsmith.run(unset, model=model, candidates=2, **AUTO)
    good, bad = run.candidates
    assert (good.status, good.stop, bad.status, bad.stop) == ("trained", "solved", "stopped", None)
    seeds = run.best.confirmed.per_seed
    assert [seed.stop for seed in seeds] == ["solved"] * 5 and run.best.confirmed.success == 1
    assert run.spent.env_steps == good.env_steps + bad.env_steps + sum(seed.env_steps for seed in seeds) < 80_000
    assert "steps a seed; 5 solved" in run_summary(run)
    page = Path(rewardsmith.report(run.run, out="report.html")).read_text()
    assert "5 solved" in page and "up to 40,000 steps" in page
    assert rewardsmith.resume(run.run).spent.env_steps == run.spent.env_steps
    side_by_side = rewardsmith.run(unset, model=model, candidates=2, workers=2, **AUTO)
    assert side_by_side.best.confirmed == run.best.confirmed


def test_seeds_that_disagree_get_more_up_to_ten(unset, reply, replay, monkeypatch):
    train = confirmation.train_all

    def one_fails(jobs, trials, **options):
        left = jobs.reward(f"def reward(s, prev):\n    return {LEFT}")
        return train(jobs, [replace(t, reward=left) if t.seed == 1002 else t for t in trials], **options)

    monkeypatch.setattr(confirmation, "train_all", one_fails)
    run = rewardsmith.run(unset, model=replay(reply(RIGHT)), candidates=1, steps=3072, **QUICK)
    assert [seed.seed for seed in run.best.confirmed.per_seed] == list(range(1000, 1010))
    assert run.best.confirmed.success == pytest.approx(0.9) and run.spent.env_steps == 11 * 3072


def test_the_winner_is_compared_seed_by_seed_with_the_reward_that_the_run_started_from(unset, reply, replay):
    Path("mine.py").write_text(f"def reward(s, prev):\n    return {LEFT}\n")
    run = rewardsmith.run(unset, model=replay(reply(RIGHT)), candidates=1, start_from="mine.py", steps=3072, **QUICK)
    assert run.best.id == "r1c1" and run.native is None
    ours, theirs, difference = run.best.confirmed.per_seed, run.start.per_seed, run.best.confirmed.difference
    assert [seed.seed for seed in theirs] == [seed.seed for seed in ours]
    assert difference["score"].per_seed == [a.score - b.score for a, b in zip(ours, theirs, strict=True)]
    # Five seeds do not rule out one on which the winner fails, or the start succeeds.
    assert (difference["success"].mean, difference["success"].interval) == (1, [pytest.approx(0.26, abs=0.01), 1])
    assert "Starting reward, success" in run_summary(run) and "+1.00 (95% interval +0.26" in run_summary(run)
    assert "differs from the starting reward" in Path(rewardsmith.report(run.run, out="report.html")).read_text()


def test_minutes_become_steps_once(line, reply, monkeypatch):
    run = rewardsmith.run(line, model="manual", candidates=1, minutes=0.05, confirm_seeds=1, out="run", **QUICK)
    header = json.loads(Path("run/run.json").read_text())
    config = header["train_config"]
    assert run.status == "waiting" and config["schedule"]
    assert 0.8 * header["max_steps"] < config["envs"] * config["rollout"] * config["iterations"] <= header["max_steps"]
    assert f"at most {header['max_steps']:,} steps" in Path("run/calls/r1c1-a0.prompt.md").read_text()

    monkeypatch.setattr(context, "steps_for_minutes", lambda *_: pytest.fail("It was timed again."))
    Path("run/calls/r1c1-a0.reply.md").write_text(reply(RIGHT))
    again = rewardsmith.run(line, model="manual", candidates=1, minutes=0.05, confirm_seeds=1, out="run", **QUICK)
    assert 0 < again.candidates[0].env_steps <= header["max_steps"]
    with resolve("run", {}) as resolved:
        assert (resolved.task.train.budget, resolved.task.search.minutes) == (header["max_steps"], None)


def test_a_dry_run_gives_a_range_and_what_minutes_would_allow(line):
    estimate = rewardsmith.estimate(line, model="builtin", minutes=30, **QUICK)
    low, high = estimate.wall_range
    assert estimate.max_steps > 6144 and low < estimate.wall_seconds < high


@pytest.mark.parametrize(
    ("file", "flags", "steps", "budget"),
    [
        ({}, {}, "auto", 1_000_000),
        ({"steps": 500}, {"max_steps": 900}, "auto", 900),
        ({"steps": 500}, {"minutes": 2}, "auto", 1_000_000),
        ({"steps": 500}, {"steps": " Auto"}, "auto", 1_000_000),
        ({"max_steps": 900}, {"steps": "5000"}, 5000, 5000),
    ],
)
def test_a_flag_replaces_the_files_way_of_setting_the_budget(file, flags, steps, budget):
    with resolve({"goal": "Go.", "env": "CartPole-v1", "train": file}, flags) as resolved:
        assert (resolved.task.train.steps, resolved.task.train.budget) == (steps, budget)


@pytest.mark.parametrize(
    ("flags", "said"),
    [({"steps": 500, "minutes": 2}, "Leave out one"), ({"steps": "automatic"}, 'a whole number or "auto"')],
)
def test_a_budget_that_makes_no_sense_is_refused(line, flags, said):
    with pytest.raises(InputError, match=said):
        rewardsmith.run(line, **flags)


def test_a_trainer_that_cannot_be_stopped_is_given_the_cap(unset):
    Path("mine.py").write_text(
        "def train(make_env, steps, seed):\n    env = make_env()\n    env.reset(seed=seed)\n"
        "    for _ in range(steps):\n"
        "        if any(env.step(env.action_space.sample())[2:4]):\n            env.reset()\n"
        "    return lambda obs: [1.0]\n"
    )
    result = rewardsmith.train(unset, "native", trainer="mine.py:train", max_steps=300, **QUICK)
    assert (result.env_steps, result.per_seed[0].stop, result.warnings) == (300, None, [])
    with resolve(result.run, {}) as resolved:
        assert resolved.task.train.budget == 300
