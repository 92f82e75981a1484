"""The bridge against a mock of Isaac Gym: under this Python, and with `-m opt_in` under a real Python 3.8."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import closing
from multiprocessing.connection import Connection
from pathlib import Path

import numpy as np
import psutil
import pytest

import rewardsmith
from rewardsmith.data.policy import NumpyPolicy
from rewardsmith.envs.suites import isaacgym, open_suite
from rewardsmith.envs.suites.isaacgym.bridge import wire
from rewardsmith.errors import InputError
from rewardsmith.task.taskfile import parse_task
from rewardsmith.workers.sandbox import barriers

MOCKS = Path(__file__).parent / "mocks"
ALL, TRIGGER = np.arange(3), np.full((3, 2), 0.125)
READS = ["dof_pos", "states_to_goal", "rigid_body_states", "last_pos", "successes", "x"]


@pytest.fixture(scope="module")
def python38(real_python):
    return str(real_python("python38"))


@pytest.fixture(scope="module", params=["this python", pytest.param("python 3.8", marks=pytest.mark.opt_in)])
def python(request):
    """Python 3.8 has the real Hydra."""
    old = request.param == "python 3.8"
    folders = [MOCKS / "isaac_gym", *([] if old else [MOCKS / "hydra"])]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", os.pathsep.join(map(str, folders)), prepend=os.pathsep)
        yield str(request.getfixturevalue("python38") if old else sys.executable)


def puck(python, env="isaacgym:Puck", kwargs=(), fields=(), train=(), **settings):
    overrides = [f"task.env.{key}={json.dumps(value)}" for key, value in settings.items()]
    return {
        "goal": "Bring the puck to the goal.",
        "env": env,
        "env_kwargs": {"python": python, "overrides": overrides, **dict(kwargs)},
        "fields": {"x": {"from": "env.dof_pos[:, 0]", "unit": "m"}, **dict(fields)},
        "measure": {"score": "-np.linalg.norm(s.states_to_goal, axis=-1)", "score_by": "mean"},
        "train": dict(train),
    }


def opened(task):
    return closing(open_suite(parse_task(task, Path.cwd(), "The task"), 3))


def refusal(task):
    with pytest.raises(InputError) as caught, opened(task) as sim:
        sim.step(TRIGGER)
    return caught.value


@pytest.fixture(scope="module", params=["after", "before"])
def sim(request, python):
    with opened(puck(python, resets=request.param)) as sim:
        sim.select(READS)
        sim.resets = request.param
        yield sim


def test_fields_are_the_tasks_own_tensors_but_not_its_reward_or_bookkeeping(sim):
    fields = sim.fields
    assert set(fields) == {*READS, "dof_state", "dof_vel", "goal", "goal_rot"}
    assert fields["dof_pos"].labels == ("slide_x", "slide_y")
    assert (fields["dof_state"].shape, fields["dof_state"].labels) == ((2, 2), ("position", "velocity"))
    assert "0 rail, 1 disc, 2 flag" in fields["rigid_body_states"].about
    assert fields["goal_rot"].labels == ("x", "y", "z", "w") and fields["x"].unit == "m"
    assert (sim.dt, sim.observation_space.shape, sim.action_space.shape) == (0.1, (6,), (2,))


def test_a_step_shows_what_the_tasks_own_reward_saw(sim):
    start = sim.reset(ALL, [1, 2, 3]).values
    reading, reward, *_ = sim.step(np.array([[1.0, 0], [0, -1], [0, 0]]))
    values = reading.values
    np.testing.assert_allclose(values["dof_pos"] - start["dof_pos"], [[0.028, 0], [0, -0.028], [0, 0]], atol=1e-6)
    np.testing.assert_allclose(reward, -np.linalg.norm(values["states_to_goal"], axis=1), atol=1e-6)
    np.testing.assert_array_equal(values["last_pos"], start["dof_pos"])
    np.testing.assert_array_equal(values["x"], reading.obs["obs"][:, 0])


def test_an_env_ends_in_its_true_last_state_and_is_not_reset_unasked(sim):
    sim.reset(ALL, [1, 2, 3])
    steps = [sim.step(np.array([[1.0, 0], [0, 0], [0, 0]])) for _ in range(sim.time_limit)]
    x = np.array([step.reading.values["x"][0] for step in steps])
    assert (np.diff(x) > 0).all() and [step.terminated[0] for step in steps[:-1]] == (x[:-1] > 1).tolist()
    assert x[-2] > 1 and sim.time_limit == {"after": 30, "before": 29}[sim.resets]
    assert [step.truncated[1] for step in steps] == [False] * (sim.time_limit - 1) + [True]
    assert not any(step.terminated[1] for step in steps)


def test_resetting_some_envs_starts_them_afresh_and_leaves_the_rest_alone(sim):
    def played(restarts):
        sim.reset(ALL, [1, 2, 3])
        for _ in range(3):
            for _ in range(8):
                sim.step(np.ones((3, 2)))
            starts = [sim.reset(np.array(ids), None).values for ids in restarts]
        return starts, sim.step(np.zeros((3, 2))).reading.values

    (_, second, again), after = played([[0], [2], [2]])
    assert np.abs(after["dof_pos"][[0, 2]]).max() <= 0.2
    np.testing.assert_array_equal(after["dof_pos"][2], second["dof_pos"][0])
    np.testing.assert_array_equal(again["dof_pos"], second["dof_pos"])
    np.testing.assert_array_equal(after["dof_pos"][1], played([])[1]["dof_pos"][1])


def test_the_same_seeds_give_the_same_starts(sim):
    first, other, again = (sim.reset(ALL, seeds).obs["obs"] for seeds in ([1, 2, 3], [1, 2, 4], [1, 2, 3]))
    assert np.array_equal(first, again) and not np.array_equal(first, other)


@pytest.mark.parametrize(
    ("keys", "code", "words"),
    [
        ({"env": "isaacgym:Puk"}, "bad-task", ["no task `Puk`", "It has Puck"]),
        ({"resets": "at_once"}, "unsupported-env", ["Puck does not reset"]),
        ({"kwargs": {"sim_device": "cuda:7"}}, "no-device", ["no device `cuda:7`"]),
        ({"fields": {"all": {"from": "env.dof_limits"}}}, "bad-field", ["`all` has shape (2,)"]),
        ({"fault": "1 / 0"}, "env-error", ["could not step", "puck.py", "ZeroDivisionError"]),
        ({"fault": "import os; os.abort()"}, "env-error", ["killed by signal 6", "Loading the bindings"]),
    ],
)
def test_a_fault_beside_isaac_gym_is_reported_with_its_cause(python, keys, code, words):
    before = psutil.Process().children()
    error = refusal(puck(python, **keys))
    assert error.code == code and all(word in error.message for word in words), error.message
    assert psutil.Process().children() == before


@pytest.mark.parametrize(
    ("keys", "code", "words"),
    [
        ({}, "missing-package", "cannot load Isaac Gym"),
        ({"kwargs": {"python": "no/such/python"}}, "no-python", "`no/such/python`, which is no program"),
        ({"kwargs": {"python": 3.8}}, "no-python", "`3.8`, which is no program"),
        ({"kwargs": {"override": []}}, "bad-task", "Did you mean `overrides`?"),
        ({"kwargs": {"overrides": "a=1"}}, "bad-task", "not a list"),
        ({"kwargs": {"sim_device": "tpu"}}, "no-device", "not `tpu`"),
        ({"train": {"device": "cuda:7"}}, "no-device", "`cuda:7`"),
        ({"fields": {"y": {"from": "env.successes", "initial": 0}}}, "bad-field", "`y` has a function, `initial`"),
    ],
)
def test_a_wrong_set_up_is_refused(monkeypatch, keys, code, words):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    error = refusal(puck(sys.executable, **keys))
    assert error.code == code and words in error.message, error.message


def test_the_wire_carries_arrays_but_no_objects():
    near, far = (Connection(end.detach()) for end in socket.socketpair())
    arrays = {"flags": np.array([True, False]), "none": np.empty((0, 3)), "a\nb": np.arange(6.0).reshape(2, 3).T}
    with near, far:
        wire.send(near, {"text": "x\ny"}, arrays)
        head, received = wire.receive(far)
        assert head == {"text": "x\ny"} and list(received) == list(arrays)
        assert all(np.array_equal(received[name], array) for name, array in arrays.items())
        wire.send(near, {}, {"objects": np.array([print])})
        with pytest.raises(ValueError, match="OBJECT"):
            wire.receive(far)


@pytest.mark.skipif(not barriers()["writes"], reason="this system cannot limit writes")
def test_the_bridge_is_confined_like_its_worker_and_dies_with_the_command(python, tmp_path):
    outside = tmp_path / "outside"
    # In its first step it tries to write where it may not, notes its id where it may, and then never answers.
    fault = (
        "import os, subprocess, time; "
        f"subprocess.run(['touch', '{outside}']); "
        f"os.mkdir('{tmp_path}/open/' + str(os.getpid())); time.sleep(600)"
    )
    task = puck(python, fault=fault, trigger=0.0) | {"sandbox": {"writes": [str(tmp_path / "open")]}}
    (tmp_path / "open").mkdir()
    script = "import json, rewardsmith, sys; rewardsmith.run(json.loads(sys.argv[1]), model='builtin', out='run')"
    with subprocess.Popen([sys.executable, "-c", script, json.dumps(task)], cwd=tmp_path) as command:
        while command.poll() is None and not (noted := list((tmp_path / "open").iterdir())):
            time.sleep(0.1)
        bridge = psutil.Process(int(noted[0].name))
        command.send_signal(signal.SIGKILL)
    _, left = psutil.wait_procs([bridge], 20)
    assert all(process.status() == psutil.STATUS_ZOMBIE for process in left) and not outside.exists()


REWARD = '{"near": -np.linalg.norm(s.states_to_goal, axis=-1), "moved": s.x - prev.x, "age": mem.age}'
TRAIN = """
import json, sys
sys.path.append(sys.argv[1])
import isaacgym, isaacgymenvs
from policy import Policy
from wrapper import install

config = {"numEnvs": 5, "episodeLength": 31, "resets": "before", "fault": "", "trigger": 9}
envs = isaacgymenvs.make(0, "Puck", 5, "cpu", "cpu", headless=True, force_render=False,
                         cfg={"pipeline": "cpu", "task": {"env": config}})
envs = install(envs, sys.argv[2])
policy, steps = Policy(envs), []
for _ in range(int(sys.argv[3])):
    action = policy()
    obs, reward, done, extras = envs.step(action)
    seen = {"obs": obs["obs"], "reward": reward, "done": done, "late": extras["time_outs"], **extras["reward_terms"]}
    seen.update(action=action, native=extras["native_reward"])
    steps.append({name: value.tolist() for name, value in seen.items()})
print(json.dumps(steps))
"""


def played_by_export(python, export, count):
    done = subprocess.run([python, "-c", TRAIN, export, sys.executable, str(count)], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    steps = json.loads(done.stdout.splitlines()[-1])
    return {name: np.array([step.get(name, [0.0] * 5) for step in steps]) for name in max(steps, key=len)}


def test_a_search_runs_and_its_export_pays_in_the_tasks_own_script(python, tmp_path, replay):
    code = f'MEMORY = {{"age": 0.0}}\ndef reward(s, prev, mem):\n    mem.age -= 0.001\n    return {REWARD}'
    task = puck(python, resets="before", train={"steps": 1024, "envs": 8, "eval_episodes": 8})
    task |= {"horizon": 10, "critic": {"screen": "off"}, "search": {"cuts": []}}
    search = {"rounds": 1, "candidates": 1, "confirm_seeds": 1, "workers": 1}
    rewardsmith.run(task, out=tmp_path / "run", model=replay(f"```python\n{code}\n```"), **search)
    export = rewardsmith.export(tmp_path / "run", candidate="r1c1", out=tmp_path / "my export")
    seen = played_by_export(python, export, 23)
    # One step in which the task resets, then the 10 of our horizon.
    age = np.arange(23) % 11
    assert np.array_equal(seen["done"].T, [age == 10] * 5) and np.array_equal(seen["late"], seen["done"])
    moved = np.diff(seen["obs"][:, :, 0], axis=0, prepend=0)
    wanted = (seen["native"] + moved - 0.001 * age[:, None]) * (age > 0)[:, None]
    np.testing.assert_allclose(seen["reward"], wanted, atol=1e-5)
    np.testing.assert_allclose(seen["moved"][5], moved[5], atol=1e-5)
    np.testing.assert_allclose(
        seen["action"][5], NumpyPolicy.load(export / "policy.npz").act(seen["obs"][4]), atol=1e-6
    )


@pytest.mark.opt_in
def test_under_python_38_a_whole_search_learns_the_task(python38, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(MOCKS / "isaac_gym"), prepend=os.pathsep)
    task = puck(python38, resets="before", train={"steps": 80_000})
    search = {"rounds": 1, "candidates": 2, "confirm_seeds": 1, "workers": 1}
    rewardsmith.run(task, out=tmp_path / "run", model="builtin", **search)
    export = rewardsmith.export(tmp_path / "run", out=tmp_path / "export")
    distance = -played_by_export(python38, export, 30)["native"].mean(axis=1)
    assert distance[-1] < 0.4 * distance[0]
    refused = subprocess.run([python38, "-c", TRAIN, export, python38, "1"], capture_output=True, text=True)
    assert "Give `install` a Python 3.11 or newer" in refused.stderr


@pytest.mark.opt_in
def test_the_bridge_fits_isaac_gyms_stubs(python38, tmp_path):
    stubs = next(Path(python38).parent.parent.glob("lib/*/site-packages/isaacgym-stubs/gymapi.pyi"))
    (tmp_path / "isaacgym").mkdir()
    (tmp_path / "isaacgym/__init__.pyi").touch()
    # The stubs as published do not parse: two properties are named `lambda`.
    (tmp_path / "isaacgym/gymapi.pyi").write_text(stubs.read_text().replace("def lambda(", "def lambda_("))
    settings = ["[mypy]", "disallow_untyped_defs = True", "[mypy-isaacgym.*]", "ignore_errors = True"]
    (tmp_path / "mypy.ini").write_text("\n".join([*settings, "[mypy-isaacgymenvs]", "ignore_missing_imports = True"]))
    bridge = shutil.copytree(Path(isaacgym.__file__).with_name("bridge"), tmp_path / "bridge")

    def check():
        return subprocess.run([python38, "-m", "mypy", "bridge"], cwd=tmp_path, capture_output=True, text=True).stdout

    assert (said := check()).startswith("Success"), said
    (bridge / "vectask.py").write_text((bridge / "vectask.py").read_text().replace("get_frame_count", "get_frames"))
    assert '"Gym" has no attribute "get_frames"' in check()


def test_every_quaternion_is_labelled_with_w_last_as_it_comes(python):
    with opened(puck(python)) as sim:
        sim.select(["goal_rot"])
        turn = dict(zip(sim.fields["goal_rot"].labels, sim.reset(ALL, None).values["goal_rot"][0], strict=True))
        assert turn == {"x": 0, "y": 0, "z": 0, "w": 1}
        assert sim.fields["rigid_body_states"].labels[3:7] == ("qx", "qy", "qz", "qw")
        assert all("w last" in sim.fields[name].about for name in ("goal_rot", "rigid_body_states"))
