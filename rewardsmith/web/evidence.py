"""What the pages show of a run beyond its summary, read from inside its folder alone."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from ..data.metrics import TrainingLog, number
from ..errors import InputError
from ..files import read_json
from ..llm.store import Store
from ..runs.candidate import Candidate
from ..runs.clips import Clip, Clips, Series
from ..runs.figures import is_measured, over_seeds
from ..runs.folder import RunFolder
from ..runs.layout import ANALYSIS, Purpose, stages
from ..runs.summary import Confirmed, RunSummary
from ..serialize import from_json
from .charts import RANGES, Axis, DotPlot, Row, axis, dot_plot, trace

# A page can do without these, and reads them only through `own_file`, or not at all.
_DISPENSABLE = {".md", ".mp4", ".jpg", ".py", ".npz", ".pt"}
LONGEST_TEXT = 200_000
BASELINES = {"random": "Random play", "idle": "Doing nothing"}


class _ConfinedRun(RunFolder):
    """Forgets a candidate's stage unless it names a visible folder within the run."""

    def candidates(self) -> list[Candidate]:
        return [c if _leads_inward(c.stage or "") else replace(c, stage=None) for c in super().candidates()]


def open_confined(path: Path) -> RunFolder:
    """The run at `path`, refused if reading its records could lead out of it."""
    root = path.resolve()
    if (root / "run.json").is_file():
        for entry in _odd_entries(root):
            if entry.is_dir() or entry.suffix not in _DISPENSABLE:
                message = f"{entry} is a link or a special file, and a page reads only a run's own plain files."
                raise InputError("foreign-file", f"{message} Replace it with a copy, or remove it.")
    return _ConfinedRun(root)


def own_file(root: Path, *parts: str) -> Path | None:
    """The plain file at `parts`, if there is one and it lies under `root`."""
    try:
        path = root.joinpath(*parts).resolve()
        return path if path.is_relative_to(root) and path.is_file() else None
    except (OSError, ValueError, RuntimeError):
        return None


def _leads_inward(name: str) -> bool:
    return not Path(name).anchor and not any(part.startswith(".") for part in Path(name).parts)


def _odd_entries(root: Path) -> Iterator[Path]:
    folders = [str(root)]
    while folders:
        try:
            entries = list(os.scandir(folders.pop()))
        except FileNotFoundError:
            continue  # A run that is going moves folders into place.
        for entry in entries:
            if entry.is_dir(follow_symlinks=False):
                # Workers keep what they like in the scratch folder, and nothing reads it.
                folders += [] if entry.path == str(root / ".scratch") else [entry.path]
            elif not entry.is_file(follow_symlinks=False):
                yield Path(entry.path)


@dataclass(frozen=True)
class Call:
    """`reply` is None until there is one. `record` holds its model, tokens and cost."""

    key: str
    prompt: str
    reply: str | None
    record: dict[str, Any]


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Report records of the wrong shape as damage to the run."""
    try:
        yield
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        cause = f"{type(error).__name__}: {error}"
        raise InputError("corrupt", f"A record in {path} is damaged ({cause}). Restore it from a copy.") from None


def training_of(run: RunFolder, candidate: Candidate) -> TrainingLog | None:
    return _record(run, candidate.stage) if candidate.stage else None


def seed_trainings(run: RunFolder, id: str, seeds: list[int]) -> dict[int, TrainingLog]:
    """The trainings behind a confirmed figure. A `train` run keeps them with its one candidate."""
    purpose: Purpose = "candidates" if run.header.get("train") else "confirm"
    found = {}
    for seed in seeds:
        records = (_record(run, str(stage)) for stage in reversed(stages(run.paths.seed_trial(purpose, id, seed))))
        if record := next(filter(None, records), None):
            found[seed] = record
    return found


def diagnoses_of(run: RunFolder, candidate: Candidate) -> list[tuple[str, str]]:
    """Each diagnosis's code and evidence."""
    stored = _json(run, "candidates", candidate.id, ANALYSIS, "result.json").get("diagnoses")
    return [(str(code), str(text)) for code, text in stored or [(code, "") for code in candidate.diagnoses]]


def calls_of(run: RunFolder) -> list[Call]:
    store = Store(run.path / "calls")
    keys = [path.name.removesuffix(".prompt.md") for path in store.folder.glob("[!.]*.prompt.md")]
    return [
        Call(
            key,
            _text(run, store.prompt_path(key)) or "",
            _text(run, store.reply_path(key)),
            _json(run, str(store.record_path(key))),
        )
        for key in sorted(keys, key=lambda key: re.sub(r"\d+", lambda digits: digits[0].zfill(9), key))
    ]


def _record(run: RunFolder, stage: str) -> TrainingLog | None:
    stored = _json(run, stage, "result.json").get("record")
    return from_json(TrainingLog, stored) if stored else None


def _json(run: RunFolder, *parts: str) -> dict[str, Any]:
    path = own_file(run.path, *parts)
    return read_json(path, parse=dict) if path else {}


def _text(run: RunFolder, path: Path) -> str | None:
    if not (own := own_file(run.path, str(path))):
        return None
    with own.open(encoding="utf-8-sig", errors="replace") as file:
        text = file.read(LONGEST_TEXT)
        return f"{text}\n\n[Cut here. The rest is in calls/{path.name}.]" if file.read(1) else text


@dataclass(frozen=True)
class Strip:
    """One term or field on a scale of its own. `zero` is the height of 0, from the top, if the scale includes it."""

    name: str
    path: str
    zero: float | None
    span: str
    readings: list[str]


@dataclass(frozen=True)
class Episode:
    """`places` gives, for each of the clip's steps, the share of the video that has passed."""

    clip: Clip
    video: str | None
    places: list[float]
    terms: list[Strip]
    fields: list[Strip]


@dataclass(frozen=True)
class Player:
    episodes: list[Episode]
    why_no_video: str | None


def player(clips: Clips, address: Callable[[Path], str]) -> Player:
    """`address` says where the page finds a video file."""
    return Player([_episode(clip, clips.folder, address) for clip in clips.clips], clips.why_no_video)


def _episode(clip: Clip, folder: Path, address: Callable[[Path], str]) -> Episode:
    across = Axis(0, max(clip.length, 1), [])
    moving = {name: values for name, values in clip.fields.items() if len(set(values)) > 1}
    return Episode(
        clip,
        address(folder / clip.video) if clip.video else None,
        [round(step / across.high, 4) for step in clip.steps],
        _strips(clip.terms, clip.steps, across),
        [] if clip.video else _strips(moving or clip.fields, clip.steps, across),
    )


def _strips(series: Series, steps: list[int], across: Axis) -> list[Strip]:
    strips = []
    for name, values in series.items():
        known = [value for value in values if value is not None] or [0.0]
        up = axis(known, rounded=False)
        path = trace(list(zip(steps, values, strict=False)), across, up)
        zero = round(100 - up.at(0), 1) if up.low <= 0 <= up.high else None
        readings = ["" if value is None else number(value) for value in values]
        strips.append(Strip(name, path, zero, f"{number(min(known))} to {number(max(known))}", readings))
    return strips


@dataclass(frozen=True)
class Verdict:
    tone: Literal["good", "warn", "bad"]
    title: str
    detail: str


def verdict(run: RunSummary, searched: bool) -> Verdict:
    """`searched` is false for a `train` run, whose reward was given."""
    best = run.best
    if run.status == "no-signal":
        return Verdict("bad", "No signal", "Nothing here has been shown to beat chance.")
    if best is None:
        if run.status == "failed":
            return Verdict("bad", "Failed", "The run ended with no usable reward.")
        return Verdict("warn", "No result yet", "No candidate has been chosen so far.")
    if best.confirmed is None:
        detail = "leads, but has not been trained again on fresh seeds. A figure that won a search flatters it."
        return Verdict("warn", "Not confirmed", f"{best.id} {detail}")
    count = len(best.confirmed.per_seed)
    seeds = f"{count} {'fresh ' * searched}seed{'s' * (count != 1)}"
    trained = f"was trained from scratch on {seeds}"
    if not is_measured(best.confirmed):
        return Verdict("warn", "Not measured", f"{best.id} {trained}, but the task has no measure to judge it by.")
    detail = f"{best.id if searched else 'The reward'} {trained}, and evaluated on held-out episodes."
    title = "Confirmed" if searched else "Trained"
    if best.confirmed.success == 0:
        return Verdict("warn", f"{title}, but it never succeeded", detail)
    if (best.confirmed.fail_rate or 0.0) > 0.5:
        return Verdict("warn", f"{title}, but most episodes fail", detail)
    if best.confirmed.peak and best.confirmed.peak.parts:
        return Verdict("warn", f"{title}, but below its peak", detail)
    return Verdict("good", title, detail)


def comparisons(run: RunSummary, searched: bool) -> dict[str, DotPlot]:
    """For each measure, the winner beside the baselines."""
    plots = {measure: _rows(run, measure, searched) for measure in RANGES}
    return {measure: dot_plot(rows, RANGES[measure]) for measure, rows in plots.items() if rows}


def _rows(run: RunSummary, measure: str, searched: bool) -> list[Row]:
    rows = []
    if run.best:
        rows += _over_seeds("Fresh seeds" if searched else "Trained", run.best.confirmed, measure, leading=True)
        rows += _over_seeds("Warm-started", run.best.warm, measure, leading=False)
    results = {"In the search": run.best.selected} if run.best and searched else {}
    results |= {BASELINES.get(name, name): result for name, result in run.baselines.items()}
    return rows + [Row(name, value) for name, r in results.items() if (value := getattr(r, measure, None)) is not None]


def _over_seeds(name: str, trainings: Confirmed | None, measure: str, leading: bool) -> list[Row]:
    found = over_seeds(trainings, measure) if trainings else None
    return [Row(name, found.mean, found.interval, found.values, leading)] if found else []
