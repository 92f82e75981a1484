"""One batch of many members on MuJoCo Warp, beside one member and beside our CPU path: `gpu.py [DEVICE]`.

On Warp's CPU device it runs at a small size, only to show that it runs.
"""

import sys
import tempfile
import time
from pathlib import Path
from unittest.mock import patch

import torch
from measuring import ROOT, command, describe, table

from rewardsmith.envs import device
from rewardsmith.llm.extract import extract_code
from rewardsmith.reward.spec import RewardSpec
from rewardsmith.rl.config import resolve_config
from rewardsmith.rl.ppo import PPO
from rewardsmith.rl.reward_manager import RewardManager
from rewardsmith.rl.runner import open_vec_env

DEVICE = next((word for word in sys.argv[1:] if not word.startswith("-")), "cpu")
TASK, MEMBERS = "cheetah-run", 16
SIZE = {"steps": 1024, "horizon": 60, "train.eval_episodes": 2} if DEVICE == "cpu" else {}
WARP = {"sim": "warp", "device": DEVICE}
SOURCE = extract_code((ROOT / "benchmarks/replies/cheetah-run/r1c1-a0.reply.md").read_text())


def train(folder: Path, members: int, settings: dict[str, object]) -> tuple[float, float]:
    """Wall seconds and success. A seed is a member with its own copy of the reward, as a candidate is."""
    settings = {**SIZE, **settings, "critic.explore_steps": 0}
    flags = [part for key, value in settings.items() for part in ("--set", f"{key}={value}")]
    done = command("train", TASK, folder / "reward.py", "--seeds", members, *flags, cache=folder / "cache")
    return done.wall, done.output["success"]


def copy_share() -> float:
    """The share of training that goes on bringing fields to the host, once the physics has been waited for."""
    env, seeds = describe(TASK, {**SIZE, **WARP}), list(range(MEMBERS))
    config = resolve_config(env)
    rewards = [RewardManager(RewardSpec(SOURCE), env.names, config) for _ in seeds]
    to_numpy, copies = device._to_numpy, []

    def timed(*arguments: object) -> object:
        if DEVICE.startswith("cuda"):
            torch.cuda.synchronize(DEVICE)
        began = time.perf_counter()
        arrays = to_numpy(*arguments)
        copies.append(time.perf_counter() - began)
        return arrays

    with open_vec_env(env.task, rewards, seeds) as vec_env:
        learner = PPO(vec_env, config, env.task.train, seeds)
        learner.learn(1)
        with patch.object(device, "_to_numpy", timed):
            began = time.perf_counter()
            learner.learn(min(config.iterations, 10))
            return sum(copies) / (time.perf_counter() - began)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        (folder / "reward.py").write_text(SOURCE)
        compiling, _ = train(folder, 1, {**WARP, "steps": 1024})
        ways = {
            f"1 on Warp ({DEVICE})": train(folder, 1, WARP),
            f"{MEMBERS} on Warp ({DEVICE})": train(folder, MEMBERS, WARP),
            f"{MEMBERS} on the CPU path": train(folder, MEMBERS, {}),
        }
    table(
        ["Members", "Wall s", "Success"], [[name, f"{wall:.1f}", f"{rate:.2f}"] for name, (wall, rate) in ways.items()]
    )
    one, many, usual = (wall for wall, _ in ways.values())
    print(f"{MEMBERS} take {many / one:.1f} times as long as one. The CPU path takes {usual / many:.2f} times as long.")
    print(f"Copying to the host takes {copy_share():.1%}. A first, tiny training took {compiling:.0f} s.")
