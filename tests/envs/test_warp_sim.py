"""MuJoCo Warp against the batch adapter, which equals the real envs. REWARDSMITH_TEST_DEVICE names the device."""

import importlib.util
import os
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch

from rewardsmith.envs.device import NumpyAdapter, require_device
from rewardsmith.envs.make import make_task_env
from rewardsmith.envs.mujoco_batch import LocomotionSim
from rewardsmith.errors import InputError
from rewardsmith.files import kernel_folder
from rewardsmith.status import heartbeats_to

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("mujoco_warp"), reason="needs: pip install mujoco-warp")

DEVICE = os.environ.get("REWARDSMITH_TEST_DEVICE", "cpu")
# Of a step from the same state. A contact that begins within float32's rounding of a substep makes a rare larger error.
USUAL, WORST, SHARE = 1e-3, 0.1, 0.99
ALL = np.arange(8)
OPTIONS = {
    "forward_reward_weight": 2.5,
    "ctrl_cost_weight": 0.3,
    "reset_noise_scale": 0.05,
    "exclude_current_positions_from_observation": False,
    "frame_skip": 3,
}
hopper = partial(gym.make, "Hopper-v5")


def test_a_gpu_that_warps_build_cannot_use_is_named_with_the_versions_by_doctor_too():
    from rewardsmith.api import doctor
    from rewardsmith.envs.warp_sim import init_warp

    with pytest.raises(InputError, match=r"built for CUDA .* R580") as caught:
        init_warp(torch.device("cuda:63"))
    check = doctor._warp(caught.value.message)
    assert check.status == "absent" and "+cu12" in check.remedy


def slow(*values):
    """Each other model has kernels of its own to compile."""
    return pytest.param(*values, marks=pytest.mark.opt_in)


ENVS = ["Hopper-v5", slow("Walker2d-v5"), slow("HalfCheetah-v5"), slow("Ant-v5")]


@pytest.fixture(autouse=True)
def _kernels_shared_with_workers(monkeypatch):
    monkeypatch.setenv("WARP_CACHE_PATH", str(kernel_folder()))


def on_warp(make_env, num_envs=8):
    from rewardsmith.envs.warp_sim import WarpSim

    return NumpyAdapter(WarpSim(make_env(), num_envs, require_device(DEVICE)))


def flat(reading):
    return np.column_stack([reading.obs["obs"], *reading.values.values()])


def errors(ours, theirs):
    """The largest difference in each row."""
    assert [(name, rows.shape, rows.dtype) for part in ours[:2] for name, rows in part.items()] == [
        (name, rows.shape, rows.dtype) for part in theirs[:2] for name, rows in part.items()
    ]
    return np.abs(flat(ours) - flat(theirs)).max(axis=1)


def compare_steps(make_env, wanted, steps):
    """Step both from Warp's state, through partial resets. Returns the names of what was ever not zero."""
    warp, batch = on_warp(make_env), LocomotionSim(make_env(), len(ALL))
    for name in ("fields", "observation_space", "action_space", "dt", "time_limit"):
        assert getattr(warp, name) == getattr(batch, name)
    for sim in (warp, batch):
        sim.select([name for name in sim.fields if wanted(name)])
    assert errors(warp.reset(ALL, ALL + 7), batch.reset(ALL, ALL + 7)).max() < 1e-5
    rng, found, seen = np.random.default_rng(0), [], set()
    for step in range(steps):
        actions = rng.uniform(-1, 1, (len(ALL), *warp.action_space.shape)).astype(np.float32)
        ours, theirs = warp.step(actions), batch.step(actions)
        paid = np.abs(ours.native_reward - theirs.native_reward)
        found.append(np.maximum(errors(ours.reading, theirs.reading), paid))
        assert ours.terminated.tolist() == theirs.terminated.tolist() and not ours.truncated.any()
        seen |= {name for name, rows in {**ours.reading.values, "terminated": ours.terminated}.items() if rows.any()}
        batch._now.qpos[:], batch._now.qvel[:] = warp.inner._now.qpos.cpu(), warp.inner._now.qvel.cpu()
        if step % 25 == 24:
            some = ALL[step % 3 :: 3]
            assert errors(warp.reset(some, None), batch.reset(some, None)).max() < 1e-5
    assert np.quantile(found, SHARE) < USUAL
    # A flag may differ at the moment of touching.
    assert np.count_nonzero(np.array(found) > WORST) <= 1
    return seen


@pytest.mark.parametrize(
    ("env_id", "options"),
    [
        ("Hopper-v5", {}),
        ("Hopper-v5", {**OPTIONS, "healthy_state_range": (-3, 3), "healthy_angle_range": (-1, 1), "healthy_reward": 2}),
        slow("Walker2d-v5", {}),
        slow("Walker2d-v5", {**OPTIONS, "terminate_when_unhealthy": False, "healthy_z_range": (1.1, 1.3)}),
        slow("HalfCheetah-v5", {}),
        slow("HalfCheetah-v5", OPTIONS),
        slow("Ant-v5", {}),
        slow(
            "Ant-v5", {**OPTIONS, "main_body": "aux_1", "contact_force_range": (0.5, 20), "healthy_z_range": (0.5, 0.9)}
        ),
        slow("Ant-v5", {"include_cfrc_ext_in_observation": False, "contact_cost_weight": 0.1}),
        slow("Ant-v5", {"include_cfrc_ext_in_observation": False, "contact_cost_weight": 0}),
    ],
)
def test_every_field_reward_and_ending_is_mujocos_within_the_tolerance(env_id, options):
    seen = compare_steps(partial(gym.make, env_id, **options), lambda name: True, 120)
    assert any(name.endswith("_on_floor") for name in seen)
    assert "terminated" in seen or env_id != "Hopper-v5"


@pytest.mark.parametrize("env_id", ["Hopper-v5", slow("Ant-v5")])
@pytest.mark.parametrize("suffix", ["nothing", "_on_floor", "_quat", "_linvel"])
def test_a_field_is_current_whatever_else_is_selected(env_id, suffix):
    compare_steps(partial(gym.make, env_id), lambda name: name.endswith(suffix), 40)


def test_an_edit_to_the_model_is_followed():
    def on_the_moon():
        env = hopper()
        env.unwrapped.model.opt.gravity[2] = -1.6
        return env

    compare_steps(on_the_moon, lambda name: False, 20)


@pytest.mark.parametrize("env_id", ENVS)
def test_an_episode_depends_on_its_seed_and_actions_alone(env_id):
    alone, crowd = (on_warp(partial(gym.make, env_id), count) for count in (1, len(ALL)))
    rng, others = np.random.default_rng(0), np.delete(ALL, 3)
    script = rng.uniform(-1, 1, (80, *alone.action_space.shape))
    alone.reset(ALL[:1], [5])
    crowd.select(crowd.fields)
    crowd.reset(ALL, ALL)
    for action in script[:30]:
        crowd.step(np.tile(action, (len(ALL), 1)))
    crowd.reset(ALL[3:4], [5])
    for step, action in enumerate(script):
        actions = rng.uniform(-1, 1, (len(ALL), len(action)))
        actions[3], actions[0] = action, np.nan
        one, many = alone.step(action[None]), crowd.step(actions, ALL > 0)
        assert np.array_equal(one.reading.obs["obs"][0], many.reading.obs["obs"][3])
        assert one.native_reward[0] == pytest.approx(many.native_reward[3], abs=1e-5)
        crowd.reset(others[step % 20 :: 4], None)
    assert np.array_equal(alone.reset(ALL[:1], None).obs["obs"][0], crowd.reset(ALL, None).obs["obs"][3])


def test_only_the_selected_fields_are_given_and_all_stays_on_the_device():
    sim = on_warp(hopper).inner
    sim.select(["foot_geom_on_floor", "torso_linvel"])
    first = sim.reset(ALL, ALL)
    reading, *ends = sim.step(torch.zeros(len(ALL), 3, device=sim.device), None)
    assert first.values.keys() == reading.values.keys() == {"foot_geom_on_floor", "torso_linvel"}
    tensors = [first.obs["obs"], *first.values.values(), reading.obs["obs"], *reading.values.values(), *ends]
    assert {tensor.device.type for tensor in tensors} == {torch.device(DEVICE).type}


@pytest.mark.parametrize("speed", [1e5, 1e12, np.nan])
def test_divergence_of_a_live_env_is_an_error_that_a_reset_clears(speed):
    env = hopper()
    sim, actions = on_warp(lambda: env), np.zeros((len(ALL), 3))
    sim.reset(ALL, ALL)
    env.unwrapped.init_qvel[3] = speed
    sim.inner.reset(ALL[:1], None)
    sim.step(actions, ALL > 0)
    with pytest.raises(InputError, match="huge or not a number") as caught:
        sim.step(actions)
    assert caught.value.code == "diverged"
    env.unwrapped.init_qvel[3] = 0
    sim.reset(ALL[:1], None)
    sim.step(actions)


def buried(env_id):
    """Every geom is in the floor, and every joint past its limit."""
    env = gym.make(env_id)
    model, start = env.unwrapped.model, env.unwrapped.init_qpos
    start[2 if env_id == "Ant-v5" else 1] = -2
    start[model.jnt_qposadr[model.jnt_limited == 1]] = model.jnt_range[model.jnt_limited == 1, 0] - 0.1
    return env


@pytest.mark.parametrize("env_id", ENVS)
def test_there_is_room_for_every_contact_at_once(env_id):
    sim = on_warp(partial(buried, env_id))
    sim.select([name for name in sim.fields if name.endswith("_on_floor")])
    assert all(flags.all() for flags in sim.reset(ALL, ALL).values.values())
    sim.step(np.zeros((len(ALL), *sim.action_space.shape)))


@pytest.mark.parametrize(("room", "named"), [((4, 59), "PHASE"), slow((14, 16), "NEFC")])
def test_running_out_of_room_is_an_error(monkeypatch, capfd, room, named):
    monkeypatch.setattr("rewardsmith.envs.warp_sim.buffer_sizes", lambda *_: room)
    sim = on_warp(partial(buried, "Hopper-v5"))
    sim.reset(ALL, ALL)
    with pytest.raises(InputError, match=f"ran out of room.*{named}"):
        sim.step(np.zeros((len(ALL), 3)))
    assert capfd.readouterr().out == ""


def test_each_module_that_warp_loads_is_a_sign_of_life(capfd):
    import warp as wp

    sim, beats = on_warp(hopper), []

    @wp.kernel(module="unique")
    def fill(out: wp.array[int]):
        out[0] = 1

    with heartbeats_to(beats.append, 0):
        device = str(sim.inner.device)
        wp.launch(fill, 1, [wp.zeros(1, dtype=int, device=device)], device=device)
    assert beats and capfd.readouterr().out == ""


def test_actions_are_never_broadcast():
    with pytest.raises(ValueError, match="shape"):
        on_warp(hopper).step(np.zeros(3))


def test_it_runs_only_when_asked_for(completed):
    assert completed("Hopper-v5", train={"device": DEVICE}).train.sim == "batch"
    assert make_task_env(completed("Hopper-v5", train={"sim": "warp", "device": DEVICE}), 2).sim.name == "warp"


@pytest.mark.parametrize(
    ("env", "keys", "said"),
    [
        ("Humanoid-v5", {}, "only Hopper-v5, Walker2d-v5, HalfCheetah-v5 and Ant-v5"),
        ("CartPole-v1", {}, "only Hopper-v5"),
        ("Hopper-v5", {"fields": {"x": {"from": "info['x_position']"}}}, "`from`"),
        ("Hopper-v5", {"train": {"sim": "warp", "device": "cuda:99"}}, "cannot use the device `cuda:99`"),
    ],
)
def test_what_it_cannot_run_is_refused(refusal, env, keys, said):
    assert said in refusal(env, **{"train": {"sim": "warp"}, **keys})


def test_a_device_whose_physics_is_not_mujocos_is_refused(refusal, monkeypatch):
    import mujoco_warp as mjw

    def without_contacts(model):
        model = put(model)
        model.opt.disableflags |= mjw.DisableBit.CONTACT
        return model

    put = mjw.put_model
    monkeypatch.setattr(mjw, "put_model", without_contacts)
    assert "away from MuJoCo's" in refusal("Hopper-v5", train={"sim": "warp", "device": DEVICE})


def test_a_device_that_only_torch_has_is_refused():
    from rewardsmith.envs.warp_sim import WarpSim

    with pytest.raises(InputError, match="Warp cannot use the device `cuda:99`"):
        WarpSim(hopper(), 1, torch.device("cuda:99"))


def test_a_missing_package_is_named(refusal, monkeypatch):
    find = importlib.util.find_spec
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None if name == "mujoco_warp" else find(name))
    assert "pip install mujoco-warp" in refusal("Hopper-v5", train={"sim": "warp"})
