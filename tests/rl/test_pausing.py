"""A pause changes nothing that is learned, and ends no episode."""

import numpy as np
import pytest

from rewardsmith.data import episodes
from rewardsmith.data.policy import NumpyPolicy
from rewardsmith.reward.spec import RewardSpec

WALK = {"steps": 2560, "envs": 4, "rollout": 16, "eval_episodes": 1, "net": [16], "epochs": 2}
REMEMBERS = """
import numpy as np
MEMORY = {"furthest": 0.0, "n": 0}
def reward(s, prev, mem):
    gain = np.maximum(s.obs[:, 0] - mem.furthest, 0)
    mem.furthest, mem.n = mem.furthest + gain, mem.n + 1
    # The second term is infinite in a row that was not stepped.
    return {"gain": gain, "moved": 1e-9 / (s.obs[:, 0] - prev.obs[:, 0]), "n": 0.01 * mem.n}
"""
# Measures that depend on the whole of an episode.
MEASURE = {"score": "s.obs[:, 0]", "score_by": "sum", "success": "s.obs[:, 0] > 0", "hold": 5}
SAC = {"algo": "sac", "epochs": None, "minibatch": 8, "steps": 640, "rollout": 4, "horizon": 10}
CASES = {
    "generic": ("known.py:Walk", {"env_kwargs": {"edge": 0.7}, "measure": MEASURE}, ["native"]),
    "generator of its own": ("known.py:Levels", {"env_kwargs": {"advance": 0}, "horizon": 7}, ["native"]),
    "discrete": ("CartPole-v1", {}, ["native"]),
    "masks": ("known.py:Masked", {"env_kwargs": {"kind": "multi"}}, ["native"]),
    "mujoco": ("Hopper-v5", {"horizon": 40, "sim": "batch", "measure": MEASURE}, ["native"]),
    "memory": ("known.py:Walk", {"env_kwargs": {"edge": 0.7}}, [REMEMBERS]),
    "combiner": ("known.py:Walk", {"env_kwargs": {"edge": 0.7}}, [RewardSpec(REMEMBERS, "counts")]),
    "own return": ("known.py:Walk", {"parts": {"checkpoint": "own-return"}}, ["np.sin(9 * s.obs[:, 0])"]),
    "together": ("known.py:Walk", {"env_kwargs": {"edge": 0.7}, "trainer": "population"}, [REMEMBERS, "native"]),
    "sac": ("known.py:Walk", {"env_kwargs": {"edge": 0.7}, **SAC}, [REMEMBERS]),
    "sac, together": (
        "known.py:Masked",
        {"env_kwargs": {"kind": "multi"}, "trainer": "population", **SAC},
        ["native"] * 2,
    ),
    "images": ("kinds.py:Lamp", {"steps": 320, "rollout": 2, "horizon": 7, "device": "cpu"}, ["s.action"]),
}


@pytest.mark.parametrize("case", CASES)
def test_a_training_in_slices_is_the_training_in_one_piece(describe, train, case):
    name, settings, rewards = CASES[case]
    env = describe(name, **{**WALK, **settings})
    sliced = train(env, *rewards, pauses=[1, 2, 10, 10, 21, 21, 31, 35, 39, 40])
    for (whole,), (*pauses, last) in zip(train(env, *rewards), sliced, strict=True):
        np.testing.assert_equal(last.state, whole.state)
        assert last.record == whole.record and last.record.holdout
        assert len(whole.record.evaluations) > 1 and len(whole.record.curve) == 16
        assert sum(each.env_steps for each in (*pauses, last)) == whole.env_steps == whole.record.env_steps
        assert {path.name for path in last.folder.iterdir()} == {path.name for path in whole.folder.iterdir()}
        for path in whole.folder.iterdir():
            with np.load(path) as theirs, np.load(last.folder / path.name) as ours:
                np.testing.assert_equal(dict(ours), dict(theirs))


def test_a_pause_reports_its_own_checkpoint_and_keeps_the_best_of_the_last_quarter_so_far(describe, train):
    env = describe("known.py:Walk", **WALK, measure=MEASURE)
    # The reward works against the measures, so the peak is early.
    (slices,) = train(env, "-0.1 * s.obs[:, 0] + np.sin(s.step)", pauses=[3, 21, 36])
    assert [each.record.env_steps for each in slices] == [3 * 64, 21 * 64, 36 * 64, 40 * 64]
    for each in slices:
        record = each.record
        assert record.curve[-1].step == record.evaluations[-1].step == record.env_steps
        late = [evaluation for evaluation in record.evaluations if evaluation.step > 0.75 * record.env_steps]
        assert record.best in late and (each.folder / "peak.npz").exists() == record.peak_is_apart
        for file, evaluation in (("episodes.npz", record.best), ("latest-episodes.npz", record.evaluations[-1])):
            (episode,) = episodes.load(each.folder / file)
            assert episode.outcome.score == evaluation.result.score
        (episode,) = episodes.load(each.folder / "episodes.npz")
        acted = NumpyPolicy.load(each.folder / "policy.npz").act(episode.rows["obs"][:-1].astype(np.float32))
        np.testing.assert_allclose(acted, episode.rows["action"][1:], atol=1e-6)
    assert any(each.record.best.step < each.record.env_steps for each in slices) and slices[-1].record.peak_is_apart


@pytest.mark.parametrize(
    ("noise", "settings"),
    [
        ("own", {}),
        ("global", {}),
        ("counter", {}),
        ("own", {"trainer": "sb3"}),
        ("global", {"algo": "sac", "minibatch": 8}),
        ("own", {"algo": "sac", "trainer": "sb3"}),
        ("own", {"sim": "processes", "envs": 2, "steps": 80}),
    ],
)
def test_episodes_reach_their_time_limit_though_every_slice_is_shorter(describe, train, noise, settings):
    settings = {"envs": 32, "rollout": 4, "steps": 1280, "horizon": 30, "eval_episodes": 1, "net": [8], **settings}
    env = describe("known.py:Walk", env_kwargs={"noise": noise}, **settings)
    pauses = [5] if "sim" in settings else [2, 4, 6, 7, 9]
    (slices,) = train(env, '{"end": 1.0 * s.truncated}', pauses=pauses)
    (ended,) = [point for point in slices[-1].record.curve if point.result]
    assert (ended.result.episodes, ended.result.length, ended.own_return) == (settings["envs"], 30, 1.0)
    assert ended.terms["end"].high == 1.0 and ended.step == 32 * settings["envs"]


def test_an_env_that_does_not_repeat_is_brought_as_far_by_the_policy(describe, train):
    """The old actions would not answer the new noise, and most of the walks would fall."""
    settings = {"horizon": 300, "envs": 16, "rollout": 20, "steps": 320 * 44, "eval_episodes": 1, "gamma": 0.8}
    env = describe("known.py:Walk", env_kwargs={"noise": "global", "edge": 0.9}, log_std=-1.0, **settings)
    (slices,) = train(env, "1 - np.abs(s.obs[:, 0])", pauses=[42, 43])
    before, after = (each.state["env"]["lengths"] for each in slices[:2])
    assert np.median(before) > 150 and (after == (before + 20) % 300).all()


def test_replayed_steps_are_other_steps_and_the_job_beats_through_them(describe, train):
    beats = []
    env = describe("known.py:Walk", envs=4, rollout=5, steps=60, horizon=20, eval_episodes=1)
    ((first, second),) = train(env, "native", pauses=[2], report=beats.append)
    assert (first.env_steps, first.other_steps) == (40, 20)
    # Ten steps in each env are replayed, and one episode each is played for selection and held out.
    assert (second.env_steps, second.other_steps) == (20, 4 * 10 + 20 + 20)
    assert beats == sorted(beats) and beats.count(40) >= 20 + 10


def test_every_episode_has_a_seed_of_its_own_and_an_envs_own_counter_goes_on(describe, start):
    for noise in ("own", "counter"):
        env, _ = start(describe("known.py:Walk", env_kwargs={"noise": noise}, horizon=1, envs=3), "native")
        starts = []
        for _ in range(20):
            starts.append(env.obs.ravel())
            env.step(np.zeros((1, 3, 1), np.float32))
        if noise == "own":
            assert len(np.unique(starts)) == 60
        else:
            np.testing.assert_allclose(np.diff(starts, axis=0), 0.01, atol=1e-6)


def test_no_reward_and_no_memory_spans_a_reset(describe, start):
    source = "MEMORY = {'n': 0}\ndef reward(s, prev, mem):\n    mem.n += 1\n    return {'n': mem.n, 'x': s.x - prev.x}"
    env, _ = start(describe(horizon=3, envs=2), source)
    paid = [env.step(np.ones((1, 2, 1), np.float32)).rewards[0, 0] for _ in range(6)]
    np.testing.assert_allclose(paid, np.array([1, 2, 3, 1, 2, 3]) + 0.12)


@pytest.mark.parametrize("sim", ["generic", "processes"])
def test_a_curriculum_that_a_seed_restarts_goes_on_in_training(describe, start, sim):
    env, _ = start(describe("known.py:Levels", horizon=1, envs=2, sim=sim), "native")
    for _ in range(5):
        env.step(np.zeros((1, 2, 1), np.float32))
    assert env.obs[0, :, 0].tolist() == [5, 5]


@pytest.mark.parametrize(
    "reward",
    [
        "{'x': s.x - prev.x, 'late': s.step, 'alive': 1.0}",
        "MEMORY = {'n': 0}\ndef reward(s, prev, mem):\n    mem.n += 1\n    return {'n': mem.n, 'x': s.x - prev.x}",
        RewardSpec("def reward(s):\n    return {'x': s.x}", "counts"),
        "native",
    ],
)
def test_steps_that_are_paid_together_earn_what_they_would_one_by_one(describe, start, reward):
    (single, _), (joint, _) = (start(describe(horizon=7, envs=40, rollout=30), "s.x", reward) for _ in range(2))
    actions = np.random.default_rng(0).uniform(-1, 1, (30, 2, 40, 1)).astype(np.float32)
    one_by_one = np.stack([single.step(each).rewards for each in actions], axis=1)
    for each in actions:
        joint.step_unpaid(each)
    np.testing.assert_array_equal(joint.pay(), one_by_one)
    assert joint.rewards[1].curve_point(0) == single.rewards[1].curve_point(0)
    assert joint.rewards[1].curve_point(0).result.episodes == 4 * 40
