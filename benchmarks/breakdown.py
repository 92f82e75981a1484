"""Where the CPU time of training goes on the batch adapter, with a model-written reward."""

import os
import time
from collections import Counter
from collections.abc import Callable
from typing import Any

from measuring import ONE_THREAD, QUICK, ROOT, describe, spread, table

os.environ.update(ONE_THREAD)

import mujoco.batch

from rewardsmith.envs.mujoco_batch import LocomotionSim
from rewardsmith.envs.task_env import TaskEnv
from rewardsmith.llm.extract import extract_code
from rewardsmith.reward.spec import RewardSpec
from rewardsmith.rl.config import resolve_config
from rewardsmith.rl.ppo import PPO
from rewardsmith.rl.reward_manager import RewardManager
from rewardsmith.rl.runner import open_vec_env

REPLIES = {"cheetah-run": "benchmarks/replies/cheetah-run/r1c1-a0.reply.md"}
REPLIES["hopper-backflip"] = "benchmarks/replies/hopper-backflip/r1c2-a0.reply.md"
PARTS = {
    "physics": [(mujoco.batch.Batch, "step")],
    "adapter": [(LocomotionSim, "step"), (LocomotionSim, "reset")],
    "measures": [(TaskEnv, "step"), (TaskEnv, "restart"), (TaskEnv, "outcome")],
    "reward": [(RewardManager, "terms"), (RewardManager, "reset")],
    "recording": [(RewardManager, "pay")],
    "update": [(PPO, "update")],
    "acting": [(PPO, "learn")],
}
spent: Counter[str] = Counter()
running: list[str] = []


def charged(part: str, function: Callable[..., Any]) -> Callable[..., Any]:
    """Charges a call to `part`, less the calls inside it that are charged to others. Setting up is left out."""

    def timed(*args: Any, **kwargs: Any) -> Any:
        if not running and part != "acting":
            return function(*args, **kwargs)
        running.append(part)
        began = time.perf_counter()
        result = function(*args, **kwargs)
        seconds = time.perf_counter() - began
        spent[running.pop()] += seconds
        if running:
            spent[running[-1]] -= seconds
        return result

    return timed


def train(name: str, seed: int) -> int:
    env = describe(name, {})
    config = resolve_config(env)
    reward = RewardManager(RewardSpec(extract_code((ROOT / REPLIES[name]).read_text())), env.names, config)
    with open_vec_env(env.task, [reward], [seed]) as vec_env:
        PPO(vec_env, config, env.task.train, [seed]).learn((8000 if QUICK else 60_000) // config.size)
    return reward.steps


if __name__ == "__main__":
    for part, methods in PARTS.items():
        for owner, method in methods:
            setattr(owner, method, charged(part, getattr(owner, method)))
    rows = []
    for name in REPLIES:
        shares, rates = [], []
        for seed in range(3):
            spent.clear()
            rates.append(train(name, seed) / spent.total())
            shares.append({part: 100 * spent[part] / spent.total() for part in PARTS})
        ours = [share["measures"] + share["reward"] + share["recording"] for share in shares]
        rows.append(
            [name, spread(rates, 0), *(f"{sum(s[part] for s in shares) / 3:.1f}" for part in PARTS), spread(ours)]
        )
    table(["Task", "Steps a second", *(f"{part} %" for part in PARTS), "reward, measures and recording %"], rows)
