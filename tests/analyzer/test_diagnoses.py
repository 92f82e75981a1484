"""Scripted policies that really play the line, each showing one fault or none."""

from dataclasses import replace

import numpy as np
import pytest

from rewardsmith.analyzer.curves import describe_curves
from rewardsmith.analyzer.diagnoses import DIAGNOSES, Evidence, diagnose
from rewardsmith.analyzer.feedback import Trained, describe_changes, describe_episode
from rewardsmith.api.inputs import resolve
from rewardsmith.critic.probe import probe
from rewardsmith.data.episodes import rescore, summarise
from rewardsmith.data.metrics import Evaluation, Result, TrainingLog
from rewardsmith.envs.make import make_task_env
from rewardsmith.envs.play import play
from rewardsmith.reward.sandbox import GuardedReward
from rewardsmith.reward.spec import RewardSpec
from rewardsmith.rl.config import resolve_config
from rewardsmith.rl.reward_manager import RewardManager
from rewardsmith.rl.vec_env import VecEnv
from rewardsmith.runs.migrate import read_description
from rewardsmith.workers.job import Context

PROGRESS = '{"progress": s.x - prev.x, "done": 0.2 * s.success}'
CLIFF = {"episode": {"end_on": "s.x < -0.5"}}
ENDLESS = {"episode": {"ignore_termination": True}}
HELD_TO_THE_END = ENDLESS | {"measure": {"success_when": "end", "hold": 3}}


def toward(x, target):
    return np.clip(8 * (target - x), -1, 1)


def learner(share, x, step):
    return np.full_like(x, min(1.0, 2.5 * share))


@pytest.fixture
def trained(toys, tmp_path):
    """The evidence left by `policy(share of training done, x, step)`, played with noise as in training."""

    def evidence(terms, policy, **settings):
        with resolve(toys / "line.toml", {"critic": {"explore_steps": 500}, **settings}) as resolved:
            found = probe.run(Context({}, tmp_path), probe(resolved.task).args)
        env, rng = read_description(found["description"]), np.random.default_rng(0)
        task_env = make_task_env(env.task, 16)
        config = replace(resolve_config(env), envs=16, rollout=env.task.horizon)
        reward = RewardManager(RewardSpec(f"def reward(s, prev):\n    return {terms}"), env.names, config)
        vec = VecEnv(task_env, [reward], [0])
        curve = []
        for point in range(16):
            for _ in range(2 * env.task.horizon):
                chosen = policy(point / 15, task_env.obs[:, 0], task_env.state.step)
                vec.step((chosen + 0.2 * rng.normal(size=16))[None, :, None])
            curve.append(reward.curve_point(1000 * (point + 1)))
            reward.clear_log()
        episodes = play(
            task_env,
            range(16),
            lambda obs, step, _: task_env.actions.decode(policy(1.0, obs[:, 0], step)[:, None]),
            "",
        )
        best = Evaluation(16_000, summarise([episode.outcome for episode in episodes]))
        guided = play(task_env, range(3), lambda obs, *_: np.ones((len(obs), 1)), "guide")
        successes = [episode for episode in guided if episode.outcome.success]
        return Evidence(env, TrainingLog(16_000, 0, curve, [best], best), episodes[:6], successes, env.names)

    return evidence


# For each diagnosis: a training that shows the fault, what its text must name, and a near miss that must not get it.
CASES = {
    "reward-hacking": (
        ('{"speed": np.abs(s.x - prev.x)}', lambda t, x, step: np.where(step % 2, 1.0, 1 - 2 * t), {}),
        "`speed` gained most",
        (PROGRESS, lambda t, x, step: np.full_like(x, 1 - t), {}),
    ),
    "ends-early": (
        ('{"time": -1.0}', lambda t, x, step: np.full_like(x, -t), CLIFF),
        "100% of episodes end early",
        (PROGRESS, learner, CLIFF),
    ),
    "leaves-path": (
        (PROGRESS, lambda t, x, step: toward(x, 0.2 * t), {}),
        "`x` never rises by 0.",
        (PROGRESS, lambda t, x, step: toward(x, 0.8 * t), {}),
    ),
    "stands-still": (
        ('{"near": -np.abs(s.x - 0.5)}', lambda t, x, step: toward(x, 0.5 * t), {}),
        "stops moving by step",
        (PROGRESS, lambda t, x, step: np.where(step % 8 < 4, 1.0, -1.0), {}),
    ),
    "leaves-success": (
        (PROGRESS, lambda t, x, step: np.where(step < 12, 1.0, -1.0), ENDLESS),
        "at the end of only 0%",
        (PROGRESS, lambda t, x, step: toward(x, 1.1), ENDLESS),
    ),
    "does-not-hold": (
        (PROGRESS, lambda t, x, step: np.where(step < 12, 1.0, -1.0), HELD_TO_THE_END),
        "but it must pass for the last 3 steps",
        (PROGRESS, lambda t, x, step: toward(x, 1.1), HELD_TO_THE_END),
    ),
    "stalls": (
        (PROGRESS, lambda t, x, step: toward(x, min(3 * t, 0.6)), {}),
        "where `done` would pay",
        (PROGRESS, lambda t, x, step: toward(x, 0.8 * t), {}),
    ),
    "still-learning": (
        (PROGRESS, lambda t, x, step: toward(x, 0.8 * t), {}),
        "still improving",
        (PROGRESS, lambda t, x, step: toward(x, min(3 * t, 0.6)), {}),
    ),
    "drowning-term": (
        ('{"effort": -50 * s.action[:, 0]**2, "progress": s.x - prev.x}', lambda t, x, step: 0 * x, {}),
        "`effort` is 99",
        ('{"progress": 100 * (s.x - prev.x), "effort": -0.01 * s.action[:, 0]**2}', learner, {}),
    ),
    "saturated-term": (
        ('{"begun": np.clip(s.x, 0, 0.1)}', lambda t, x, step: t * toward(x, 0.4), {}),
        "`begun` rose from",
        ('{"far": np.clip(s.x, 0, 1)}', lambda t, x, step: t * toward(x, 0.4), {}),
    ),
    "flat-term": (
        ('{"wide": np.exp(-np.abs(s.x - 1) / 100)}', lambda t, x, step: toward(x, 0.8 * t), {}),
        "`wide` stayed between",
        ('{"near": np.exp(-np.abs(s.x - 1)), "time": -0.3}', lambda t, x, step: toward(x, 0.8 * t), {}),
    ),
}


@pytest.mark.parametrize("code", DIAGNOSES)
def test_a_fault_is_named_with_its_numbers(code, trained):
    (terms, policy, settings), expected, _ = CASES[code]
    assert expected in dict(diagnose(trained(terms, policy, **settings)))[code]


@pytest.mark.parametrize("code", DIAGNOSES)
def test_a_near_miss_is_not_given_that_name(code, trained):
    terms, policy, settings = CASES[code][2]
    assert code not in dict(diagnose(trained(terms, policy, **settings)))


def test_a_training_that_went_well_gets_no_diagnosis(trained):
    assert diagnose(trained(PROGRESS, learner)) == []


def test_feedback_does_not_grow_with_the_horizon_the_fields_or_the_terms(trained):
    def size(count, horizon):
        fields = {f"field_{n}": f"s.x + {n}" for n in range(count)}
        terms = "{" + ", ".join(f'"term_{n}": s.field_{n}' for n in range(count)) + "}"
        evidence = trained(terms, lambda t, x, step: toward(x, 0.5), fields=fields, horizon=horizon)
        reward = GuardedReward(f"def reward(s):\n    return {terms}", evidence.env.names)
        [rescored] = rescore(reward, evidence.episodes[:1], reward.reads)
        lines = describe_curves(evidence.log, evidence.env.task.parts) + describe_episode(
            "", evidence.episodes[0], evidence.env, rescored, list(fields)
        )
        return len("".join(lines + [text for _, text in diagnose(evidence)]))

    assert size(60, 60) < 1.15 * size(15, 15)


def test_the_change_from_a_parent_is_told_in_code_and_in_behaviour():
    code = "SPEED = 1.0\ndef reward(s):\n    return {'speed': SPEED * s.v}"
    parent = Trained("r1c1", code, 100, Result(8, 0.25, length=50), ["speed"], {"v": [1.0, 4.0], "z": [1.0, 4.0]})
    means = {"v": [3.0, 4.0], "z": [1.01, 4.0]}
    retuned = replace(parent, code=code.replace("1.0", "2.5"), result=Result(8, 0.75, length=20), field_means=means)
    assert describe_changes(parent, retuned) == [
        "Against its parent r1c1:",
        "- code: retuned SPEED 1 to 2.5; nothing else",
        "- behaviour: success 0.25 became 0.75; episode length 50 became 20; mean v 1 became 3",
    ]
    rewritten = replace(parent, code=code.replace("'speed'", "'height'"), terms=["height"])
    assert "added terms `height`; removed terms `speed`; 1 of its 1" in describe_changes(parent, rewritten)[1]


def test_differences_from_a_parent_within_the_noise_are_left_out():
    code = "def reward(s):\n    return {'speed': s.v}"
    old, new = (Result(32, rate, score=rate, score_sd=1.0, length=100 * rate) for rate in (0.5, 0.6))
    parent = Trained("r1c1", code, 100, old, ["speed"], {"v": [1.0, 4.0, 0.4], "z": [1.0, 4.0, 0.01]}, 40.0)
    child = replace(parent, result=new, field_means={"v": [2.0, 4.0, 0.4], "z": [1.0, 4.0, 0.01]})
    assert describe_changes(parent, child)[-1] == "- behaviour: no difference beyond chance"
    child = replace(child, field_means={"z": [2.0, 4.0, 0.01]})
    assert describe_changes(parent, child)[-1] == "- behaviour: mean z 1 became 2"
