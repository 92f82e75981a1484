"""Whether a shared replay picks the same winner in fewer steps: `shared_replay.py [CASE ...] [--quick]`.

Four of a model's rewards are the first round, and four others the second. The winner is the best of the second when
each trains alone with SAC for the whole budget. Two races get a third of those steps: one alone, and one that begins
from the first round's episodes, which also had a third. All results are on held-out episodes.
"""

import os
import re
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

# NumPy reads these as it loads.
os.environ.update(dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1"))

from measuring import QUICK, ROOT, describe, table

from rewardsmith.data.description import Description
from rewardsmith.data.metrics import Result, TrainingLog
from rewardsmith.reward.spec import RewardSpec
from rewardsmith.rl.config import resolve_config
from rewardsmith.rl.jobs import train
from rewardsmith.rl.shared_replay import merge_replays
from rewardsmith.rl.trial_slice import TrialState
from rewardsmith.runs.layout import EPISODES, REPLAY
from rewardsmith.stats.ranking import rank
from rewardsmith.workers.job import Context

# The task, the folder whose first eight replies are used, the whole budget, and the seeds.
CASES = {
    "puck": (ROOT / "tests/cases/task.toml", "benchmarks/replies/puck", 18_000, range(3)),
    "sweep-into": ("metaworld-sweep-into", "examples/metaworld-sweep-into/replies", 180_000, range(1)),
}


def race(env: Description, steps: int, rewards: list[str], seed: int, out: Path, **inputs: Path) -> dict[int, Result]:
    env = replace(env, task=env.task.updated("train", steps=512 if QUICK else steps))
    results = {}
    for number, source in enumerate(rewards, 1):
        (folder := out / str(number)).mkdir(parents=True)
        trial = TrialState(RewardSpec(source), seed, TrainingLog(), records=out.name == "first")
        (done,) = train.function(Context(inputs, folder), env, resolve_config(env), [trial], 1.0, True, False).trials
        results[number] = done.record.holdout
    return results


if __name__ == "__main__":
    rows = []
    for case in [name for name in sys.argv[1:] if name != "--quick"] or (["puck"] if QUICK else CASES):
        task, replies, steps, seeds = CASES[case]
        env = describe(task, {"shared_replay": True})
        texts = [path.read_text() for path in sorted((ROOT / replies).iterdir())[:8]]
        rewards = [re.findall(r"```python\n(.*?)```", text, re.DOTALL)[-1] for text in texts]
        for seed in seeds[: 1 if QUICK else None]:
            with tempfile.TemporaryDirectory() as folder:
                out = Path(folder)
                race(env, steps // 3, rewards[:4], seed, out / "first")
                merge_replays.function(Context({str(path): path for path in sorted(out.rglob(REPLAY))}, out))
                races = [
                    race(env, steps, rewards[4:], seed, out / "whole"),
                    race(env, steps // 3, rewards[4:], seed, out / "alone"),
                    race(env, steps // 3, rewards[4:], seed, out / "shared", replay=out / EPISODES),
                ]
            said = [f"{rank(each)[0]} ({', '.join(f'{r.success:.2f}' for r in each.values())})" for each in races]
            rows.append([case, seed, *said])
            print(*rows[-1], sep=" | ", flush=True)
    table(["Task", "Seed", "Winner (successes), whole budget", "A third, alone", "A third, shared"], rows)
