"""Isaac Lab and mjlab as simulators, against their mocks."""

import sys
import time
from contextlib import closing

import numpy as np
import pytest
import torch

from rewardsmith.envs.make import complete_task, make_task_env
from rewardsmith.errors import InputError
from rewardsmith.status import heartbeat_while_busy, heartbeats_to
from rewardsmith.task.taskfile import parse_task

ENVS = ["mjlab:Toy", "isaaclab:Toy-Direct", "isaaclab:Toy-Managed"]
each_env = pytest.mark.parametrize("env", ENVS)
PUSH = np.array([[1.0], [0.0], [0.0]])


@pytest.fixture
def opened(mocks, tmp_path):
    task_envs = []

    def open_one(env, **data):
        while task_envs:
            task_envs.pop().sim.close()
        task_envs.append(
            make_task_env(complete_task(parse_task({"goal": "g", "env": env, **data}, tmp_path, "task")), 3)
        )
        task_envs[0].reset([1, 2, 3])
        return task_envs[0]

    yield open_one
    for task_env in task_envs:
        task_env.sim.close()


@each_env
def test_a_last_step_shows_its_own_episode_and_only_that_env_restarts(opened, env):
    task_env = opened(env)
    while not (transition := task_env.step(PUSH)).done.any():
        pass
    assert transition.s.terminated.tolist() == [True, False, False]
    assert transition.s.puck_pos[0, 0] > 1 and task_env.obs[0, 0] > 1
    assert transition.s.puck_pos[0, 0] - transition.prev.puck_pos[0, 0] == pytest.approx(0.1, abs=1e-5)
    task_env.restart(np.array([0]))
    assert task_env.state.puck_pos[0, 0] == pytest.approx(task_env.obs[0, 0]) and task_env.obs[0, 0] < 0.1
    assert np.array_equal(task_env.step(0 * PUSH).s.puck_pos[1:], transition.s.puck_pos[1:])


@each_env
def test_fields_are_what_the_envs_own_reward_saw_and_it_runs_once_a_step(opened, env):
    task_env = opened(env, fields={"goal": {"from": "env.goal"}})
    before = task_env.sim.inner.env.rewards_run
    transition = task_env.step(PUSH)
    assert transition.native_reward == pytest.approx(-np.abs(transition.s.puck_pos[:, 0] - transition.s.goal), abs=1e-5)
    assert task_env.sim.inner.env.rewards_run == before + 1


@each_env
def test_positions_start_from_each_envs_origin_and_quaternions_have_w_first(opened, env):
    task_env = opened(env)
    s, fields = task_env.state, {field.name: field for field in task_env.fields}
    assert np.abs(s.puck_pos).max() < 0.1 and np.abs(s.arm_body_pos).max() < 0.1
    assert s.puck_quat[2] == pytest.approx([0.8, 0, 0, 0.6]) and fields["puck_quat"].labels == ("w", "x", "y", "z")
    assert fields["arm_joint_pos"].labels == ("elbow",) and "0 hand" in fields["arm_body_pos"].about
    assert ("target_command" in fields) == ("Direct" not in env)


@pytest.mark.parametrize("env", ["mjlab:Toy", "isaaclab:Toy-Managed"])
def test_every_quaternion_has_w_first_in_pose_commands_too(opened, env):
    s = vars(opened(env).step(PUSH).s)
    turned = [s["hand_command"][:, 3:], *(value for name, value in s.items() if name.endswith("_quat"))]
    assert len(turned) == 3 and all(np.allclose(each, [0.8, 0, 0, 0.6]) for each in turned)
    assert s["joints_command"][0].tolist() == list(range(7))


def test_a_quaternion_that_is_read_from_isaac_lab_itself_is_said_to_have_w_last(opened):
    task_env = opened("isaaclab:Toy-Direct", fields={"turn": {"from": "env.puck.data.root_quat_w", "about": "mine"}})
    assert task_env.state.turn[0] == pytest.approx([0, 0, 0.6, 0.8])
    assert next(field.about for field in task_env.fields if field.name == "turn").endswith("w last")


@pytest.mark.usefixtures("mocks")
def test_an_older_isaac_lab_is_named_as_such(opened, monkeypatch):
    monkeypatch.delattr("isaaclab.app.launch_simulation")
    with pytest.raises(InputError, match=r"older than the release 3\.0"):
        opened("isaaclab:Toy-Direct")


@each_env
def test_episodes_last_until_the_envs_limit_or_the_tasks(opened, env):
    for given, expected in (({}, 20), ({"horizon": 7}, 7), ({"env_kwargs": {"episode_length_s": 1.2}}, 12)):
        task_env = opened(env, **given)
        assert [task_env.step(0 * PUSH).done.tolist() for _ in range(expected)].index([True] * 3) == expected - 1


@each_env
def test_an_ignored_termination_does_not_reset_the_env(opened, env):
    task_env = opened(env, episode={"ignore_termination": True})
    assert [task_env.step(PUSH) for _ in range(15)][-1].s.puck_pos[0, 0] > 1.5


def test_a_restart_leaves_the_other_envs_observation_histories_alone(opened):
    task_env = opened("isaaclab:Toy-Managed")
    task_env.step(np.ones((3, 1)))
    before = task_env.obs
    task_env.restart(np.array([1]))
    assert np.array_equal(task_env.sim.inner.obs["policy"][[0, 2]], before[[0, 2]])
    assert np.array_equal(task_env.obs[1, :2], task_env.obs[1, 2:])
    task_env.step(np.ones((3, 1)))
    assert np.array_equal(task_env.obs[[0, 2], 2:], before[[0, 2], :2])


@each_env
def test_equal_seeds_repeat_a_batch_and_the_callers_random_stream_is_untouched(opened, env):
    torch.manual_seed(5)
    state, task_env = torch.get_rng_state(), opened(env)
    first = task_env.obs
    task_env.reset([4, 5, 6])
    assert not np.array_equal(task_env.obs, first)
    task_env.reset([1, 2, 3])
    assert np.array_equal(task_env.obs, first) and torch.equal(torch.get_rng_state(), state)


def test_fields_come_from_functions_and_formulas(opened, tmp_path):
    (tmp_path / "mine.py").write_text("def beyond(env):\n    return env.x > 0.1\n")
    fields = {"beyond": {"from": "mine.py:beyond"}, "gap": "s.target_command[:, 0] - s.puck_pos[:, 0]"}
    transition = opened("mjlab:Toy", fields=fields).step(PUSH)
    assert transition.s.beyond.tolist() == [True, False, False]
    assert transition.s.gap == pytest.approx(-transition.native_reward, abs=1e-5)


def test_presets_are_passed_on(opened):
    transition = opened("isaaclab:Toy-Direct", env_kwargs={"presets": "strong"}).step(PUSH)
    assert transition.s.puck_pos[0, 0] - transition.prev.puck_pos[0, 0] == pytest.approx(0.2, abs=1e-5)


@pytest.mark.parametrize("env", ENVS[:2])
@pytest.mark.parametrize(
    ("data", "said"),
    [
        ({"fields": {"a": {"from": "info['a']"}}}, "`from` reads `env`"),
        ({"fields": {"a": {"from": "env.goal.mean()"}}}, r"shape \(\) for 2 envs"),
        ({"fields": {"a": {"from": "env.goal", "max_items": 2}}}, "cannot have `initial` or `max_items`"),
        ({"fields": {"puck_pos": {"from": "env.goal"}}}, "is taken"),
        ({"env_kwargs": {"scene": {"num_env": 3}}}, "`env_kwargs.scene.num_env` is not in.*Did you mean `num_envs`"),
        ({"env_kwargs": {"episode_length_s": 1e10}}, "no fixed time limit"),
        ({"train": {"sim": "batch"}}, "runs only on"),
        ({"train": {"device": "cuda:99"}}, "cannot use the device `cuda:99`"),
        ({"measure": {"success": "s.step > 1", "hold": 21}}, "20 steps at most"),
    ],
)
def test_a_bad_task_is_refused_and_leaves_no_simulator_open(opened, env, data, said):
    with pytest.raises(InputError, match=said):
        opened(env, **data)
    assert opened(env).horizon == 20


@pytest.mark.parametrize("env", ENVS[:2])
def test_an_unknown_id_gets_the_nearest(opened, env):
    with pytest.raises(InputError, match=f"Did you mean `{env.partition(':')[2]}`"):
        opened(f"{env}x")


def test_a_missing_simulator_says_how_to_name_its_interpreter(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "mjlab", None)
    with pytest.raises(InputError, match=r"needs the package mjlab.*\[sandbox\]"):
        complete_task(parse_task({"goal": "g", "env": "mjlab:Toy"}, tmp_path, "task"))


def test_an_error_in_the_envs_step_is_blamed_on_the_env(opened):
    task_env = opened("mjlab:Toy")
    with closing(task_env.sim), pytest.raises(InputError, match=r"The env's step\(\) raised TypeError"):
        task_env.sim.inner.env.cfg.gain = None
        task_env.step(PUSH)


def test_a_start_gives_signs_of_life_only_while_it_computes(monkeypatch):
    signs = []
    monkeypatch.setattr(time, "process_time", lambda: 0.0)
    with heartbeats_to(signs.append, 0), heartbeat_while_busy():
        time.sleep(0.5)
    assert not signs
    monkeypatch.setattr(time, "process_time", time.monotonic)
    with heartbeats_to(signs.append, 0), heartbeat_while_busy():
        deadline = time.monotonic() + 60
        while not signs and time.monotonic() < deadline:
            time.sleep(0.05)
    assert signs
