import subprocess
import sys
from contextlib import closing
from dataclasses import replace

import mujoco
import numpy as np
import pytest

from rewardsmith.envs import bundled_tasks, mujoco_batch, read_bundled
from rewardsmith.envs.loading import Loader
from rewardsmith.envs.make import complete_task, make_task_env
from rewardsmith.envs.metaworld_batch import OBJECT_POSES
from rewardsmith.errors import InputError
from rewardsmith.task.taskfile import parse_task

pytest.importorskip("metaworld")
pytest.importorskip("mujoco.batch")
pytestmark = pytest.mark.filterwarnings("ignore:Constant\\(s\\) may be too high")

NAMES = [name.removeprefix("metaworld-") for name in bundled_tasks() if name.startswith("metaworld-")]
ENV_FILE = bundled_tasks()["metaworld-drawer-open"].with_name("sawyer.py")
ALL = np.arange(3)


def task_of(name, sim="batch", folder=ENV_FILE.parent):
    task = parse_task(read_bundled(f"metaworld-{name}"), folder, "The task")
    return replace(task, train=replace(task.train, sim=sim))


def env_of(name):
    return Loader(task_of(name)).env_factory()()


def scripted(name):
    from metaworld.policies import ENV_POLICY_MAP

    policy = ENV_POLICY_MAP[f"{name}-v3"]()
    return lambda obs: policy.get_action(obs.copy()).clip(-1, 1).astype(np.float32)


def assert_same_state(ours, theirs, rows):
    assert vars(ours).keys() == vars(theirs).keys()
    for field, value in vars(theirs).items():
        np.testing.assert_allclose(getattr(ours, field)[rows], value[rows], rtol=0, atol=1e-12, err_msg=field)


def test_each_bundled_task_has_a_batched_copy():
    assert set(NAMES) <= OBJECT_POSES.keys()


@pytest.mark.parametrize("name", NAMES)
def test_the_batch_and_the_success_test_equal_the_benchmark_under_scripted_and_random_play(name):
    ours, theirs = (
        make_task_env(complete_task(task_of(name)), 3),
        make_task_env(complete_task(task_of(name, "generic"), test_copies=False), 3),
    )
    assert (ours.sim.name, theirs.sim.name) == ("batch", "generic")
    expert, rng, solved = scripted(name), np.random.default_rng(0), np.zeros(3, bool)
    for task_env in (ours, theirs):
        task_env.reset([3, 4, 5])
    assert_same_state(ours.state, theirs.state, ALL)
    for step in range(220):
        if step in (60, 180):
            for task_env in (ours, theirs):
                task_env.restart(np.array([2] if step == 60 else [0, 2]))
            assert_same_state(ours.state, theirs.state, np.array([2]))
        actions = np.array([expert(obs) for obs in theirs.state.obs])
        actions[2] = rng.uniform(-1, 1, 4)
        live = np.array([True, step % 7 != 3, True])
        got, wanted = ours.step(actions, live), theirs.step(actions, live)
        assert_same_state(got.s, wanted.s, live)
        np.testing.assert_allclose(got.native_reward[live], wanted.native_reward[live], rtol=0, atol=1e-10)
        verdicts = np.array([info["success"] for _, info in theirs.sim.returned])
        np.testing.assert_array_equal(got.s.success[live], verdicts[live])
        solved |= got.s.success
    assert solved[:2].all()


@pytest.mark.parametrize("name", NAMES)
def test_the_first_state_is_true_and_quaternions_are_wxyz(name):
    task_env = make_task_env(complete_task(task_of(name, "generic"), test_copies=False), 1)
    task_env.reset([0])
    transition = task_env.step(np.zeros((1, 4), np.float32))
    for field in ("hand_pos", "object_pos", "goal_pos"):
        np.testing.assert_allclose(
            getattr(transition.prev, field), getattr(transition.s, field), atol=0.02, err_msg=field
        )
    data = task_env.sim._unwrapped[0].benchmark.data
    array, part = OBJECT_POSES[name][0].turned or ("xquat", "world")
    kind = array.partition("_")[0] if "_" in array else "body"
    matrix = np.zeros(9)
    mujoco.mju_quat2Mat(matrix, transition.s.object_quat[0].copy())
    np.testing.assert_allclose(matrix, getattr(data, kind)(part).xmat, atol=1e-9)


def test_a_seed_fixes_the_layouts_and_each_episode_has_a_new_one():
    with closing(env_of("drawer-open")) as env:
        first, second = env.reset(seed=1)[0], env.reset()[0]
        env.step(np.ones(4))
        np.testing.assert_array_equal(env.reset(seed=1)[0], first)
        np.testing.assert_array_equal(env.reset()[0], second)
        assert first[4] != second[4] and first[36] != second[36]


def test_the_goal_is_shown_unclipped():
    with closing(env_of("handle-press")) as env:
        env.reset(seed=0)
        obs = env.step(np.zeros(4))[0]
        np.testing.assert_array_equal(obs[36:], env.unwrapped.benchmark._target_pos)
        assert obs in env.observation_space


def test_sweep_into_never_draws_a_layout_that_the_benchmark_rejects():
    with closing(env_of("sweep-into")) as env:
        env.reset(seed=0)
        blocks = np.array([env.unwrapped._draw_layout()[:2] for _ in range(500)])
        assert np.linalg.norm(blocks - [0.0, 0.84], axis=1).min() >= 0.15


def test_no_term_of_the_expert_reward_reaches_info_or_the_state():
    task_env = make_task_env(task_of("drawer-open", "generic"), 1)
    task_env.reset([0])
    task_env.step(np.zeros((1, 4), np.float32))
    assert task_env.sim.returned[0][1].keys() == {"success"}
    always = {"action", "step", "horizon", "dt", "terminated", "truncated", "success", "obs"}
    named = {"hand_pos", "gripper", "object_pos", "object_quat", "goal_pos", "goal_distance"}
    assert {field.name for field in task_env.fields} == always | named


def test_an_unwanted_expert_reward_is_unknown_and_changes_nothing_else():
    paid, unpaid = (make_task_env(task_of("sweep-into"), 3).sim for _ in range(2))
    unpaid.wants_native = False
    actions = np.full((3, 4), 0.5, np.float32)
    for sim in (paid, unpaid):
        sim.reset(ALL, [0, 1, 2])
    full, bare = paid.step(actions), unpaid.step(actions)
    assert np.isnan(bare.native_reward).all()
    np.testing.assert_array_equal(bare.reading.obs["obs"], full.reading.obs["obs"])
    unpaid.wants_native = True
    np.testing.assert_array_equal(unpaid.step(actions).native_reward, paid.step(actions).native_reward)


def test_a_diverged_simulation_is_an_error():
    sim = make_task_env(task_of("drawer-open"), 3).sim
    sim.reset(ALL, [0, 1, 2])
    sim._batch.bind("qvel")[1] = 1e12
    with pytest.raises(InputError, match="diverged"):
        sim.step(np.zeros((3, 4), np.float32))


def test_a_copy_of_the_env_file_is_batched_until_it_is_edited(tmp_path):
    task = task_of("drawer-open", folder=tmp_path)
    (tmp_path / "sawyer.py").write_bytes(ENV_FILE.read_bytes())
    assert mujoco_batch.why_not(task, Loader(task).env_factory()) is None
    (tmp_path / "sawyer.py").write_text(ENV_FILE.read_text().replace("float(reward), terminated", "0.0, terminated"))
    assert "no batched copy" in mujoco_batch.why_not(task, Loader(task).env_factory())


def test_a_missing_metaworld_gives_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "metaworld", None)
    with pytest.raises(InputError, match=r"pip install --no-deps metaworld==3\.1\.2"):
        env_of("drawer-open")


def test_an_unknown_name_lists_the_tasks():
    with pytest.raises(InputError, match="drawer-open"):
        Loader(task_of("drawer-open")).env_factory()(name="drawer")


def test_the_env_file_runs_without_rewardsmith():
    code = "import runpy, sys; sys.modules['rewardsmith'] = None\n"
    code += "runpy.run_path(sys.argv[1])['make']('door-close').reset()"
    subprocess.run([sys.executable, "-c", code, ENV_FILE], check=True)
