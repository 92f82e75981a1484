"""PPO with many envs: its defaults, training on a simulator's device, and batches that reset only as a whole."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.overrides import TorchFunctionMode

from rewardsmith.api.inputs import resolve
from rewardsmith.data.episodes import Episode, Outcome
from rewardsmith.errors import InputError, RewardFault
from rewardsmith.reward.spec import RewardSpec
from rewardsmith.rl import device_vec_env
from rewardsmith.rl.config import require_learner, resolve_config
from rewardsmith.rl.device_check import can_run, from_bank
from rewardsmith.rl.device_vec_env import DeviceVecEnv
from rewardsmith.rl.reward_manager import RewardManager
from rewardsmith.rl.vec_env import to_numpy

MOVE = "s.x - prev.x"
REMEMBERS = """
MEMORY = {"best": 0.0, "seen": False}
def reward(s, prev, mem):
    gain, first = np.maximum(s.x - mem.best, 0), s.success & ~mem.seen
    mem.best, mem.seen = np.maximum(mem.best, s.x), mem.seen | s.success
    return {"gain": gain, "first": 2 * first, "alive": 0.1}
"""
FIELDS = {"x": {"expr": "s.obs[:, 0]"}, "speed": {"from": "info['speed']"}}
MEASURE = {"success": "s.x > 0.5", "hold": 2, "score": "s.speed - prev.speed", "score_by": "max"}
ONLY_ON_HOST = {**MEASURE, "success": "np.interp(s.x, [0, 1], [0, 1]) > 0.5"}


@pytest.fixture
def lines(describe):
    def described(mode="SameStep", masks=True, library="torch", envs=256, **settings):
        usual = {"fields": FIELDS, "measure": MEASURE, "horizon": 9, "train.envs": envs, "steps": 200_000}
        kwargs = {"mode": mode, "masks": masks, "library": library}
        return describe("batches.py:Lines", env_kwargs=kwargs, **{**usual, **settings})

    return described


def pushed(vec_env, steps=24):
    """The rewards and ends under actions that depend on nothing but the env and the step."""
    rng, done = np.random.default_rng(0), []
    for _ in range(steps):
        actions = rng.uniform(-0.5, 1, (1, vec_env.shape[1], 1)).repeat(vec_env.shape[0], 0).astype(np.float32)
        done.append(to_numpy(vec_env.step_unpaid(vec_env.asarray(actions)).done))
    return to_numpy(vec_env.pay()), np.stack(done, axis=1)


def test_on_a_gpu_the_defaults_are_those_of_gpu_training(lines):
    env = lines()
    train = replace(env.task.train, device="cuda", envs=None, steps="auto", algo="ppo")
    config = resolve_config(replace(env, task=replace(env.task, train=train)))
    assert (config.envs, config.rollout, config.iterations, config.size // config.minibatch) == (4096, 24, 1500, 8)
    fitted = resolve_config(replace(env, task=replace(env.task, train=replace(train, steps=5_000_000))))
    assert fitted.envs == 1024 and fitted.iterations >= 150


@pytest.mark.parametrize(("horizon", "envs", "steps"), [(1000, 1024, 2e7), (1000, 4096, 1e8), (50, 4096, 5e7)])
def test_many_envs_get_neither_tiny_rollouts_nor_millions_of_updates(describe, horizon, envs, steps):
    config = resolve_config(describe(horizon=horizon, steps=int(steps), **{"train.envs": envs}))
    assert config.rollout >= 24 and config.iterations * config.epochs * config.size / config.minibatch < 50_000


def test_a_bundled_tasks_cap_for_a_cpu_does_not_hold_on_a_gpu():
    on_gpu = {"sim": "warp", "device": "cuda"}
    budgets = []
    for settings in ({}, on_gpu, {**on_gpu, "max_steps": 7_000_000}):
        with resolve("hopper-backflip", settings) as resolved:
            budgets.append(resolved.task.train.budget)
    assert budgets == [2_000_000, 4096 * 24 * 1500, 7_000_000]


@pytest.mark.parametrize("mode", ["NextStep", "SameStep", "Disabled"])
@pytest.mark.parametrize("reward", [MOVE, REMEMBERS])
def test_rewards_and_tallies_are_the_same_wherever_they_run(lines, start, monkeypatch, mode, reward):
    def played(wanted, **settings):
        vec_env, _ = start(lines(mode, **settings), reward)
        assert (vec_env.on_device, bool(vec_env._late)) == wanted
        (paid, done), (later, _) = pushed(vec_env), pushed(vec_env)
        point = vec_env.rewards[0].curve_point(0)
        assert point.result.episodes > 300 and 0 < point.result.success < 1
        figures = [point.own_return, point.result.success, point.result.score, point.result.length]
        return [paid, later, done, figures, [list(vars(stats).values()) for stats in point.terms.values()]]

    on_device, measures_on_host = played(([True], False)), played(([False], True), measure=ONLY_ON_HOST)
    monkeypatch.setattr(device_vec_env, "can_run", lambda *_: False)
    for other in (measures_on_host, played(([False], False))):
        for found, wanted in zip(on_device, other, strict=True):
            np.testing.assert_allclose(found, wanted, atol=1e-6)


def test_a_reward_on_the_device_sees_each_episodes_own_start_and_end(lines, start):
    vec_env, _ = start(
        lines(), "s.obs[:, 1] - prev.obs[:, 1] + 10 * (s.step - s.obs[:, 1]) + 100 * (s.x >= 1)", "s.step"
    )
    (paid, steps), done = pushed(vec_env)
    assert set(np.unique(paid)) == {1, 101} and done[0][paid == 101].all()
    assert (steps[1:] == np.where(done[1, :-1], 1, steps[:-1] + 1)).all() and steps.max() == 9
    # The first episodes are cut at different steps.
    assert done[0, :3].any(axis=1).all()


class Waits(TorchFunctionMode):
    """Lists the calls that would make the host wait for a GPU."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function.__name__ in ("cpu", "numpy", "item", "tolist", "nonzero", "__bool__", "__float__", "__int__"):
            self.calls.append(function.__name__)
        return function(*args, **kwargs or {})


@pytest.mark.parametrize("measure", [MEASURE, ONLY_ON_HOST])
def test_the_host_waits_once_a_rollout_and_not_at_a_step(lines, start, monkeypatch, measure):
    vec_env, learner = start(lines(measure=measure), MOVE, REMEMBERS, "np.interp(s.x, [0, 1], [0, 2])", "native")
    assert vec_env.on_device == [measure is MEASURE] * 2 + [False] * 2
    learner.learn(1)
    pay, before_paying = vec_env.pay, []
    monkeypatch.setattr(vec_env, "pay", lambda: before_paying.append(waits.calls[:]) or pay())
    with Waits() as waits:
        learner.learn(2)
    assert before_paying == [[]] and waits.calls


def test_code_that_differs_from_numpy_only_on_the_bank_is_left_to_the_host(lines, monkeypatch):
    env = lines()
    reward = RewardManager(RewardSpec("def reward(s, prev):\n    return np.tanh(s.x)"), env.names, resolve_config(env))
    monkeypatch.setattr("rewardsmith.envs.device_array.xp.tanh", lambda x: torch.tanh(x) * (x < 5))

    def runs_there(top):
        rows = {"x": np.linspace(0, top, 4), "step": np.arange(4)}
        bank = [Episode("random", 0, Outcome(3, None, None, None, None, 0.0, False), rows, np.zeros(3))]
        return can_run(reward, from_bank(bank, reward.reads), torch.device("cpu"))

    assert runs_there(1) and not runs_there(9)


def test_a_fault_on_the_device_is_explained_and_takes_out_its_own_trial(lines, start):
    vec_env, learner = start(lines(), "np.log(7.5 - s.step)", MOVE)
    learner.learn(8)
    assert vec_env.on_device == [True, True] and list(vec_env.faults) == [0]
    assert "is nan at step 8" in vec_env.faults[0].finding.message
    assert learner.policy(1).act(np.float32([[0.05, 1]])) > 0.5
    with pytest.raises(RewardFault):
        start(lines(), "np.log(7.5 - s.step)")[1].learn(1)


def test_nan_in_a_field_that_a_measure_reads_is_no_rewards_fault(lines, start):
    env = lines(fields={**FIELDS, "root": {"expr": "np.sqrt(7 - s.step)"}}, measure={**MEASURE, "score": "s.root"})
    vec_env, learner = start(env, MOVE)
    with pytest.raises(InputError, match="The field `root` is NaN"):
        learner.learn(1)
    assert isinstance(vec_env, DeviceVecEnv) and not vec_env._late


def test_an_env_that_ends_its_own_episodes_stays_on_the_device_without_masks(lines, start):
    assert isinstance(start(lines(masks=False, horizon=12), MOVE)[0], DeviceVecEnv)
    assert not isinstance(start(lines(masks=False), MOVE)[0], DeviceVecEnv)


@pytest.mark.parametrize("settings", [{}, {"library": "numpy"}, {"masks": False, "mode": "NextStep"}])
def test_many_envs_learn_across_a_pause(lines, train, settings):
    ((_, done),) = train(lines(steps=60_000, **settings), MOVE, pauses=[3])
    assert done.record.holdout.success == 1.0 and done.record.env_steps > 50_000


@pytest.mark.parametrize("mode", ["NextStep", "SameStep", "Disabled"])
def test_without_single_resets_only_real_steps_are_paid_and_only_whole_episodes_are_counted(lines, start, mode):
    # It is not finite past the horizon, and is 1 only for a step that follows the one before within an episode.
    reward = "(s.obs[:, 1] - prev.obs[:, 1]) * (s.step == s.obs[:, 1]) + 0 * np.log(10 - s.step)"
    vec_env, _ = start(lines(mode, masks=False, library="numpy", envs=16), reward)
    actions = np.float32(np.arange(16) % 2).reshape(1, 16, 1)
    results = [vec_env.step(actions) for _ in range(18)]
    assert all((result.rewards == ~result.idle).all() for result in results)
    # Those that push end at step 4, and play again as soon as the env lets them.
    playing = {"NextStep": "111101111", "SameStep": "111111111", "Disabled": "111100000"}[mode]
    assert "".join(str(int(result.rewards[0, 1])) for result in results) == 2 * playing
    assert results[8].done.all() and not results[8].terminated[0, 0]
    ended = vec_env.rewards[0].curve_point(0).result
    assert (ended.episodes, ended.length) == (32, 6.5)


def test_only_our_ppo_takes_a_batch_without_single_resets(lines):
    with pytest.raises(InputError, match="cannot reset single envs"):
        require_learner(lines(masks=False, algo="sac"))
