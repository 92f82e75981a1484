import itertools
import shutil
from functools import partial

import gymnasium as gym
import mujoco
import numpy as np
import pytest
from gymnasium.envs.mujoco.hopper_v5 import HopperEnv

from rewardsmith.envs.mujoco_batch import LocomotionSim, why_not
from rewardsmith.envs.mujoco_fields import MujocoReader
from rewardsmith.errors import InputError
from rewardsmith.task.settings import Task

mujoco_batch = pytest.importorskip("mujoco.batch")

ALL = np.arange(3)
COMMON = {
    "forward_reward_weight": 2.5,
    "ctrl_cost_weight": 0.3,
    "reset_noise_scale": 0.05,
    "exclude_current_positions_from_observation": False,
    "frame_skip": 3,
}
CASES = [
    ("Hopper-v5", {}),
    ("Walker2d-v5", {}),
    ("HalfCheetah-v5", {}),
    ("Ant-v5", {}),
    ("Hopper-v5", {**COMMON, "healthy_state_range": (-3, 3), "healthy_angle_range": (-1, 1), "healthy_reward": 2}),
    ("Walker2d-v5", {**COMMON, "terminate_when_unhealthy": False, "healthy_z_range": (1.1, 1.3)}),
    ("HalfCheetah-v5", COMMON),
    ("Ant-v5", {**COMMON, "main_body": "aux_1", "contact_force_range": (0.5, 20), "healthy_z_range": (0.5, 0.9)}),
    ("Ant-v5", {"include_cfrc_ext_in_observation": False, "contact_cost_weight": 0.1}),
    ("Ant-v5", {"include_cfrc_ext_in_observation": False, "contact_cost_weight": 0}),
]
hopper = partial(gym.make, "Hopper-v5")
why_not_env = partial(why_not, Task("Go.", "any"))


def assert_same(reading, rows, observations, values):
    np.testing.assert_array_equal(reading.obs["obs"][rows], observations, strict=True)
    assert reading.values.keys() == values.keys()
    for name, value in values.items():
        ours = reading.values[name][rows]
        assert ours.dtype == value.dtype and np.array_equal(ours, value), name


def play_both(make_env, wanted, steps):
    """Compare every number through ends of episodes, with envs pausing at random. Returns what was seen."""
    sim, envs = LocomotionSim(make_env(), 3), [make_env() for _ in ALL]
    reader = MujocoReader([(env.unwrapped.model, env.unwrapped.data) for env in envs])
    assert sim.fields == reader.fields
    for side in (sim, reader):
        side.select([name for name in sim.fields if wanted(name)])
    first = [env.reset(seed=7 + index)[0] for index, env in enumerate(envs)]
    assert_same(sim.reset(ALL, [7, 8, 9]), slice(None), first, reader.read(ALL))
    rng, seen = np.random.default_rng(0), set()
    for step in range(steps):
        actions = rng.uniform(-1, 1, (3, *sim.action_space.shape)).astype(np.float32)
        live = (rng.random(3) < 0.6) | (step % 3 == ALL) if step % 2 else None
        ids = ALL if live is None else ALL[live]
        stepped = sim.step(actions, live)
        obs, reward, terminated, *_ = zip(*(envs[index].step(actions[index]) for index in ids), strict=True)
        values = reader.read(ids)
        assert_same(stepped.reading, ids, obs, values)
        np.testing.assert_allclose(stepped.native_reward[ids], reward, rtol=1e-12, atol=1e-12)
        assert stepped.terminated[ids].tolist() == list(terminated) and not stepped.truncated.any()
        seen |= {name for name, value in {**values, "terminated": terminated}.items() if np.any(value)}
        if len(ended := ids[np.array(terminated) | (step == steps // 2)]):
            fresh = [envs[index].reset()[0] for index in ended]
            assert_same(sim.reset(ended, None), slice(None), fresh, reader.read(ended))
    return seen


@pytest.mark.parametrize(("env_id", "options"), CASES)
def test_it_equals_the_real_env_step_for_step(env_id, options):
    make_env = partial(gym.make, env_id, **options)
    assert why_not_env(make_env) is None
    seen = play_both(make_env, lambda name: True, 120)
    assert any(name.endswith("_on_floor") for name in seen)
    if env_id == "Hopper-v5":
        assert "terminated" in seen


@pytest.mark.parametrize("env_id", ["Hopper-v5", "Ant-v5"])
@pytest.mark.parametrize("suffix", ["nothing", "_qvel", "_on_floor", "_quat"])
def test_it_equals_the_real_env_whatever_is_selected(env_id, suffix):
    play_both(partial(gym.make, env_id), lambda name: name.endswith(suffix), 50)


def test_an_edit_made_to_every_instances_model_is_followed():
    def on_the_moon():
        env = hopper()
        env.unwrapped.model.opt.gravity[2] = -1.6
        return env

    assert why_not_env(on_the_moon) is None
    play_both(on_the_moon, lambda name: False, 20)


def test_it_describes_the_env():
    sim, env = LocomotionSim(hopper(max_episode_steps=77), 2), hopper()
    assert (sim.name, sim.num_envs, sim.dt, sim.time_limit) == ("batch", 2, 0.008, 77)
    assert (sim.observation_space, sim.action_space) == (env.observation_space, env.action_space)
    assert LocomotionSim(HopperEnv(), 1).time_limit is None


def test_readings_are_not_touched_again():
    sim = LocomotionSim(gym.make("Ant-v5"), 3)
    sim.select(sim.fields)
    readings = [sim.reset(ALL, [0, 1, 2]), sim.step(np.ones((3, 8))).reading]
    arrays = [array for reading in readings for part in (reading.obs, reading.values) for array in part.values()]
    before = [array.copy() for array in arrays]
    sim.step(np.ones((3, 8)))
    sim.reset(ALL, None)
    assert all(map(np.array_equal, arrays, before))


@pytest.mark.parametrize("env_id", ["Hopper-v5", "Ant-v5"])
def test_rows_are_finite_with_no_env_live(env_id):
    sim = LocomotionSim(gym.make(env_id), 3)
    sim.select(sim.fields)
    assert len(sim.reset(ALL[:0], None).obs["obs"]) == 0
    stepped = sim.step(np.ones((3, *sim.action_space.shape)), np.zeros(3, dtype=bool))
    for array in (stepped.native_reward, stepped.reading.obs["obs"], *stepped.reading.values.values()):
        assert len(array) == 3 and np.isfinite(array).all()


@pytest.mark.parametrize("env_id", ["Hopper-v5", "Ant-v5"])
def test_divergence_is_an_error_that_a_reset_clears(env_id, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    env = gym.make(env_id)
    sim, actions = LocomotionSim(env, 3), np.zeros((3, *env.action_space.shape))
    env.unwrapped.init_qvel[0] = 1e12
    sim.reset(ALL, [0, 1, 2])
    with pytest.raises(InputError) as caught:
        sim.step(actions)
    assert caught.value.code == "diverged" and not list(tmp_path.iterdir())
    env.unwrapped.init_qvel[0] = 0
    sim.reset(ALL, None)
    sim.step(actions)


def test_an_error_inside_mujoco_is_reported_as_divergence(monkeypatch):
    def fail(*args):
        raise mujoco_batch.SimulationError(ALL, "out of stack")

    sim = LocomotionSim(hopper(), 3)
    monkeypatch.setattr(mujoco_batch.Batch, "step", fail)
    with pytest.raises(InputError, match=r"diverged.*out of stack"):
        sim.step(np.zeros((3, 3)))


def test_actions_are_never_broadcast():
    with pytest.raises(ValueError, match="shape"):
        LocomotionSim(hopper(), 3).step(np.zeros(3))


class Taller(HopperEnv):
    pass


def edited(edit):
    counts = itertools.count(1)

    def make_env():
        env = hopper()
        edit(env.unwrapped, next(counts))
        return env

    return make_env


@pytest.mark.parametrize(
    ("make_env", "reason"),
    [
        (partial(gym.make, "CartPole-v1"), "CartPoleEnv"),
        (Taller, "Taller"),
        (lambda: gym.wrappers.ClipAction(hopper()), "ClipAction"),
        (partial(hopper, render_mode="human"), "on screen"),
        (edited(lambda env, count: setattr(env, "control_cost", lambda action: 0)), "`control_cost` was replaced"),
        (edited(lambda env, count: setattr(env, "_wind", 3)), "`wind` is unknown"),
        (edited(lambda env, count: env.model.body_mass.fill(count)), "different models"),
        (edited(lambda env, count: setattr(env, "frame_skip", count)), "differ in `frame_skip`"),
    ],
)
def test_what_it_cannot_copy_is_declined_with_a_reason(make_env, reason):
    assert reason in why_not_env(make_env)


def test_a_custom_xml_is_declined(tmp_path):
    path = shutil.copy(hopper().unwrapped.fullpath, tmp_path)
    assert "custom XML" in why_not_env(partial(hopper, xml_file=str(path)))


def test_a_patched_class_is_caught_by_the_trial(monkeypatch):
    monkeypatch.setattr(HopperEnv, "control_cost", lambda self, action: 1.0)
    assert "differed" in why_not_env(hopper)


def test_a_python_physics_callback_is_declined():
    def make_env():
        mujoco.set_mjcb_passive(None)  # Models cannot be compiled while one is installed.
        env = hopper()
        mujoco.set_mjcb_passive(lambda model, data: None)
        return env

    try:
        assert "trial" in why_not_env(make_env)
    finally:
        mujoco.set_mjcb_passive(None)


def test_an_older_mujoco_is_declined(monkeypatch):
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    assert "no mujoco.batch" in why_not_env(hopper)
