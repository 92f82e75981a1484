"""Whole runs with a trainer of the user's, in real workers."""

import json
import textwrap
from pathlib import Path

import pytest

import rewardsmith

HEAD = """
import multiprocessing, os, time
import gymnasium as gym
import numpy as np

class Mine(gym.Wrapper):
    pass

def play(env, steps):
    env.reset()
    for _ in range(steps):
        if any(env.step(np.ones(1))[2:4]):
            env.reset()

def train(make_env, steps, seed):
"""
FIRST_LINE = HEAD.count("\n") + 1
SOUND = "play(make_env(), steps)\nreturn lambda obs: np.ones(1)"
QUICK = {"steps": 200, "eval_episodes": 8, "confirm_seeds": 1, "critic": {"explore_steps": 0, "screen": "off"}}
MINE = {**QUICK, "trainer": "mine.py:train", "out": "run"}


def write(body):
    Path("mine.py").write_text(HEAD + textwrap.indent(textwrap.dedent(body).strip(), "    "))


def stored(pattern):
    return [json.loads(path.read_text()) for path in sorted(Path("run").glob(pattern))]


@pytest.fixture
def model(reply, replay):
    return replay(reply('{"gain": s.x - prev.x, "goal": 1.0 * s.success}'), reply('{"place": s.x}'))


def test_a_trainer_that_raises_loses_nothing_and_can_be_mended_until_it_has_given_a_result(line, model):
    Path("helper.py").write_text("def fail():\n    raise ValueError('no luck')")
    write("import helper\nhelper.fail()")
    with pytest.raises(rewardsmith.InputError, match=r"(?s)no luck.*helper.py, line 2.*rewardsmith resume"):
        rewardsmith.run(line, model=model, candidates=2, **MINE)
    assert [each["status"] for each in stored("candidates/*/candidate.json")] == ["pending"] * 2

    env = Path("line.py").read_text()
    Path("line.py").write_text(env.replace("0.12", "0.5"))
    with pytest.raises(rewardsmith.InputError, match=r"line\.py has changed"):
        rewardsmith.resume("run")
    Path("line.py").write_text(env)

    write(SOUND)
    Path("helper.py").unlink()
    summary = rewardsmith.resume("run")
    assert (summary.status, summary.best.confirmed.success, summary.spent.llm_calls) == ("finished", 1.0, 2)
    assert [(c.status, c.env_steps) for c in summary.candidates] == [("trained", 200)] * 2
    # Two candidates, the leader's second seed, and confirmation.
    assert len(stored("candidates/*/stage-*/result.json")) == 2 and summary.spent.env_steps == 4 * 200
    assert Path("run/task/mine.py").read_text() == Path("mine.py").read_text()
    assert not rewardsmith.resume("run").warnings

    write(SOUND + " / 2")
    with pytest.raises(rewardsmith.InputError, match=r"mine\.py has changed"):
        rewardsmith.resume("run")


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"confirm_with": "mine.py:trian"}, "Did you mean `train`"),
        pytest.param({"trainer": "mine.py:play"}, r"takes \(env, steps\)", marks=pytest.mark.opt_in),
        ({"trainer": "other.py:train"}, "There is no file"),
    ],
)
def test_a_trainer_that_cannot_be_called_is_found_before_a_model_is(line, model, settings, cause):
    write(SOUND)
    with pytest.raises(rewardsmith.InputError, match=cause):
        rewardsmith.run(line, model=model, out="run", **QUICK, **settings)
    assert not list(Path("run").glob("calls/*"))


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("while True: pass", rf"seems to hang.*\n.*mine.py, line {FIRST_LINE}, in train\n.*stall_seconds"),
        pytest.param("os._exit(3)", "did not finish. The worker exited with status 3", marks=pytest.mark.opt_in),
        pytest.param("play(make_env(), 10**9)", "asked for 200 steps, and went on past", marks=pytest.mark.opt_in),
    ],
)
def test_a_trainer_that_never_returns_stops_the_run_and_is_blamed(line, body, cause):
    write(body)
    with pytest.raises(rewardsmith.InputError, match=cause) as raised:
        rewardsmith.train(line, "native", sandbox={"stall_seconds": 2}, **MINE)
    assert raised.value.code == "bad-trainer" and stored("candidates/*/candidate.json")[0]["status"] == "pending"


@pytest.mark.opt_in
def test_a_fault_of_the_reward_ends_a_trainer_that_goes_on_for_ever(line):
    Path("reward.py").write_text("def reward(s):\n    return {'far': s.x + 1 / (s.action[:, 0] != 0.123046875)}")
    write("env = make_env()\nwhile True:\n    try: env.reset(), env.step([0.123046875])\n    except: time.sleep(0.1)")
    with pytest.raises(rewardsmith.RewardError, match="non-finite"):
        rewardsmith.train(line, "reward.py", **MINE)


def test_envs_in_subprocesses_are_recorded_though_they_are_never_closed(line):
    write(
        """
        def play_in(method):
            envs = gym.vector.AsyncVectorEnv([lambda: Mine(make_env())] * 2, context=method, shared_memory=False)
            starts = envs.reset()[0]["x"]
            assert starts[0] != starts[1]
            for _ in range(15):
                envs.step(-np.ones((2, 1)))
            return envs
        global left_open
        left_open = [play_in(method) for method in multiprocessing.get_all_start_methods()]
        return lambda obs: np.ones(1)
        """
    )
    assert rewardsmith.train(line, "native", **MINE).env_steps == 90
    (result,) = stored("candidates/*/seed-*/stage-1/result.json")
    assert {point["terms"]["native"]["mean"] for point in result["record"]["curve"]} == {-1.0}


def test_a_scripted_policy_is_evaluated_and_said_to_owe_nothing_to_the_reward(line):
    write("return lambda obs: np.ones(1)")
    trained = rewardsmith.train(line, "native", **MINE)
    assert (trained.success, trained.env_steps) == (1.0, 0) and "owes nothing to the reward" in trained.warnings[0]


@pytest.mark.opt_in
def test_a_trainer_for_confirmation_alone_gives_the_confirmed_figure(line, model):
    write("play(make_env(), steps)\nreturn lambda obs: [0.5]")
    settings = {**QUICK, "steps": 3072, "candidates": 1, "confirm_with": "mine.py:train"}
    summary = rewardsmith.run(line, model=model, out="run", **settings)
    assert list(Path("run").glob("candidates/r1c1/stage-*/policy.npz"))
    (confirmed,) = stored("confirm/r1c1/seed-*/stage-*/result.json")
    assert summary.best.confirmed.success == 1 and 15 < confirmed["record"]["holdout"]["length"] < 20


@pytest.mark.opt_in
def test_a_long_update_is_no_hang(line):
    write(
        """
        import torch
        optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)])
        for _ in range(60):
            optimizer.step(), time.sleep(0.1)
        play(make_env(), steps)
        return lambda obs: np.ones(1)
        """
    )
    assert rewardsmith.train(line, "native", sandbox={"stall_seconds": 3}, **MINE).success == 1


@pytest.mark.opt_in
def test_what_a_subprocess_raised_is_shown(line):
    write(
        """
        from stable_baselines3.common.vec_env import SubprocVecEnv
        SubprocVecEnv([lambda: {}["no such key"]], start_method="fork")
        """
    )
    with pytest.raises(rewardsmith.InputError, match=r"(?s)subprocesses has ended.*KeyError: 'no such key'"):
        rewardsmith.train(line, "native", **MINE)
