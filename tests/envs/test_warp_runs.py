"""`--sim warp` from the outside, in confined workers. REWARDSMITH_TEST_DEVICE names the device."""

import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import rewardsmith
from rewardsmith.api.inputs import resolve
from rewardsmith.envs import bundled_tasks
from rewardsmith.envs.make import complete_task, make_task_env
from rewardsmith.envs.play import play
from rewardsmith.files import kernel_folder
from rewardsmith.reward.spec import RewardSpec
from rewardsmith.rl.hyperparameters import TrainConfig
from rewardsmith.rl.reward_manager import RewardManager
from rewardsmith.rl.runner import open_vec_env
from rewardsmith.rl.vec_env import to_numpy

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("mujoco_warp"), reason="needs: pip install mujoco-warp")

DEVICE = os.environ.get("REWARDSMITH_TEST_DEVICE", "cpu")
NAMES = ["height", "distance", "step", "airborne"]
TASK = """
goal = "Hop forward."
env = "Hopper-v5"
horizon = 40
measure = { score = "s.rootx_qpos", score_by = "last" }
train = { steps = 4096, eval_episodes = 4 }
critic = { explore_steps = 500 }
"""
WITHOUT_WARP = """
import sys
sys.modules.update(dict.fromkeys(["rewardsmith", "warp", "mujoco_warp", "torch"]))
from policy import Policy
from wrapper import make_env

env = make_env()
policy, (obs, _), ended = Policy(env), env.reset(seed=0), []
while not any(ended):
    obs, _, *ended, info = env.step(policy(obs))
print(info["outcome"]["length"])
"""


@pytest.fixture
def hop(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("hop.toml").write_text(TASK)
    return "hop.toml"


def test_a_confined_worker_runs_it_in_silence_and_leaves_its_kernels(cli, hop):
    done = cli("check", hop, "--sim", "warp", "--set", f"train.device={DEVICE}", "--json")
    assert done.json["ok"] and done.json["sim"] == "warp" and done.json["warnings"] == []
    assert "Warp" not in done.stderr
    assert list(kernel_folder().glob("*/wp_mujoco_warp*"))


def test_many_envs_start_step_and_are_paid_on_the_device_as_on_the_host(monkeypatch):
    monkeypatch.setenv("WARP_CACHE_PATH", str(kernel_folder()))
    with resolve("hopper-forward", {"sim": "warp", "device": DEVICE, "train.envs": 256, "horizon": 16}) as resolved:
        task = complete_task(resolved.task)
    config = TrainConfig(256, 24, 1, 0, 0, 0.0, 0.0, 0.0, 0.0, 0.0, [], many_envs=True)
    read = ["prev.height", "s.distance - prev.distance", "s.step", "s.airborne"]
    rewards = [RewardManager(RewardSpec(f"def reward(s, prev):\n    return {each}"), NAMES, config) for each in read]
    with open_vec_env(task, rewards, [0] * len(read)) as vec_env:
        still = vec_env.asarray(np.zeros((len(read), 256, 3), np.float32))
        done = np.stack([to_numpy(vec_env.step_unpaid(still).done) for _ in range(24)], axis=1)
        height, moved, step, airborne = to_numpy(vec_env.pay())
    assert vec_env.on_device == [True] * 4 and step.max() == 16 and done.any(axis=1).all()
    # Each episode starts as the env's own does: within 0.005 of a height of 1.25, at rest, and just above the floor.
    starts = height[np.vstack([np.ones((1, 256), bool), done[0, :-1]])]
    assert abs(starts - 1.25).max() <= 0.00501 and 0.002 < starts.std() < 0.004 and abs(moved).max() < 0.005
    assert airborne[0].all() and not airborne.all()


@pytest.mark.opt_in
def test_a_second_command_compiles_nothing(hop):
    def kernels():
        rewardsmith.check(hop, sim="warp", device=DEVICE)
        return {path: path.stat().st_mtime_ns for path in kernel_folder().rglob("*")}

    first = kernels()
    assert first and kernels() == first


@pytest.mark.opt_in
@pytest.mark.parametrize("trainer", ["sb3", "population"])
def test_a_search_ends_in_an_export_that_needs_no_warp(hop, trainer):
    small = {"rounds": 1, "candidates": 2, "confirm_seeds": 1, "workers": 1}
    summary = rewardsmith.run(hop, sim="warp", device=DEVICE, trainer=trainer, model="builtin", **small)
    assert (summary.status, summary.sim) == ("finished", "warp")
    out = rewardsmith.export(summary.run, out="export")
    done = subprocess.run([sys.executable, "-c", WITHOUT_WARP], cwd=out, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert 0 < int(done.stdout) <= 40


@pytest.mark.opt_in
@pytest.mark.parametrize("name", [name for name in bundled_tasks() if name.startswith(("hopper", "cheetah", "ant"))])
def test_a_bundled_task_plays_out_as_on_mujoco(name, monkeypatch):
    def idle_episodes(sim):
        with resolve(name, {"sim": sim, "device": DEVICE}) as resolved:
            task_env = make_task_env(complete_task(resolved.task), 2)
        return play(task_env, [0, 1, 2], lambda *_: np.tile(task_env.actions.idle, (2, 1)), "idle")

    monkeypatch.setenv("WARP_CACHE_PATH", str(kernel_folder()))
    agreement = []
    for ours, theirs in zip(idle_episodes("warp"), idle_episodes("batch"), strict=True):
        assert (ours.outcome.ending, len(ours)) == (theirs.outcome.ending, len(theirs))
        assert ours.outcome.score == pytest.approx(theirs.outcome.score, abs=0.01)
        assert ours.rows.keys() == theirs.rows.keys()
        agreement.append(min(np.isclose(ours.rows[name], rows, atol=0.01).mean() for name, rows in theirs.rows.items()))
    # In the odd episode a resting foot flickers at the contact margin, and from there the two drift a little.
    assert np.median(agreement) > 0.98
