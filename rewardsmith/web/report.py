"""The report: all that a run has shown, on one page that needs nothing else.

The run may be somebody else's, so nothing is read from outside its folder, and bad bytes do not stop a page.
"""

import base64
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from ..data.metrics import TrainingLog, counted
from ..errors import InputError, writing_to
from ..files import from_json, read_json
from ..llm.store import Store
from ..runs.clips import Clips, read_clips
from ..runs.figures import guided_note, in_the_search, is_measured, over_seeds, training_aids
from ..runs.folder import NATIVE, START, Candidate, RunFolder
from ..runs.layout import ANALYSIS, RESULT, Layout, Purpose, stages
from ..runs.summary import Best, Confirmed, RunSummary, summarise_run
from . import charts
from .render import Assets, diff_lines, render

# How `base.html.j2` has opened every report since the first release.
_OPENING = re.compile(
    r'<!doctype html>\s*<html lang="en">\s*<head>\s*<meta charset="utf-8">\s*'
    r'<meta http-equiv="Content-Security-Policy" content="default-src [^"]*; style-src &#39;sha256-[^"]*">\s*'
    r'<meta name="viewport"[^>]*>\s*<link rel="icon" href="data:,">\s*<title>[^<]* \N{MIDDLE DOT} rewardsmith</title>'
)
_OPENING_LENGTH = 4096
# What the clips of all but the winner may add to the page, so that it can still be sent and opened.
CLIP_BYTES = 16_000_000
_BYTES_PER_POINT = 24
BASELINE_TITLES = {"random": "Random play", "idle": "Doing nothing"}
# A page can do without these, and reads them only through `_is_own_file`, or not at all.
_OPTIONAL_SUFFIXES = {".md", ".mp4", ".jpg", ".py", ".npz", ".pt"}
LONGEST_TEXT = 200_000


@dataclass(frozen=True)
class Verdict:
    tone: Literal["good", "warn", "bad"]
    title: str
    detail: str


@dataclass(frozen=True)
class Entry:
    """A candidate as the report shows it. `diffs` is by parent. The page may have no room for its `episodes`."""

    candidate: Candidate
    diffs: dict[str, list[tuple[str, str]]]
    diagnoses: list[tuple[str, str]]
    measure_charts: list[charts.LineChart]
    term_charts: list[charts.LineChart]
    filmed: bool
    episodes: list[charts.EpisodeView]


def report_page(path: Path) -> str:
    with reporting_damage(path):
        folder = open_run(path)
        run, candidates, task = summarise_run(folder), folder.candidates(), folder.stored_task
        winner = run.best.id if run.best else None
        entries = _entries(folder, candidates, winner)
        logs, calls = seed_logs(folder, run.best), model_calls(folder)
        searched = not folder.header.get("train")
        compared = _comparisons(run, searched)
    return render(
        "report.html.j2",
        assets=Assets.named("report.css", "report.js"),
        run=run,
        task=task,
        algo=folder.algo,
        train=folder.trained_with,
        aids=training_aids(folder.header.get("train_config", {})),
        name=folder.path.name,
        versions=folder.header.get("versions", {}),
        searched=searched,
        verdict=verdict(run, searched),
        comparisons=compared,
        baselines={BASELINE_TITLES.get(name, name): result for name, result in run.baselines.items()},
        entries=entries,
        summaries={candidate.id: candidate for candidate in run.candidates},
        winner=next((entry for entry in entries if entry.candidate.id == winner), None),
        tree=charts.family_tree(candidates, winner),
        round_charts=charts.round_charts(candidates),
        seed_charts=(charts.measure_charts(logs), charts.term_charts(logs)),
        faults=_faults(entries),
        calls=calls,
    )


def verdict(run: RunSummary, searched: bool) -> Verdict:
    """`searched` is false for a `train` run, whose reward was given."""
    best = run.best
    if run.status == "no-signal" and not best:
        return Verdict("bad", "No signal", "Nothing here has been shown to beat chance.")
    if best is None:
        if run.status == "failed":
            return Verdict("bad", "Failed", "The run ended with no usable reward.")
        return Verdict("warn", "No result yet", "No candidate has been chosen so far.")
    if best.confirmed is None:
        detail = "leads, but has not been trained again on fresh seeds. A figure that won a search flatters it."
        return Verdict("warn", "Not confirmed", f"{best.id} {detail}")
    how = "with a guide's episodes" if run.guided else "from scratch"
    trained = f"was trained {how} on {counted(len(best.confirmed.per_seed), 'fresh ' * searched + 'seed')}"
    if not is_measured(best.confirmed):
        return Verdict("warn", "Not measured", f"{best.id} {trained}, but the task has no measure to judge it by.")
    name = "The reward" if not searched else "The env's own reward" if run.native and best.id == START else best.id
    detail = f"{name} {trained}, and evaluated on held-out episodes. {guided_note(best.confirmed)}".strip()
    title = ("Confirmed" if searched else "Trained") + " with a guide" * run.guided
    if best.confirmed.beats_chance is False and not (best.warm and best.warm.beats_chance):
        return Verdict("warn", "No better than chance", detail)
    if best.caution:
        return Verdict("warn", f"{title}, but the measures are against it", detail)
    if best.confirmed.success == 0:
        return Verdict("warn", f"{title}, but it never succeeded", detail)
    if (best.confirmed.fail_rate or 0.0) > 0.5:
        return Verdict("warn", f"{title}, but most episodes fail", detail)
    if best.confirmed.missed:
        return Verdict("warn", f"{title}, but it misses a rule", detail)
    if best.confirmed.beats_sparse is False:
        return Verdict("warn", f"{title}, but no better than sparse", detail)
    if best.confirmed.peak and best.confirmed.peak.parts:
        return Verdict("warn", f"{title}, but below its peak", detail)
    return Verdict("good", title, detail)


def _comparisons(run: RunSummary, searched: bool) -> dict[str, charts.DotPlot]:
    """For each measure, the winner beside the baselines."""
    plots = {measure: _rows(run, measure, searched) for measure in charts.RANGES}
    return {measure: charts.dot_plot(rows, charts.RANGES[measure]) for measure, rows in plots.items() if rows}


def _rows(run: RunSummary, measure: str, searched: bool) -> list[charts.Row]:
    rows = []
    if run.best:
        rows += _over_seeds("Fresh seeds" if searched else "Trained", run.best.confirmed, measure, leading=True)
        rows += _over_seeds("Warm-started", run.best.warm, measure, leading=False)
        rows += _over_seeds(*run.reference, measure, leading=False) if run.reference else []
        if run.best.confirmed and run.best.confirmed.beats_sparse is not None:
            rows += _over_seeds("Sparse", run.sparse, measure, leading=False)
    results = {in_the_search(run): run.best.selected} if run.best and searched else {}
    results |= {"The guide itself": run.guide.result} if run.guided and run.guide else {}
    results |= {BASELINE_TITLES.get(name, name): result for name, result in run.baselines.items()}
    return rows + [
        charts.Row(name, value) for name, r in results.items() if (value := getattr(r, measure, None)) is not None
    ]


def _over_seeds(name: str, trainings: Confirmed | None, measure: str, leading: bool) -> list[charts.Row]:
    found = over_seeds(trainings, measure) if trainings else None
    name += ", guided" * bool(trainings and trainings.guided)
    return [charts.Row(name, found.mean, found.interval, found.values, leading)] if found else []


def _entries(run: RunFolder, candidates: Sequence[Candidate], winner: str | None) -> list[Entry]:
    codes = {candidate.id: candidate.code for candidate in candidates if candidate.code != NATIVE}
    filmed = {c.id: clips for c in candidates if (clips := read_clips(run.path, c.id))}
    episodes = _episodes(filmed, winner)
    entries = []
    for c in candidates:
        logs = {"": log} if (log := training_log(run, c.stage)) else {}
        diffs = {id: diff_lines(code, c.code) for id in c.parents if (code := codes.get(id)) and c.code}
        curves = charts.measure_charts(logs), charts.term_charts(logs)
        entries.append(Entry(c, diffs, diagnoses(run, c), *curves, c.id in filmed, episodes.get(c.id, [])))
    return entries


def _episodes(filmed: Mapping[str, Clips], winner: str | None) -> dict[str, list[charts.EpisodeView]]:
    """The winner's clips, and as many others as fit, latest first."""
    views, left = {}, CLIP_BYTES
    for id, clips in reversed(list(filmed.items())):
        size = 0 if id == winner else _size(clips)
        if size <= left:
            views[id], left = charts.episode_views(clips, data_url), left - size
    return views


def _size(clips: Clips) -> int:
    videos = sum((clips.folder / clip.video).stat().st_size for clip in clips.clips if clip.video)
    points = sum(len(clip.steps) * (len(clip.terms) + (0 if clip.video else len(clip.fields))) for clip in clips.clips)
    return videos * 4 // 3 + points * _BYTES_PER_POINT


def data_url(video: Path) -> str:
    return f"data:video/mp4;base64,{base64.b64encode(video.read_bytes()).decode()}"


def _faults(entries: Sequence[Entry]) -> list[tuple[str, str, list[str]]]:
    """Each code of finding or diagnosis, its kind and the candidates that have it. The commonest comes first."""
    owners: dict[tuple[str, str], list[str]] = defaultdict(list)
    for entry in entries:
        found: list[tuple[str, str]] = [(finding.code, finding.severity) for finding in entry.candidate.findings]
        for fault in dict.fromkeys([*found, *((code, "diagnosis") for code, _ in entry.diagnoses)]):
            owners[fault].append(entry.candidate.id)
    return sorted(((code, kind, ids) for (code, kind), ids in owners.items()), key=lambda fault: -len(fault[2]))


def require_replaceable(path: Path) -> None:
    with writing_to(path):
        if os.path.lexists(path) and not _is_report(path):
            fault = f"{path} exists and is not a report of ours, so nothing was written"
            raise InputError("not-a-report", f"{fault}. Choose another --out, or move it away.")


def _is_report(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open(encoding="utf-8", errors="replace") as file:
        return bool(_OPENING.match(file.read(_OPENING_LENGTH)))


@dataclass(frozen=True)
class Call:
    """`reply` is None until there is one. `record` holds its model, tokens and cost."""

    key: str
    prompt: str
    reply: str | None
    record: dict[str, Any]


class _UntrustedRun(RunFolder):
    """Forgets a candidate's stage if it is in a hidden folder, where `open_run` may not have looked for links."""

    def candidates(self) -> list[Candidate]:
        def is_visible(stage: str) -> bool:
            return not any(part.startswith(".") for part in Path(stage).parts)

        return [c if is_visible(c.stage or "") else replace(c, stage=None) for c in super().candidates()]


def open_run(path: Path) -> RunFolder:
    """The run at `path`, refused if reading its records could lead out of it."""
    root = path.resolve()
    if Layout(root).header.is_file():
        for entry in _links_and_special_files(root):
            if entry.is_dir() or entry.suffix not in _OPTIONAL_SUFFIXES:
                message = f"{entry} is a link or a special file, and a page reads only a run's own plain files."
                raise InputError("foreign-file", f"{message} Replace it with a copy, or remove it.")
    return _UntrustedRun(root)


def _links_and_special_files(root: Path) -> Iterator[Path]:
    folders = [str(root)]
    while folders:
        try:
            entries = list(os.scandir(folders.pop()))
        except FileNotFoundError:
            continue  # A run that is going moves folders into place.
        for entry in entries:
            if entry.is_dir(follow_symlinks=False):
                # Workers keep what they like in the scratch folder, and nothing reads it.
                folders += [] if entry.path == str(Layout(root).scratch) else [entry.path]
            elif not entry.is_file(follow_symlinks=False):
                yield Path(entry.path)


@contextmanager
def reporting_damage(path: Path) -> Iterator[None]:
    """Report records of the wrong shape as damage to the run."""
    try:
        yield
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        cause = f"{type(error).__name__}: {error}"
        raise InputError("corrupt", f"A record in {path} is damaged ({cause}). Restore it from a copy.") from None


def training_log(run: RunFolder, stage: Path | str | None) -> TrainingLog | None:
    stored = _json(run, run.path / stage / RESULT).get("record") if stage else None
    return from_json(TrainingLog, stored) if stored else None


def seed_logs(run: RunFolder, best: Best | None) -> dict[str, TrainingLog]:
    """The trainings behind a confirmed figure, by label. A `train` run keeps them with its one candidate."""
    if not (best and best.confirmed):
        return {}
    purpose: Purpose = "candidates" if run.header.get("train") else "confirm"
    found = {}
    for seed in (each.seed for each in best.confirmed.per_seed):
        logs = (training_log(run, stage) for stage in reversed(stages(run.paths.seed_trial(purpose, best.id, seed))))
        if log := next(filter(None, logs), None):
            found[f"seed {seed}"] = log
    return found


def diagnoses(run: RunFolder, candidate: Candidate) -> list[tuple[str, str]]:
    """Each diagnosis's code and evidence."""
    stored = _json(run, run.paths.candidate(candidate.id) / ANALYSIS / RESULT).get("diagnoses")
    return [(str(code), str(text)) for code, text in stored or [(code, "") for code in candidate.diagnoses]]


def model_calls(run: RunFolder) -> list[Call]:
    store = Store(run.paths.calls)
    keys = [path.name.removesuffix(".prompt.md") for path in store.folder.glob("[!.]*.prompt.md")]
    return [
        Call(
            key,
            _text(run, store.prompt_path(key)) or "",
            _text(run, store.reply_path(key)),
            _json(run, store.record_path(key)),
        )
        for key in sorted(keys, key=lambda key: re.sub(r"\d+", lambda digits: digits[0].zfill(9), key))
    ]


def _json(run: RunFolder, path: Path) -> dict[str, Any]:
    return read_json(path, parse=dict) if _is_own_file(run, path) else {}


def _text(run: RunFolder, path: Path) -> str | None:
    if not _is_own_file(run, path):
        return None
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        text = file.read(LONGEST_TEXT)
        return f"{text}\n\n[Cut here. The rest is in calls/{path.name}.]" if file.read(1) else text


def _is_own_file(run: RunFolder, path: Path) -> bool:
    try:
        return path.resolve().is_relative_to(run.path) and path.is_file()
    except (OSError, ValueError, RuntimeError):
        return False
