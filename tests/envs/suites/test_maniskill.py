"""ManiSkill's adapter against a mock. test_maniskill_real.py has the real package."""

import importlib
import runpy
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import torch

import rewardsmith
from rewardsmith.envs.device import NumpyAdapter
from rewardsmith.envs.make import complete_task, make_task_env
from rewardsmith.envs.play import play
from rewardsmith.envs.suites import maniskill, open_suite
from rewardsmith.errors import InputError
from rewardsmith.task.taskfile import parse_task

ALL, PUSHES = np.arange(3), np.array([[1.0, 0], [0, 1], [0, 0]])


@pytest.fixture(autouse=True)
def _mock(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parent / "mocks/maniskill")
    yield
    for name in [name for name in sys.modules if name.partition(".")[0] in ("mani_skill", "sapien", "_runtime")]:
        del sys.modules[name]


def slide(**keys):
    return {"goal": "Bring the cube to the mark.", "env": "maniskill:Slide-v1", **keys}


def task_of(**keys):
    return parse_task(slide(**keys), Path.cwd(), "The task")


def bare_env(num_envs, backend):
    make = importlib.import_module("mani_skill.slide").Slide
    maniskill.do_without_vulkan()
    return make(num_envs, "state", backend, "none")


@pytest.fixture(params=["an env each", "an env each, rebuilt at every reset", "one batch"])
def sim(request):
    """One batch is what a GPU gives."""
    task = task_of(env_kwargs={"reconfiguration_freq": int("rebuilt" in request.param)})
    sim = NumpyAdapter(maniskill.attach(task, bare_env(3, "cuda"))) if "batch" in request.param else open_suite(task, 3)
    with closing(sim):
        sim.select(sim.fields)
        yield sim


def test_fields_come_from_the_scene_the_robot_and_the_tasks_verdicts(sim):
    assert list(sim.fields) == [
        *("task_success", "task_fail", "task_step", "tcp_pos", "tcp_quat", "robot_joint_pos", "robot_joint_vel"),
        *("robot_link_pos", "robot_link_quat", "robot_link_linvel", "robot_link_angvel", "cube_pos", "cube_quat"),
        *("cube_linvel", "cube_angvel", "cube_contact_force", "the_mark_pos", "the_mark_quat", "obs_to_mark"),
    ]
    assert sim.fields["robot_joint_pos"].labels == ("along", "across") and sim.fields["task_fail"].dtype == "bool"
    assert sim.fields["robot_link_pos"].shape == (2, 3) and "0 base, 1 hand" in sim.fields["robot_link_pos"].about
    assert (sim.dt, sim.time_limit, sim.observation_space.shape) == (0.05, 20, (5,))


def test_every_quaternion_has_w_first(sim):
    values = sim.reset(ALL, [1, 2, 3]).values
    unturned = [name for name, field in sim.fields.items() if field.shape[-1:] == (4,)]
    assert len(unturned) == 4 and all(sim.fields[name].labels == ("w", "x", "y", "z") for name in unturned)
    assert all((values[name] == [1, 0, 0, 0]).all() for name in unturned)


def test_failure_ends_an_episode_in_its_true_last_state_and_success_does_not(sim):
    sim.reset(ALL, [1, 2, 3])
    steps = [sim.step(PUSHES) for _ in range(5)]
    assert any(step.reading.values["task_success"][0] for step in steps)
    assert [step.terminated.tolist() for step in steps] == [[False] * 3] * 4 + [[False, True, False]]
    np.testing.assert_allclose([step.reading.values["cube_pos"][1, 1] for step in steps], np.arange(1, 6) / 10, 1e-6)
    last = steps[-1].reading.values
    np.testing.assert_allclose(steps[-1].native_reward, 1 - np.linalg.norm(last["obs_to_mark"], axis=1), 1e-6)


def test_resetting_one_env_leaves_the_rest_alone(sim):
    sim.reset(ALL, [1, 2, 3])
    sim.step(PUSHES)
    assert not sim.reset(np.array([1]), None).values["cube_pos"].any()
    np.testing.assert_allclose(sim.step(PUSHES).reading.values["cube_pos"][:, :2], [[0.2, 0], [0, 0.1], [0, 0]], 1e-6)


def test_on_the_cpu_a_start_follows_from_its_own_seed_alone():
    with closing(open_suite(task_of(), 3)) as sim:
        unseeded, before = sim.reset(ALL, None).obs["obs"], torch.get_rng_state()
        first, second = sim.reset(ALL, [1, 2, 3]).obs["obs"], sim.reset(np.array([0, 2]), [3, 1]).obs["obs"]
    assert len(np.unique(unseeded, axis=0)) == len(np.unique(first, axis=0)) == 3
    assert np.array_equal(second, first[[2, 0]]) and torch.equal(before, torch.get_rng_state())


def test_the_task_is_evaluated_and_rewarded_once_in_a_step():
    fields = {"calls": {"from": "torch.tensor([[env.evaluations, env.rewards]])"}, "gap": {"from": "info['step']"}}
    with closing(open_suite(task_of(fields=fields), 2)) as sim:
        sim.select(sim.fields)
        first, second = (sim.step(PUSHES[:2]).reading.values for _ in range(2))
    assert (second["calls"] - first["calls"] == 1).all() and np.array_equal(second["gap"], second["task_step"])


@pytest.mark.parametrize(("rules", "horizon"), [({}, 25), ({"end_on": ["success"]}, None)])
def test_a_task_may_outlast_the_registered_limit_or_end_on_success(rules, horizon):
    task = complete_task(
        task_of(measure={"success": "s.task_success"}, episode=rules, **({"horizon": 25} if horizon else {}))
    )
    with make_task_env(task, 3) as task_env:
        episodes = play(task_env, [5, 6], lambda *_: np.tile([0.25, 0], (3, 1)), "push")
    assert all(e.outcome.success and (len(e) == 25 if horizon else len(e) < 16) for e in episodes)


@pytest.mark.parametrize(
    ("keys", "num_envs", "words"),
    [
        ({"env": "maniskill:Slid-v1"}, 2, "Did you mean `Slide-v1`?"),
        ({"env": "maniskill:Cabinet-v1"}, 2, "mani_skill.utils.download_asset"),
        ({"env_kwargs": {"obs_mode": "rgb"}}, 2, "Only `state`"),
        ({"env_kwargs": {"sim_backend": "gpu"}}, 2, "follows from --device"),
        ({"env_kwargs": {"colour": 1}}, 2, "unexpected keyword argument 'colour'"),
        ({"env_kwargs": {"render_backend": "gpu"}}, 2, "a GPU with Vulkan"),
        ({"train": {"device": "cuda:7"}}, 2, "cannot use the device `cuda:7`"),
        ({}, 4096, "1024 envs at most on the CPU"),
    ],
)
def test_a_wrong_set_up_is_refused(keys, num_envs, words):
    with pytest.raises(InputError) as caught:
        open_suite(task_of(**keys), num_envs)
    assert words in caught.value.message


def test_a_search_runs_and_its_export_pays_in_a_batch_that_its_wrapper_resets(tmp_path, replay, reply):
    task = slide(measure={"score": "-s.task_step"}, train={"steps": 1024, "envs": 4, "eval_episodes": 4})
    model = replay(reply('{"nearer": prev.task_step - s.task_step}'))
    search = {"rounds": 1, "candidates": 1, "confirm_seeds": 1, "workers": 1}
    rewardsmith.run(task | {"critic": {"screen": "off"}}, out=tmp_path / "run", model=model, **search)
    rewardsmith.export(tmp_path / "run", out=tmp_path / "export")
    wrapper = runpy.run_path(str(tmp_path / "export/wrapper.py"))
    env = wrapper["install"](bare_env(3, "cuda"))
    gap = env.reset(seed=0)[1]["step"]
    for _ in range(12):
        _, reward, terminated, _, info = env.step(torch.tensor(PUSHES).float())
        np.testing.assert_allclose(reward, gap - info["step"], atol=1e-6)
        assert torch.equal(terminated, info["fail"]) and list(info["outcomes"]) == [1] * terminated.any()
        gap = (
            env.reset(options={"env_idx": terminated.nonzero()[:, 0]})[1]["step"] if terminated.any() else info["step"]
        )
    assert env.elapsed_steps.tolist() == [12, 2, 12]
    with pytest.raises(AttributeError, match="CPU backend has no batches"):
        wrapper["make_env"](num_envs=2)
