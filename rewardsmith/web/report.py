"""The report: all that a run has shown, on one page that needs nothing else."""

import base64
import os
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from ..data.metrics import TrainingLog
from ..errors import InputError, writing_to
from ..runs.candidate import Candidate
from ..runs.clips import Clips, read_clips
from ..runs.folder import RunFolder
from ..runs.summary import Best, summarise_run
from . import evidence
from .charts import LineChart, family_tree, measure_charts, round_charts, term_charts
from .evidence import BASELINES, Player, comparisons, open_confined, player, verdict
from .render import Assets, differences, render

# How `frame.html.j2` has opened every report since the first release.
_OPENING = re.compile(
    r'<!doctype html>\s*<html lang="en">\s*<head>\s*<meta charset="utf-8">\s*'
    r'<meta http-equiv="Content-Security-Policy" content="default-src [^"]*; style-src &#39;sha256-[^"]*">\s*'
    r'<meta name="viewport"[^>]*>\s*<link rel="icon" href="data:,">\s*<title>[^<]* \N{MIDDLE DOT} rewardsmith</title>'
)
_OPENING_BYTES = 4096
# What the clips of all but the winner may add to the page, so that it can still be sent and opened.
CLIP_BYTES = 16_000_000
_BYTES_A_POINT = 24


def require_replaceable(path: Path) -> None:
    with writing_to(path):
        if os.path.lexists(path) and not _is_report(path):
            fault = f"{path} exists and is not a report of ours, so nothing was written"
            raise InputError("not-a-report", f"{fault}. Choose another --out, or move it away.")


def _is_report(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return bool(_OPENING.match(file.read(_OPENING_BYTES).decode(errors="replace")))


@dataclass(frozen=True)
class Entry:
    """A candidate as the report shows it. `diffs` is by parent."""

    candidate: Candidate
    diffs: dict[str, list[tuple[str, str]]]
    diagnoses: list[tuple[str, str]]
    measure_charts: list[LineChart]
    term_charts: list[LineChart]
    filmed: bool
    player: Player | None


def report_page(path: Path) -> str:
    with evidence.reading(path):
        folder = open_confined(path)
        run, candidates, task = summarise_run(folder), folder.candidates(), folder.stored_task
        winner = run.best.id if run.best else None
        entries = _entries(folder, candidates, winner)
        trainings, calls = _trainings(folder, run.best), evidence.calls_of(folder)
        searched = not folder.header.get("train")
        compared = comparisons(run, searched)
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
        baselines={BASELINES.get(name, name): result for name, result in run.baselines.items()},
        entries=entries,
        winner=next((entry for entry in entries if entry.candidate.id == winner), None),
        tree=family_tree(candidates, winner),
        round_charts=round_charts(candidates),
        seed_charts=(measure_charts(trainings), term_charts(trainings)),
        faults=_faults(entries),
        calls=calls,
    )


def _entries(run: RunFolder, candidates: Sequence[Candidate], winner: str | None) -> list[Entry]:
    codes = {candidate.id: candidate.code for candidate in candidates}
    filmed = {c.id: clips for c in candidates if (clips := read_clips(run.path, c.id))}
    players = _players(filmed, winner)
    entries = []
    for c in candidates:
        record = evidence.training_of(run, c)
        records = {"": record} if record else {}
        diffs = {id: differences(code, c.code) for id in c.parents if (code := codes.get(id)) and c.code}
        charts = measure_charts(records), term_charts(records)
        entries.append(Entry(c, diffs, evidence.diagnoses_of(run, c), *charts, c.id in filmed, players.get(c.id)))
    return entries


def _players(filmed: Mapping[str, Clips], winner: str | None) -> dict[str, Player]:
    """The winner's clips, and as many others as fit, latest first."""
    players, left = {}, CLIP_BYTES
    for id, clips in reversed(list(filmed.items())):
        size = 0 if id == winner else _size(clips)
        if size <= left:
            players[id], left = player(clips, _embedded), left - size
    return players


def _size(clips: Clips) -> int:
    videos = sum((clips.folder / clip.video).stat().st_size for clip in clips.clips if clip.video)
    points = sum(len(clip.steps) * (len(clip.terms) + (0 if clip.video else len(clip.fields))) for clip in clips.clips)
    return videos * 4 // 3 + points * _BYTES_A_POINT


def _embedded(video: Path) -> str:
    return f"data:video/mp4;base64,{base64.b64encode(video.read_bytes()).decode()}"


def _trainings(run: RunFolder, best: Best | None) -> dict[str, TrainingLog]:
    if not (best and best.confirmed):
        return {}
    records = evidence.seed_trainings(run, best.id, [seed.seed for seed in best.confirmed.per_seed])
    return {f"seed {seed}": record for seed, record in records.items()}


def _faults(entries: Sequence[Entry]) -> list[tuple[str, str, list[str]]]:
    """Each code of finding or diagnosis, its kind and the candidates that have it. The commonest comes first."""
    owners: dict[tuple[str, str], list[str]] = defaultdict(list)
    for entry in entries:
        found: list[tuple[str, str]] = [(finding.code, finding.severity) for finding in entry.candidate.findings]
        for fault in dict.fromkeys([*found, *((code, "diagnosis") for code, _ in entry.diagnoses)]):
            owners[fault].append(entry.candidate.id)
    return sorted(((code, kind, ids) for (code, kind), ids in owners.items()), key=lambda fault: -len(fault[2]))
