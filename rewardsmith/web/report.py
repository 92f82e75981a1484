"""The report: all that a run has shown, on one page that needs nothing else."""

import base64
import os
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from ..data.metrics import counted
from ..errors import InputError, writing_to
from ..runs.clips import Clips, read_clips
from ..runs.figures import is_measured, over_seeds
from ..runs.folder import Candidate, RunFolder
from ..runs.summary import Confirmed, RunSummary, summarise_run
from . import charts, records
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
_BASELINES = {"random": "Random play", "idle": "Doing nothing"}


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
    with records.reporting_damage(path):
        folder = records.open_run(path)
        run, candidates, task = summarise_run(folder), folder.candidates(), folder.stored_task
        winner = run.best.id if run.best else None
        entries = _entries(folder, candidates, winner)
        logs, calls = records.seed_logs(folder, run.best), records.model_calls(folder)
        searched = not folder.header.get("train")
        compared = _comparisons(run, searched)
    return render(
        "report.html.j2",
        assets=Assets.named("report.css", "report.js"),
        run=run,
        task=task,
        name=folder.path.name,
        versions=folder.header.get("versions", {}),
        searched=searched,
        verdict=verdict(run, searched),
        comparisons=compared,
        baselines={_BASELINES.get(name, name): result for name, result in run.baselines.items()},
        entries=entries,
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
    if run.status == "no-signal":
        return Verdict("bad", "No signal", "Nothing here has been shown to beat chance.")
    if best is None:
        if run.status == "failed":
            return Verdict("bad", "Failed", "The run ended with no usable reward.")
        return Verdict("warn", "No result yet", "No candidate has been chosen so far.")
    if best.confirmed is None:
        detail = "leads, but has not been trained again on fresh seeds. A figure that won a search flatters it."
        return Verdict("warn", "Not confirmed", f"{best.id} {detail}")
    trained = f"was trained from scratch on {counted(len(best.confirmed.per_seed), 'fresh ' * searched + 'seed')}"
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


def _comparisons(run: RunSummary, searched: bool) -> dict[str, charts.DotPlot]:
    """For each measure, the winner beside the baselines."""
    plots = {measure: _rows(run, measure, searched) for measure in charts.RANGES}
    return {measure: charts.dot_plot(rows, charts.RANGES[measure]) for measure, rows in plots.items() if rows}


def _rows(run: RunSummary, measure: str, searched: bool) -> list[charts.Row]:
    rows = []
    if run.best:
        rows += _over_seeds("Fresh seeds" if searched else "Trained", run.best.confirmed, measure, leading=True)
        rows += _over_seeds("Warm-started", run.best.warm, measure, leading=False)
    results = {"In the search": run.best.selected} if run.best and searched else {}
    results |= {_BASELINES.get(name, name): result for name, result in run.baselines.items()}
    return rows + [
        charts.Row(name, value) for name, r in results.items() if (value := getattr(r, measure, None)) is not None
    ]


def _over_seeds(name: str, trainings: Confirmed | None, measure: str, leading: bool) -> list[charts.Row]:
    found = over_seeds(trainings, measure) if trainings else None
    return [charts.Row(name, found.mean, found.interval, found.values, leading)] if found else []


def _entries(run: RunFolder, candidates: Sequence[Candidate], winner: str | None) -> list[Entry]:
    codes = {candidate.id: candidate.code for candidate in candidates}
    filmed = {c.id: clips for c in candidates if (clips := read_clips(run.path, c.id))}
    episodes = _episodes(filmed, winner)
    entries = []
    for c in candidates:
        logs = {"": log} if (log := records.training_log(run, c.stage)) else {}
        diffs = {id: diff_lines(code, c.code) for id in c.parents if (code := codes.get(id)) and c.code}
        curves = charts.measure_charts(logs), charts.term_charts(logs)
        entries.append(Entry(c, diffs, records.diagnoses(run, c), *curves, c.id in filmed, episodes.get(c.id, [])))
    return entries


def _episodes(filmed: Mapping[str, Clips], winner: str | None) -> dict[str, list[charts.EpisodeView]]:
    """The winner's clips, and as many others as fit, latest first."""
    views, left = {}, CLIP_BYTES
    for id, clips in reversed(list(filmed.items())):
        size = 0 if id == winner else _size(clips)
        if size <= left:
            views[id], left = charts.episode_views(clips, _data_url), left - size
    return views


def _size(clips: Clips) -> int:
    videos = sum((clips.folder / clip.video).stat().st_size for clip in clips.clips if clip.video)
    points = sum(len(clip.steps) * (len(clip.terms) + (0 if clip.video else len(clip.fields))) for clip in clips.clips)
    return videos * 4 // 3 + points * _BYTES_PER_POINT


def _data_url(video: Path) -> str:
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
