"""What the review page shows and does, apart from HTTP."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from ..core.errors import InputError, suggest
from ..core.wording import measures
from ..runs.candidate import Candidate
from ..runs.clips import read_clips
from ..runs.folder import RunFolder
from ..runs.standing import Standing
from ..runs.summary import RunSummary, summarise_run
from .chores import Chore, Chores
from .confined import open_confined
from .figures import is_measured
from .frame import render_macro
from .players import player
from .resuming import Resumer
from .verdict import verdict

_part = partial(render_macro, "desk.html.j2")


@dataclass(frozen=True)
class Actions:
    """The functions of the API that the page calls. Each takes the run's path first."""

    feedback: Callable[..., object]
    withdraw: Callable[..., object]
    prefer: Callable[..., object]
    require: Callable[..., object]
    clips: Callable[..., object]


class Desk:
    def __init__(self, path: Path, actions: Actions) -> None:
        folder = open_confined(path)
        self.path, self._actions = folder.path, actions
        self.searched = not folder.header.get("train")
        self.resumer, self._filming, self._drafting = Resumer(self.path), Chores(), Chores()
        # Asking whether the run is held takes its lock for a moment, so two askers would each see the other.
        self._asking = threading.Lock()

    def state(self) -> dict[str, Any]:
        """The parts of the page as HTML by element id, whom it may show, and which pairs to offer next."""
        folder = RunFolder(self.path)
        with self._asking:
            run = summarise_run(folder)
        ranked = [c for c in Standing(folder).ranked(folder.candidates()) if c.stage]
        progress = self.resumer.progress()
        busy = progress.running or run.status == "running"
        drafts = {remark.id: self._drafting.state(remark.id) or Chore() for remark in run.remarks}
        parts = {
            "heading": _part("heading", run, self.searched),
            "controls": _part("controls", run, self.searched, busy, progress.running),
            "progress": _part("progress", run, verdict(run, self.searched), progress, busy),
            "log": _part("log", progress.lines),
            "remarks": _part("remarks", run.remarks, drafts),
            "standings": _part("standings", run, ranked),
        }
        choices = [{"id": c.id, "label": _label(c)} for c in ranked]
        return {"parts": parts, "choices": choices, "pairs": open_pairs(run, ranked), "busy": busy}

    def pane(self, id: str, address: Callable[[Path], str], again: bool = False) -> dict[str, Any]:
        """A candidate's clips as HTML. If it has none, filming starts, and the pane is `pending` meanwhile."""
        candidates = {candidate.id: candidate for candidate in RunFolder(self.path).candidates()}
        if id not in candidates:
            raise InputError("no-candidate", f"This run has no candidate `{id}`. {suggest(id, candidates)}")
        if again or (self._filming.state(id) is None and read_clips(self.path, id) is None):
            self._filming.start(id, partial(self._actions.clips, self.path, id))
        chore = self._filming.state(id) or Chore()
        clips = None if chore.busy else read_clips(self.path, id)
        return {"html": _part("pane", candidates[id], clips and player(clips, address), chore), "pending": chore.busy}

    def video(self, id: str, name: str) -> Path | None:
        clips = read_clips(self.path, id)
        return clips.folder / name if clips and any(clip.video == name for clip in clips.clips) else None

    def remark(self, text: str) -> None:
        self._actions.feedback(self.path, text)

    def withdraw(self, remark: int) -> None:
        self._actions.withdraw(self.path, remark)

    def prefer(self, better: str, worse: str) -> None:
        self._actions.prefer(self.path, better, worse)

    def require(self, remark: int, approve: bool) -> None:
        self._drafting.start(remark, partial(self._actions.require, self.path, remark, yes=approve))

    def go_on(self, another_round: bool) -> None:
        """Finish the rounds that were planned. If they are done, `another_round` adds one."""
        folder = RunFolder(self.path)
        if not self.searched:
            raise InputError("not-a-search", "This run trained one given reward, so it has no rounds.")
        with self._asking:
            if folder.is_held():
                raise InputError("run-busy", "The run is already going. What you say now reaches its next round.")
        self.resumer.start(max(folder.stored_task.search.rounds, folder.state.rounds_done + another_round))

    def close(self) -> None:
        self._filming.close()
        self._drafting.close()
        # Ctrl-C reaches the child too, and a second signal would break into its tidying up.
        self.resumer.stop(patience=1.0)


def open_pairs(run: RunSummary, ranked: Sequence[Candidate]) -> list[tuple[str, str]]:
    """The leader against each that a person has not yet compared with it, the latest round first."""
    judged = {frozenset((p.better, p.worse)) for p in run.preferences if p.by == "person"}
    beaten = {p.worse for p in run.preferences if p.by == "person"}
    rivals = sorted(ranked[1:], key=lambda c: (c.id in beaten, c.status != "trained", -c.round))
    return [(ranked[0].id, c.id) for c in rivals if frozenset((ranked[0].id, c.id)) not in judged]


def _label(candidate: Candidate) -> str:
    result = candidate.result
    figures = [measures(result)] if result and is_measured(result) else []
    stopped = ["stopped early"] if candidate.status == "stopped" else []
    return " \N{MIDDLE DOT} ".join([candidate.id, *figures, *stopped])
