"""The real mjlab, and the real Isaac Lab on Newton, on the CPU."""

import json
from pathlib import Path

import numpy as np
import pytest

import rewardsmith

pytestmark = pytest.mark.opt_in
EXAMPLES = Path(rewardsmith.__file__).parent.parent / "examples/suites"

# The adapter pushes one env until its episode ends. Then that env alone is restarted.
PLAY = """
import json, sys
import numpy as np
from rewardsmith.task.settings import FieldSpec, Task
from rewardsmith.envs.suites import open_suite

env, folder, own, kwargs = sys.argv[1], sys.argv[2], json.loads(sys.argv[3]), json.loads(sys.argv[4])
fields = {name: FieldSpec(source=source) for name, source in own.items()}
sim = open_suite(Task("Any.", env, folder=folder, fields=fields, env_kwargs=kwargs), 2)
sim.select(sim.fields)
first = sim.reset(np.arange(2), [3, 4])
actions = np.zeros((2, *sim.action_space.shape), np.float32)
actions[0], steps = 1.0, []

def plain(reading):
    return {"obs": reading.obs["obs"].tolist(), **{name: rows.tolist() for name, rows in reading.values.items()}}

while not steps or not steps[-1]["done"][0]:
    reading, reward, terminated, truncated = sim.step(actions)
    steps.append({**plain(reading), "reward": reward.tolist(), "done": (terminated | truncated).tolist()})
restarted = plain(sim.reset(np.arange(1), None))
print(json.dumps({"steps": steps, "restarted": restarted, "next": plain(sim.step(0 * actions).reading), "dt": sim.dt}))
"""

PLUG_IN = """
import json, sys
sys.path.append(sys.argv[1])
from policy import Policy
from wrapper import make_env

env = make_env(8)
policy, outcomes = Policy(env), []
env.reset(seed=0)
while len(outcomes) < 8:
    _, reward, _, _, extras = env.step(policy())
    assert (reward - sum(extras["reward_terms"].values())).abs().max() < 1e-4
    outcomes += extras["outcomes"].values()
print(json.dumps(outcomes))
"""


@pytest.fixture
def play(real_python, printed):
    def played(env, fields=(), **kwargs):
        python = real_python(env.partition(":")[0])
        seen = printed(python, PLAY, env, EXAMPLES, json.dumps(dict(fields)), json.dumps(kwargs))
        seen["steps"] = {name: np.array([step[name] for step in seen["steps"]]) for name in seen["steps"][0]}
        return seen

    return played


def test_a_direct_task_shows_what_its_own_reward_saw_up_to_its_true_last_state(play):
    seen = play("isaaclab:shapes.py:Shapes-Park-Direct", {"goal": "env.goal"})
    steps, cart = seen["steps"], seen["steps"]["robot_joint_pos"][..., 0]
    np.testing.assert_allclose(steps["reward"], -np.abs(cart - steps["goal"]), atol=1e-5)
    np.testing.assert_allclose(steps["obs"][..., 0], cart, atol=1e-5)
    np.testing.assert_allclose(steps["robot_body_pos"][..., 1, 0], cart, atol=0.1)
    np.testing.assert_allclose(steps["robot_body_quat"][0, :, 0], [[1, 0, 0, 0]] * 2, atol=1e-5)
    assert cart[-1, 0] > 3 > cart[-2, 0] and not steps["done"][:, 1].any()
    assert seen["restarted"]["robot_joint_pos"] == [[0, 0]]
    assert (np.array(seen["next"]["goal"]) == steps["goal"][-1]).tolist() == [False, True]


def test_a_manager_based_task_keeps_the_history_of_an_env_whose_neighbour_restarts(play):
    seen = play("isaaclab:shapes.py:Shapes-Balance")
    steps, after = seen["steps"], seen["next"]
    assert abs(steps["robot_joint_pos"][-1, 0, 1]) > 0.6 > abs(seen["restarted"]["robot_joint_pos"][0][1])
    two_frames = [*steps["robot_joint_pos"][-1, 1], *after["robot_joint_pos"][1]]
    np.testing.assert_allclose(after["obs"][1][:4], two_frames, atol=1e-5)
    np.testing.assert_allclose(steps["reward"][:-1], seen["dt"], atol=1e-6)


def test_mjlab_ends_an_episode_in_its_true_last_state(play):
    seen = play("mjlab:Mjlab-Cartpole-Balance", episode_length_s=1.0)
    steps, joints = seen["steps"], seen["steps"]["cartpole_joint_pos"]
    np.testing.assert_allclose(steps["obs"][..., 0], joints[..., 0], atol=1e-5)
    np.testing.assert_allclose(steps["obs"][..., 2], np.sin(joints[..., 1]), atol=1e-5)
    assert len(joints) == 20 and joints[-1, 0, 0] > 1 and abs(seen["restarted"]["cartpole_joint_pos"][0][0]) <= 0.1


def test_a_legged_robot_in_mjlab_has_its_posture_contacts_and_command(play):
    steps = play("mjlab:Mjlab-Velocity-Flat-Unitree-Go1", episode_length_s=0.4)["steps"]
    np.testing.assert_allclose(steps["robot_gravity"][0, :, 2], -1, atol=0.05)
    assert 0.15 < steps["robot_pos"][-1, 1, 2] < 0.4 and steps["feet_ground_contact_found"][-1, 1].all()
    assert steps["twist_command"].shape[1:] == (2, 3)


@pytest.mark.parametrize(
    ("example", "steps", "least"), [("mjlab-swing-up", 100_000, 0), ("isaaclab-park", 30_000, -0.35)]
)
def test_a_search_learns_and_its_export_pays_in_the_simulators_own_env(
    real_python, printed, tmp_path, example, steps, least
):
    python = real_python(example.partition("-")[0])
    settings = {"steps": steps, "rounds": 1, "candidates": 2, "confirm_seeds": 1, "sandbox.python": str(python)}
    run = rewardsmith.run(EXAMPLES / f"{example}.toml", out=tmp_path / "run", model="builtin", **settings)
    outcomes = printed(python, PLUG_IN, rewardsmith.export(tmp_path / "run", out=tmp_path / "export"), path="")
    played = np.mean([outcome["score"] for outcome in outcomes])
    print(f"random {run.baselines['random'].score}, confirmed {run.best.confirmed.score}, exported {played}")
    assert run.baselines["random"].score < least < min(run.best.confirmed.score, played)
