"""Training curves for TensorBoard, copied from the stages' stored records."""

import hashlib
import importlib.util
import io
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from ..data.metrics import Result, TrainingLog
from ..errors import InputError
from ..files import read_json
from ..serialize import from_json
from .folder import RunFolder

FOLDER = "tensorboard"
_STAGES = ("candidates/*/stage-*", "candidates/*/*/stage-*", "confirm/*/*/stage-*")
_MEASURES = ("success", "success_at_end", "score", "native_return", "length")
_EVENTS = "events.out.tfevents."

# A step, a tag and a value.
Scalar = tuple[int, str, float | None]


def write_curves(run: RunFolder) -> None:
    """Write what is new to `RUN/tensorboard`, if TensorBoard is installed. The run does not depend on it."""
    if importlib.util.find_spec("tensorboard") is None:
        return
    results = [path for stage in _STAGES for path in run.path.glob(f"{stage}/result.json")]
    for training in sorted({result.parent.parent for result in results}):
        # An old TensorBoard under a new protobuf fails to import, with any of several errors.
        with suppress(OSError, InputError, ImportError, TypeError):
            _write_training(training, run.path / FOLDER / _name(training.relative_to(run.path)))


def _name(training: Path) -> Path:
    """`ID`, or `ID/seed-0`, or `ID/confirm-seed-1000`."""
    place, id, *seed = training.parts
    return Path(id, *(f"confirm-{name}" if place == "confirm" else name for name in seed))


def _write_training(training: Path, folder: Path) -> None:
    """One file for each stage, never rewritten, so that a TensorBoard that is running follows along."""
    results = sorted(training.glob("stage-*/result.json"), key=lambda path: (len(path.parent.name), path))
    digests = (hashlib.sha256(result.read_bytes()).hexdigest()[:10] for result in results)
    files = [folder / f"{_EVENTS}{number:04}.{digest}" for number, digest in enumerate(digests, 1)]
    # A slot that was given new code has been trained again.
    for stale in set(folder.glob(f"{_EVENTS}*")) - set(files):
        stale.unlink()
    if all(file.exists() for file in files):
        return
    done = 0
    for result, file in zip(results, files, strict=True):
        stored = read_json(result, parse=dict).get("record")
        record = from_json(TrainingLog, stored) if stored else TrainingLog()
        if not file.exists():
            _write_events(
                sorted((s for s in _scalars(record) if s[0] > done), key=lambda s: s[0]), result.stat().st_mtime, file
            )
        done = record.env_steps


def _scalars(record: TrainingLog) -> Iterator[Scalar]:
    for point in record.curve:
        yield from ((point.step, f"terms/{_harmless(name)}", stats.mean) for name, stats in point.terms.items())
        yield point.step, "training/own_return", point.own_return
        yield from _measures(point.step, "training", point.result)
    for evaluation in record.evaluations:
        yield from _measures(evaluation.step, "evaluation", evaluation.result)


def _measures(step: int, group: str, result: Result | None) -> list[Scalar]:
    return [(step, f"{group}/{name}", getattr(result, name)) for name in _MEASURES if result]


def _harmless(name: str) -> str:
    """A model's name for a term, without markup or slashes, and still unlike any other."""
    plain = re.sub(r"[^\w.-]+", "_", name)
    return name if plain == name else f"{plain}-{hashlib.sha256(name.encode(errors='replace')).hexdigest()[:4]}"


def _write_events(scalars: list[Scalar], when: float, file: Path) -> None:
    from tensorboard.compat.proto import event_pb2  # type: ignore[import-untyped,import-not-found,unused-ignore]
    from tensorboard.summary.writer import record_writer  # type: ignore[import-untyped,import-not-found,unused-ignore]

    events = {0: event_pb2.Event(wall_time=when, file_version="brain.Event:2")}
    for step, tag, value in scalars:
        if value is not None:
            events.setdefault(step, event_pb2.Event(wall_time=when, step=step))
            events[step].summary.value.add(tag=tag, simple_value=value)
    writer = record_writer.RecordWriter(data := io.BytesIO())
    for event in events.values():
        writer.write(event.SerializeToString())
    file.parent.mkdir(parents=True, exist_ok=True)
    # TensorBoard reads any file with "tfevents" in its name, so the partial one has none.
    partial = file.with_name(".partial")
    partial.write_bytes(data.getvalue())
    partial.replace(file)
