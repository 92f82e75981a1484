"""What `steps = "auto"` makes of rewards that first solve the puck and then teach it to loiter by the cup.

The training goes on past the rule's verdict, to show whether that was right.
"""

import os
import tempfile
from pathlib import Path
from unittest.mock import patch

from measuring import ONE_THREAD, QUICK, ROOT, describe, table

os.environ.update(ONE_THREAD)

from rewardsmith.data.description import Description
from rewardsmith.data.metrics import TrainingLog
from rewardsmith.reward.spec import RewardSpec
from rewardsmith.rl import jobs, runner
from rewardsmith.rl.config import resolve_config
from rewardsmith.rl.stopping import why_stop
from rewardsmith.rl.trial_slice import TrialState
from rewardsmith.workers.job import Context

SOURCE = (ROOT / "tests/cases/rewards/loiter_nearness.py").read_text()
WEIGHTS, STEPS = (0.015, 0.02, 0.025, 0.03), 20_000 if QUICK else 300_000


def row(env: Description, weight: float) -> list[object]:
    verdicts = []

    def go_on(log: TrainingLog, *rest: object) -> str | None:
        verdicts.extend([f"{stop} at {log.env_steps:,}"] if (stop := why_stop(log, *rest)) else [])
        return "max_steps" if log.env_steps >= STEPS else None

    trial = TrialState(RewardSpec(SOURCE.replace('"near": ', f'"near": {weight} * ')), 0, TrainingLog())
    with patch.object(runner, "why_stop", go_on), tempfile.TemporaryDirectory() as out:
        done = jobs.train.function(Context({}, Path(out)), env, resolve_config(env), [trial], 1.0, True, False)
    log = done.trials[0].record
    best = max(log.checks, key=lambda check: check.result.success)
    return [weight, f"{best.result.success:.2f} at {best.step:,}", [*verdicts, "none"][0], f"{log.holdout.success:.2f}"]


if __name__ == "__main__":
    puck = describe(ROOT / "tests/cases/task.toml", {"steps": "auto"})
    table(["Pay for nearness", "Best check", "Verdict", f"Success at {STEPS:,}"], [row(puck, w) for w in WEIGHTS])
