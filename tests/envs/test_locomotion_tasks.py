import tomllib
from dataclasses import replace
from functools import cache

import gymnasium as gym
import mujoco
import numpy as np
import pytest

from rewardsmith.envs import bundled_tasks
from rewardsmith.envs.generic import GenericSim
from rewardsmith.envs.loading import Loader
from rewardsmith.envs.make import complete_task, make_task_env
from rewardsmith.envs.play import play
from rewardsmith.envs.task_env import TaskEnv
from rewardsmith.task.taskfile import parse_task

NAMES = ["hopper-forward", "hopper-frontflip", "ant-forward", "ant-lie-down", "ant-wave-leg"]
LEVEL, ON_SIDE, ON_BACK = (1, 0, 0, 0), (0.7071, 0.7071, 0, 0), (0, 1, 0, 0)
LEGS_FLAT = (0, 0.53, 0, -0.53, 0, -0.53, 0, 0.53)


@cache
def task(name):
    path = bundled_tasks()[name]
    return parse_task(tomllib.loads(path.read_text()), path.parent, name)


class Puppet(gym.Wrapper):
    """Real geometry and contacts, with `script(seconds)` giving qpos in place of the physics."""

    def __init__(self, env, script):
        super().__init__(env)
        self.script, self.time = script, 0.0

    def step(self, action):
        env = self.unwrapped
        self.time += env.dt
        before, now = (np.array(self.script(time), float) for time in (self.time - env.dt, self.time))
        mujoco.mj_differentiatePos(env.model, env.data.qvel, env.dt, before, now)
        env.data.qpos[:] = now
        return env._get_obs(), 0.0, not env.is_healthy, False, {}


class Placed(gym.Wrapper):
    """Real physics from a chosen state."""

    def __init__(self, env, qpos, qvel):
        super().__init__(env)
        self.start = np.array(qpos, float), np.array(qvel, float)

    def reset(self, **options):
        _, info = self.env.reset(**options)
        self.unwrapped.set_state(*self.start)
        return self.unwrapped._get_obs(), info


def episode(name, wrapper, *args, act=None, reads=()):
    loader = Loader(task(name))
    env = wrapper(loader.env_factory()(), *args)
    task_env = TaskEnv(task(name), GenericSim([env]), loader, reads)
    data, idle = env.unwrapped.data, task_env.actions.idle
    return play(task_env, [0], lambda *_: np.clip([act(data) if act else idle], -1, 1), "script")[0]


def outcome(name, script):
    return episode(name, Puppet, script).outcome


@pytest.mark.parametrize("name", NAMES)
def test_idle_and_random_play_fail_on_the_batch_adapter(name):
    pytest.importorskip("mujoco.batch")
    task_env = make_task_env(complete_task(replace(task(name), train=replace(task(name).train, sim="batch"))), 8, ())
    rng, moving = np.random.default_rng(0), np.arange(8)[:, None] >= 2
    played = play(task_env, range(8), lambda *_: moving * rng.uniform(-1, 1, (8, len(task_env.actions.idle))), "")
    assert not any(one.outcome.success for one in played)


def hopper(speed=1.5, lift=0.15, period=0.5, fall_at=np.inf):
    """Straight, and in the air for half of each period. At 1.21 m the foot just touches."""
    return lambda t: (speed * t, 1.205 + lift * max(np.sin(2 * np.pi * t / period), 0), max(t - fall_at, 0), 0, 0, 0)


def test_hopping_forward_succeeds_and_scores_the_distance_flown():
    result = outcome("hopper-forward", hopper())
    assert result.success and result.score == pytest.approx(1.5 * 3.2 / 2, rel=0.15)


NOT_HOPS = {
    "sliding": hopper(lift=0),
    "skittering": hopper(period=0.1),
    "hopping on the spot": hopper(speed=0),
    "hopping backward": hopper(speed=-1.5),
    "toppling forward": hopper(lift=0, fall_at=0),
    "falling after the mark": hopper(fall_at=2.8),
}


@pytest.mark.parametrize("name", NOT_HOPS)
def test_near_misses_are_not_hopping(name):
    assert not outcome("hopper-forward", NOT_HOPS[name]).success


def test_sliding_earns_no_score():
    assert outcome("hopper-forward", NOT_HOPS["sliding"]).score == 0


def thrown(spin):
    def stiff(data):
        return -3 * data.qpos[3:] - 0.1 * data.qvel[3:]

    return episode("hopper-frontflip", Placed, (0, 1.25, 0, 0, 0, 0), (0.6 * spin, 4, spin, 0, 0, 0), act=stiff)


def test_a_real_hopper_thrown_forward_lands_a_front_flip():
    assert any(thrown(spin).outcome.success for spin in (7.0, 6.98, 7.02, 6.96, 7.04))


def test_a_backflip_or_half_a_turn_is_no_front_flip():
    back, half = thrown(-7).outcome, thrown(3.5).outcome
    assert not back.success and not half.success and back.score < 0.05 < half.score < 0.5


def ant(x=0.0, y=0.0, z=0.37, quat=LEVEL, legs=LEGS_FLAT):
    return (x, y, z, *quat, *legs)


def test_walking_forward_succeeds_and_scores_the_distance():
    result = outcome("ant-forward", lambda t: ant(x=1.2 * t))
    assert result.success and result.score == pytest.approx(6)


NOT_WALKS = {
    "too slow": lambda t: ant(x=0.9 * t),
    "veering off": lambda t: ant(x=1.2 * t, y=0.5 * t),
    "coming back": lambda t: ant(x=6 - 2 * abs(t - 3)),
    "sliding on its back": lambda t: ant(x=1.2 * t, z=0.25, quat=ON_BACK),
    "tumbling on the way": lambda t: ant(x=1.2 * t, z=0.9, quat=ON_SIDE if 2 < t < 2.2 else LEVEL),
    "leaping": lambda t: ant(x=1.2 * t, z=1.1 if 2 < t < 2.2 else 0.37),
}


@pytest.mark.parametrize("name", NOT_WALKS)
def test_near_misses_are_not_walking_forward(name):
    assert not outcome("ant-forward", NOT_WALKS[name]).success


def test_a_real_ant_on_its_back_lies_down_only_if_it_keeps_its_legs_still():
    start = ant(z=0.3, quat=ON_BACK), np.zeros(14)
    still = episode("ant-lie-down", Placed, *start).outcome
    kicking = episode("ant-lie-down", Placed, *start, act=lambda data: np.eye(8)[1] * np.sin(12 * data.time)).outcome
    assert still.success and not kicking.success and still.score > kicking.score > 0.4


NOT_LYING = {
    "sagging on its feet": lambda t: ant(),
    "propped on its side": lambda t: ant(z=0.7, quat=ON_SIDE),
    "upside down in the air": lambda t: ant(z=0.6, quat=ON_BACK),
    "sliding on its back": lambda t: ant(x=0.5 * t, z=0.25, quat=ON_BACK),
    "spinning on its back": lambda t: ant(z=0.25, quat=(0, np.cos(1.5 * t), np.sin(1.5 * t), 0)),
    "lying down too late": lambda t: ant(z=0.25, quat=ON_BACK) if t > 4.3 else ant(),
    "getting up again": lambda t: ant(z=0.25, quat=ON_BACK) if t < 4 else ant(),
}


@pytest.mark.parametrize("name", NOT_LYING)
def test_near_misses_are_not_lying_down(name):
    assert not outcome("ant-lie-down", NOT_LYING[name]).success


def waving(reach=0.5, period=0.8, ankle=0.53, back_ankle=-1.22, z=0.61, speed=0.0, until=np.inf):
    """Tall on legs 2 to 4, with leg 1 stretched out and swinging."""

    def script(t):
        hip = reach * np.sin(2 * np.pi * min(t, until) / period)
        return ant(x=speed * t, z=z, legs=(hip, ankle, 0, -1.22, 0, back_ankle, 0, 1.22))

    return script


NOT_WAVES = {
    "holding the leg up": waving(reach=0),
    "trembling": waving(reach=0.2),
    "sweeping the floor": waving(ankle=1.22),
    "with two legs up": waving(back_ankle=-0.53),
    "in the air": waving(z=0.8),
    "wandering off": waving(speed=0.3),
    "stopping early": waving(until=2.5),
    "resting half way": lambda t: waving(period=0.4)(t if t < 1.1 else 1.1 if t < 3.9 else t - 2.8),
    "putting the foot down between swings": lambda t: waving(ankle=1.22 if t % 1.6 > 1.4 else 0.53)(t),
}


@pytest.mark.parametrize("name", NOT_WAVES)
def test_near_misses_are_not_waving(name):
    result = outcome("ant-wave-leg", NOT_WAVES[name])
    assert not result.success and result.score < 0.9


def test_the_wave_score_rises_from_standing_to_lifting_to_waving():
    scripts = [waving(reach=0, ankle=1.22), waving(reach=0), waving(until=2.5), waving()]
    results = [outcome("ant-wave-leg", script) for script in scripts]
    assert (np.diff([result.score for result in results]) > 0).all() and results[-1].success


def test_foot_heights_are_those_of_the_real_feet():
    pose = ant(z=0.9, quat=np.array([9, 1, 2, 3]) / np.sqrt(95), legs=(0.3, 0.6, -0.2, -0.9, 0.1, -0.7, 0.4, 1.1))
    env = gym.make("Ant-v5").unwrapped
    env.set_state(np.array(pose), np.zeros(14))
    shins = [env.model.geom(f"{name}_ankle_geom").id for name in ("left", "right", "third", "fourth")]
    gaps = [mujoco.mj_geomDistance(env.model, env.data, env.model.geom("floor").id, shin, 2, None) for shin in shins]
    heights = episode("ant-wave-leg", Puppet, lambda t: pose, reads=["foot_height"]).rows["foot_height"][-1]
    np.testing.assert_allclose(heights, gaps, atol=1e-6)
