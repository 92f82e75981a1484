import subprocess
import sys
from contextlib import closing
from dataclasses import replace
from unittest.mock import patch

import mujoco
import numpy as np
import pytest

from rewardsmith.envs import bundled_tasks, mujoco_batch, read_bundled
from rewardsmith.envs.loading import Loader
from rewardsmith.envs.make import complete_task, make_task_env
from rewardsmith.envs.metaworld_batch import OBJECT_POSES
from rewardsmith.errors import InputError
from rewardsmith.runs.project import Project
from rewardsmith.task.settings import FieldSpec
from rewardsmith.task.taskfile import parse_task

pytest.importorskip("metaworld")
pytest.importorskip("mujoco.batch")
pytestmark = pytest.mark.filterwarnings("ignore:Constant\\(s\\) may be too high")

NAMES = [name.removeprefix("metaworld-") for name in bundled_tasks() if name.startswith("metaworld-")]
ENV_FILE = bundled_tasks()["metaworld-drawer-open"].with_name("sawyer.py")
ALL = np.arange(3)
# These three are kept for a final evaluation, so they are only compared with the benchmark.
PLAYED = [name for name in NAMES if name not in ("assembly", "shelf-place", "stick-pull")]
# Between them they have every kind of object, orientation, layout and field. The rest are opt-in.
QUICK = {"door-close", "door-unlock", "drawer-close", "drawer-open", "sweep-into", "window-close", "dial-turn", "reach"}
QUICK |= {"basketball", "bin-picking", "hammer", "peg-insert-side", "pick-place", "push", "stick-push"}
EARLIER_DIGEST = "8197db3d7908b24e605c1e316250d281a5cb69d6ce27323ade292761b3b925bd"


def cases(names):
    return [pytest.param(name, marks=() if name in QUICK else pytest.mark.opt_in) for name in names]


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


def test_each_of_the_benchmarks_tasks_is_bundled_and_has_a_batched_copy():
    from metaworld import ALL_V3_ENVIRONMENTS

    assert len(NAMES) == 50
    assert set(NAMES) == OBJECT_POSES.keys() == {name.removesuffix("-v3") for name in ALL_V3_ENVIRONMENTS}


@pytest.mark.parametrize("name", cases(NAMES))
def test_the_batch_and_the_success_test_equal_the_benchmark_under_scripted_and_random_play(name):
    task = complete_task(task_of(name, "auto"))
    ours, theirs = make_task_env(task, 3), make_task_env(task.updated("train", sim="generic"), 3)
    assert (ours.sim.name, theirs.sim.name) == ("batch", "generic")
    expert, rng, solved = scripted(name), np.random.default_rng(0), np.zeros(3, bool)

    def play(step):
        actions = np.array([expert(obs) for obs in theirs.state.obs])
        actions[2] = rng.uniform(-1, 1, 4)
        live = np.array([True, step % 7 != 3, True])
        got, wanted = ours.step(actions, live), theirs.step(actions, live)
        assert_same_state(got.s, wanted.s, live)
        np.testing.assert_allclose(got.native_reward[live], wanted.native_reward[live], rtol=0, atol=1e-10)
        verdicts = np.array([info["success"] for _, info in theirs.sim.returned])
        np.testing.assert_array_equal(got.s.success[live], verdicts[live])
        return got.s.success & live

    def restart(ids):
        for task_env in (ours, theirs):
            task_env.restart(np.array(ids))
        assert_same_state(ours.state, theirs.state, np.array(ids))

    # The batch makes all starts in one env and the other side has three, so state that outlasts a reset shows here.
    for task_env in (ours, theirs):
        task_env.reset([3, 4, 5])
    assert_same_state(ours.state, theirs.state, ALL)
    for step in range(450):
        if step == 60:
            restart([2])
        solved |= play(step)
        if step >= 180 and solved[:2].all():
            break
    assert solved[:2].all()
    restart([0, 2])
    for step in range(40):
        play(step)


@pytest.mark.parametrize("name", cases(PLAYED))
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


@pytest.mark.parametrize("name", cases(PLAYED))
def test_the_tightest_layout_is_one_that_the_benchmark_accepts_and_a_seed_plays_the_same_after_it(name):
    with closing(env_of(name)) as env:
        sawyer, benchmark = env.unwrapped, env.unwrapped.benchmark

        def episode():
            steps = [env.reset(seed=0), *(env.step(np.ones(4)) for _ in range(5))]
            return np.concatenate([part for step in steps for part in step[:-1]], axis=None)

        def gap(layout):
            return np.linalg.norm(layout[:2] - (benchmark.goal if name == "sweep-into" else layout[-3:])[:2])

        first = episode()
        tightest = min((sawyer._draw_layout() for _ in range(300)), key=gap)
        # The benchmark resets twice over, and asks again for ever if it rejects a layout.
        with patch.object(benchmark, "_get_state_rand_vec", side_effect=[tightest.copy(), tightest.copy()]):
            env.reset()
        np.testing.assert_array_equal(episode(), first)


def test_the_hoop_is_where_the_observation_says_in_every_episode():
    with closing(env_of("basketball")) as env:
        for seed in range(3):
            env.reset(seed=seed)
            hoop = env.unwrapped.benchmark.data.body("hooplink").xpos
            np.testing.assert_allclose(env.step(np.zeros(4))[0][36:], hoop, atol=1e-9)


def test_a_field_from_anything_but_a_point_of_the_task_needs_the_real_env():
    task = task_of("hammer")
    assert mujoco_batch.why_not(task, Loader(task).env_factory()) is None
    task = replace(task, fields={**task.fields, "won": FieldSpec(source="info['success']")})
    assert "`from`" in mujoco_batch.why_not(task, Loader(task).env_factory())


def test_a_run_of_an_earlier_release_finds_the_bundled_env_file_unchanged(tmp_path):
    project = Project({"sawyer.py": EARLIER_DIGEST})
    assert project.changed(ENV_FILE.parent) == []
    (tmp_path / "sawyer.py").write_text("# The user's own")
    assert project.changed(tmp_path) == Project({"sawyer.py": "0" * 64}).changed(ENV_FILE.parent) == ["sawyer.py"]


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
