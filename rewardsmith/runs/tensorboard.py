"""Training curves for TensorBoard, copied from the stages' stored records."""

import importlib.util
import io
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from ..data.metrics import Result, TrainingLog
from ..errors import InputError
from ..files import short_hash, write_bytes
from .folder import RunFolder
from .layout import RESULT, read_log, stages

_MEASURES = ("success", "success_at_end", "score", "native_return", "length")
_EVENTS = "events.out.tfevents."

# A step, a tag and a value.
Scalar = tuple[int, str, float | None]


def write_curves(run: RunFolder) -> None:
    """Write what is new to `RUN/tensorboard`, if TensorBoard is installed. The run does not depend on it."""
    if importlib.util.find_spec("tensorboard") is None:
        return
    paths = run.paths
    trials = {record.parent: Path(record.parent.name) for record in paths.candidate_records()}
    trials |= {trial: Path(trial.parent.name, trial.name) for trial in paths.seed_trials("candidates")}
    trials |= {trial: Path(trial.parent.name, f"confirm-{trial.name}") for trial in paths.seed_trials("confirm")}
    for trial, name in trials.items():
        # An old TensorBoard under a new protobuf fails to import, with any of several errors.
        with suppress(OSError, InputError, ImportError, TypeError):
            _write_trial(trial, paths.tensorboard / name)


def _write_trial(trial: Path, folder: Path) -> None:
    """One file for each stage, never rewritten, so that a TensorBoard that is running follows along."""
    digests = {stage: short_hash((stage / RESULT).read_bytes(), 10) for stage in stages(trial)}
    files = {stage: folder / f"{_EVENTS}{at:04}.{digest}" for at, (stage, digest) in enumerate(digests.items(), 1)}
    # A slot that was given new code has been trained again.
    for stale in set(folder.glob(f"{_EVENTS}*")) - set(files.values()):
        stale.unlink()
    if all(file.exists() for file in files.values()):
        return
    written = 0
    for stage, file in files.items():
        log = read_log(stage)
        if not file.exists():
            _write_events([scalar for scalar in _scalars(log) if scalar[0] > written], file)
        written = log.env_steps


def _scalars(log: TrainingLog) -> Iterator[Scalar]:
    for point in log.curve:
        yield from ((point.step, f"terms/{_harmless(name)}", stats.mean) for name, stats in point.terms.items())
        yield point.step, "training/own_return", point.own_return
        yield from _measures(point.step, "training", point.result)
    for evaluation in log.evaluations:
        yield from _measures(evaluation.step, "evaluation", evaluation.result)


def _measures(step: int, group: str, result: Result | None) -> list[Scalar]:
    values = {name: getattr(result, name) for name in _MEASURES} | result.rules if result else {}
    return [(step, f"{group}/{name}", value) for name, value in values.items()]


def _harmless(name: str) -> str:
    """A model's name for a term, without markup or slashes, and still unlike any other."""
    plain = re.sub(r"[^\w.-]+", "_", name)
    return name if plain == name else f"{plain}-{short_hash(ascii(name), 4)}"


def _write_events(scalars: list[Scalar], file: Path) -> None:
    """In memory first. TensorBoard's `Writer` has a thread of its own, which prints a traceback if the disk is full."""
    from tensorboard.compat.proto.event_pb2 import Event
    from tensorboard.plugins.scalar.summary_v2 import scalar_pb
    from tensorboard.summary.writer.record_writer import RecordWriter

    records, now = RecordWriter(content := io.BytesIO()), time.time()
    records.write(Event(wall_time=now, file_version="brain.Event:2").SerializeToString())
    for step, tag, value in sorted(scalars, key=lambda scalar: scalar[0]):
        if value is not None:
            records.write(Event(wall_time=now, step=step, summary=scalar_pb(tag, value)).SerializeToString())
    write_bytes(file, content.getvalue())
