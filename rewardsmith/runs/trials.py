"""What a trial has stored: reading its log, and clearing it."""

import shutil
from pathlib import Path

from ..data.metrics import TrainingLog
from ..files import read_json
from ..serialize import from_json
from .layout import ANALYSIS, RESULT, TRIAL_SETTINGS, stages


def read_log(stage: Path) -> TrainingLog:
    """The training up to the end of `stage`. It is empty if the stage has lost its result, or ended in a fault."""
    if not (stage / RESULT).is_file():
        return TrainingLog()
    return read_json(stage / RESULT, parse=lambda result: from_json(TrainingLog, result.get("record") or {}))


def clear_trial(trial: Path) -> None:
    """The latest work goes first, and its result before its files, so that a kill leaves nothing that looks done."""
    for job in (*trial.glob(ANALYSIS), *reversed(stages(trial, done=False))):
        (job / RESULT).unlink(missing_ok=True)
        shutil.rmtree(job)
    (trial / TRIAL_SETTINGS).unlink(missing_ok=True)
