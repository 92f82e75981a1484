"""Where the CPU time of training goes on the batch adapter, with a model-written reward."""

import os
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

from measuring import ONE_THREAD, QUICK, ROOT, spread, table

os.environ.update(ONE_THREAD)

import mujoco.batch

from rewardsmith.api.inputs import resolve
from rewardsmith.envs.make import make_task_env, settle
from rewardsmith.envs.mujoco_batch import BatchSim
from rewardsmith.envs.task_env import TaskEnv
from rewardsmith.llm.extract import extract_code
from rewardsmith.trainer import jobs
from rewardsmith.trainer.curves import Curves
from rewardsmith.trainer.paying import Payer
from rewardsmith.trainer.plan import make_plan
from rewardsmith.trainer.ppo import BatchedPPO
from rewardsmith.trainer.sb3 import Sb3Trainer
from rewardsmith.workers.job import Context

REPLIES = {"cheetah-run": "benchmarks/replies/cheetah-run/r1c1-a0.reply.md"}
REPLIES["hopper-backflip"] = "benchmarks/replies/hopper-backflip/r1c2-a0.reply.md"
PARTS = {
    "physics": [(mujoco.batch.Batch, "step")],
    "adapter": [(BatchSim, "step"), (BatchSim, "reset")],
    "measures": [(TaskEnv, "step"), (TaskEnv, "restart"), (TaskEnv, "outcome")],
    "reward": [(Payer, "pay"), (Payer, "restart")],
    "recording": [(Curves, "add_step"), (Curves, "add_episode")],
    "update": [(BatchedPPO, "train")],
    "acting": [(Sb3Trainer, "advance")],
}
spent: Counter[str] = Counter()
running: list[str] = []


def charged(part: str, function: Callable[..., Any]) -> Callable[..., Any]:
    """Charges a call to `part`, less the calls inside it that are charged to others. Evaluation is left out."""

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
    with resolve(name, {}) as resolved, tempfile.TemporaryDirectory() as out:
        task = settle(resolved.task)
        task_env = make_task_env(task, 2)
        task_env.reset([0, 1])
        args = {
            "task": task.to_dict(),
            "fields": [field.name for field in task_env.fields],
            "plan": asdict(make_plan(task, discrete=False)),
        }
        args["members"] = [{"reward": extract_code((ROOT / REPLIES[name]).read_text()), "seed": seed, "record": None}]
        args |= {"until": (8000 if QUICK else 60_000) / task.train.steps, "holdout": False, "peak": False}
        return jobs.advance(args, Context({}, Path(out)))["env_steps"]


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
