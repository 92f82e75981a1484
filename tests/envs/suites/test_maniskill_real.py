"""The real ManiSkill on the CPU, with tasks whose assets ship in its package."""

import tomllib
from pathlib import Path

import numpy as np
import pytest

import rewardsmith

pytestmark = pytest.mark.opt_in
ROOT = Path(rewardsmith.__file__).parent.parent

COMPARE = """
import json, sys
import gymnasium as gym, numpy as np, torch
from rewardsmith.task.settings import Task
from rewardsmith.envs.suites import open_suite

sim = open_suite(Task("Any.", f"maniskill:{sys.argv[1]}"), 2)
sim.select(sim.fields)
own = gym.make(sys.argv[1], obs_mode="state", sim_backend="cpu", render_backend="none")
actions = np.random.default_rng(0).uniform(-1, 1, (8, 2, *sim.action_space.shape)).astype(np.float32)
sim.reset(np.arange(2), [3, 4])
own.reset(seed=int(sim.inner._sims[1].env._episode_seed[0]))
ours, theirs = [], []
for action in actions:
    reading, reward, *_ = sim.step(action)
    ours.append([*reading.obs["obs"][1], reward[1], *reading.values["robot_link_pos"][1, -1]])
    obs, reward, *_ = own.step(torch.tensor(action[1]))
    theirs.append([*obs[0].tolist(), float(reward), *own.unwrapped.agent.robot.links[-1].pose.p[0].tolist()])
last = {name: value[1].tolist() for name, value in reading.values.items()}
print(json.dumps({"ours": ours, "theirs": theirs, "last": last, "limit": sim.time_limit}))
"""

PLUG_IN = """
import json, sys
sys.path.append(sys.argv[1])
import gymnasium as gym
from mani_skill.vector.wrappers.gymnasium import ManiSkillVectorEnv
from policy import Policy
from wrapper import TASK, install
from _runtime.envs.suites.maniskill import do_without_vulkan

do_without_vulkan()
env = gym.make("PushCube-v1", render_backend="none", max_episode_steps=TASK.horizon, **TASK.env_kwargs)
env = ManiSkillVectorEnv(install(env), record_metrics=True)
policy, episodes, paid = Policy(env), [], 0.0
env.reset(seed=0)
while len(episodes) < 8:
    _, reward, _, _, info = env.step(policy())
    paid += sum(float(term) for term in info.get("final_info", info)["reward_terms"].values())
    if last := info.get("final_info"):
        episodes.append({**last["outcomes"][0], "paid": paid, "theirs": float(last["episode"]["return"])})
        paid = 0.0
print(json.dumps(episodes))
"""


@pytest.fixture(scope="module")
def python(real_python):
    return real_python("maniskill")


@pytest.mark.parametrize(
    ("id", "limit", "alike"),
    [
        ("PickCube-v1", 50, {"obs_obj_pose": ["cube_pos", "cube_quat"], "obs_tcp_pose": ["tcp_pos", "tcp_quat"]}),
        ("PegInsertionSide-v1", 100, {"obs_peg_pose": ["peg_pos", "peg_quat"]}),
        ("MS-CartpoleSwingUp-v1", 1000, {}),
    ],
)
def test_the_adapter_plays_just_as_the_env_itself(python, printed, id, limit, alike):
    seen = printed(python, COMPARE, id)
    np.testing.assert_allclose(seen["ours"], seen["theirs"], atol=1e-6)
    assert seen["limit"] == limit and np.ptp(seen["ours"], axis=0).max() > 0.1
    for whole, parts in alike.items():
        assert seen["last"][whole] == [value for part in parts for value in seen["last"][part]]


def test_a_search_teaches_the_arm_to_reach_and_its_export_plugs_into_the_vector_env(python, printed, tmp_path):
    task = tomllib.loads((ROOT / "examples/suites/maniskill-push-cube.toml").read_text())
    gap = "np.linalg.norm(s.tcp_pos - s.cube_pos, axis=-1)"
    task |= {
        "goal": "Bring the hand to the cube.",
        "horizon": 15,
        "measure": {"success": f"{gap} < 0.05", "score": f"-{gap}", "score_by": "mean"},
        "train": {"steps": 6000, "envs": 4, "eval_episodes": 8},
        "sandbox": {"python": str(python)},
    }
    search = {"rounds": 1, "candidates": 2, "confirm_seeds": 1, "workers": 1}
    rewardsmith.run(task, out=tmp_path / "run", model="builtin", **search)
    episodes = printed(python, PLUG_IN, rewardsmith.export(tmp_path / "run", out=tmp_path / "export"))
    assert all(e["length"] == 15 and e["theirs"] == pytest.approx(e["paid"], abs=1e-4) for e in episodes)
    assert sum(episode["success"] for episode in episodes) >= 6
