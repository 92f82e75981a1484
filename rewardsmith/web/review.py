"""What the review page shows and does, apart from HTTP."""

import logging
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from queue import LifoQueue
from typing import IO, Any

from ..data.metrics import measures
from ..errors import InputError, RewardsmithError, suggest
from ..runs.clips import read_clips
from ..runs.figures import is_measured
from ..runs.folder import Candidate, RunFolder
from ..runs.leaderboard import Leaderboard
from ..runs.style import WISHES, style_of
from ..runs.summary import RunSummary, summarise_run
from ..stats.ranking import achieving
from ..task.method import AGENT
from .charts import episode_views
from .render import render_macro
from .report import open_run, verdict

MOST_LINES = 200
# Time for the child to stop its workers and record that it was interrupted.
GRACE_SECONDS = 10

# By the exit status of the process that the page started.
_EXITS = {
    2: "It could not start, or could not go on, for the reason at the end of the log.",
    70: "It ran into a bug in rewardsmith. Finished work is kept, and the log has the details.",
    130: "You stopped it. Finished work is kept, and it can be resumed.",
}
# Otherwise, by the status in which it left the run.
_ENDINGS = {
    "no-signal": "It ended, and no candidate has been shown to beat chance.",
    "failed": "It ended, and no candidate could be trained.",
    "waiting": "It is waiting for you, as the message below says.",
    "over-budget": "It stopped at the limit on cost. To go on, resume with a higher --max-usd.",
    "interrupted": "It paused, as a model or a cluster gave no answer. Finished work is kept, and it can be resumed.",
}
_part = partial(render_macro, "review_parts.html.j2")


@dataclass(frozen=True)
class WorkState:
    """`problem` says why background work stopped short, if it did."""

    busy: bool = False
    problem: str = ""


class Background:
    """Does one piece of work at a time, the latest first, since that is the one that the person is waiting for.

    Its thread is a daemon, unlike an executor's, so that quitting does not wait for a model.
    """

    def __init__(self) -> None:
        self.states: dict[Hashable, WorkState] = {}
        self._queue: LifoQueue[tuple[Hashable, Callable[[], object]] | None] = LifoQueue()
        self._lock = threading.Lock()
        threading.Thread(target=self._work, daemon=True).start()

    def start(self, key: Hashable, work: Callable[[], object]) -> None:
        """Nothing happens if work with this key is under way."""
        with self._lock:
            if not self.states.get(key, WorkState()).busy:
                self.states[key] = WorkState(busy=True)
                self._queue.put((key, work))

    def close(self) -> None:
        """Work that has not begun never does."""
        self._queue.put(None)

    def _work(self) -> None:
        for key, work in iter(self._queue.get, None):
            try:
                work()
                self.states[key] = WorkState()
            except RewardsmithError as error:
                self.states[key] = WorkState(problem=error.message)
            except Exception as error:
                logging.getLogger(__name__).exception("This is a bug in rewardsmith.")
                self.states[key] = WorkState(problem=f"{type(error).__name__}: {error}")


@dataclass(frozen=True)
class Progress:
    """What the latest child has said, and its exit `status` once it has one."""

    running: bool
    lines: list[str]
    status: int | None


class Resumer:
    """Runs `rewardsmith resume` as a child process, and keeps its latest output."""

    def __init__(self, run: Path) -> None:
        self._run, self._lock = run, threading.Lock()
        self._child: subprocess.Popen[str] | None = None
        self._lines: deque[str] = deque()

    def progress(self) -> Progress:
        status = self._child.poll() if self._child else None
        return Progress(self._child is not None and status is None, list(self._lines.copy()), status)

    def start(self, rounds: int) -> None:
        """Resume the run, for `rounds` rounds in all."""
        with self._lock:
            if self.progress().running:
                raise InputError("run-busy", "The run is already going.")
            self._lines = deque(maxlen=MOST_LINES)
            # It stays in our process group, so that closing the terminal ends it too.
            self._child = subprocess.Popen(
                [sys.executable, "-m", "rewardsmith", "resume", str(self._run), "--rounds", str(rounds)],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                errors="replace",
                text=True,
            )
            threading.Thread(target=_collect, args=(self._child.stderr, self._lines), daemon=True).start()

    def stop(self, wait_seconds: float = 0.0) -> None:
        """End the child and wait for that. It has `wait_seconds` seconds to end unasked."""
        with self._lock:
            if (child := self._child) is None or _ends_within(child, wait_seconds):
                return
            child.terminate()
            try:
                _ends_within(child, GRACE_SECONDS)
            finally:
                child.kill()
                child.wait()


def _ends_within(child: subprocess.Popen[str], seconds: float) -> bool:
    try:
        child.wait(seconds)
    except subprocess.TimeoutExpired:
        return False
    return True


def _collect(stream: IO[str], lines: deque[str]) -> None:
    with stream:
        for line in stream:
            lines.append(line.rstrip())


@dataclass(frozen=True)
class Api:
    """The functions of the API that the page calls. Each takes the run's path first."""

    feedback: Callable[..., object]
    withdraw: Callable[..., object]
    prefer: Callable[..., object]
    withdraw_preference: Callable[..., object]
    require: Callable[..., object]
    clips: Callable[..., object]
    ask_for_confirmation: Callable[..., object]


class ReviewPage:
    """The state of one run's review page, and its actions that take more than one call of the `api`."""

    def __init__(self, path: Path, api: Api) -> None:
        folder = open_run(path)
        self.path, self.api = folder.path, api
        self.searched = not folder.header.get("train")
        self.resumer, self._filming, self._drafting = Resumer(self.path), Background(), Background()
        # Who led when the latest child started, and how that child ended, as it was then.
        self._leader_before: str | None = None
        self._leader_after: str | None = None
        self._ending = ""
        # Asking whether the run is held takes its lock for a moment, so two askers would each see the other.
        self._status_lock = threading.Lock()

    def state(self) -> dict[str, Any]:
        """The parts of the page as HTML by element id, whom it may show, and which pairs to offer next."""
        # In this order, so that a child that has ended is never seen beside the run as it stood before.
        progress, folder = self.resumer.progress(), RunFolder(self.path)
        with self._status_lock:
            run = summarise_run(folder)
        board = Leaderboard(folder)
        ranked = [c for c in board.ranked(folder.candidates()) if c.stage]
        if progress.status is not None and not self._ending:
            self._ending = _ending(run, progress.status, self._leader_before)
            self._leader_after = run.best.id if run.best else None
        # It speaks of a leader, and holds only while that one leads.
        ending = self._ending if self._leader_after == (run.best.id if run.best else None) else ""
        ruled = {remark.text for remark in board.steering.standing_remarks if remark.approved}
        offered = [name for name, wish in WISHES.items() if self.searched and wish not in ruled]
        busy = progress.running or run.status == "running"
        drafts = {remark.id: self._drafting.states.get(remark.id, WorkState()) for remark in run.remarks}
        parts = {
            "heading": _part("heading", run, self.searched),
            "controls": _part("controls", run, self.searched, busy, progress.running),
            "progress": _part("progress", run, verdict(run, self.searched), progress, busy, ending),
            "log": _part("log", progress.lines),
            "remarks": _part("remarks", run.remarks, drafts),
            "style": _part("styles", run, offered, self._drafting.states.get("style", WorkState())),
            "standings": _part("standings", run, ranked),
        }
        choices = [{"id": c.id, "label": _label(c)} for c in ranked]
        leader, pairs = run.best and run.best.id, _telling_pairs(run, board, ranked)
        return {"parts": parts, "choices": choices, "leader": leader, "pairs": pairs, "busy": busy}

    def pane(self, id: str, url: Callable[[Path], str], again: bool = False) -> dict[str, Any]:
        """A candidate's clips as HTML. If it has none, filming starts, and the pane is `pending` meanwhile."""
        folder = RunFolder(self.path)
        candidates = {candidate.id: candidate for candidate in folder.candidates()}
        if id not in candidates:
            raise InputError("no-candidate", f"This run has no candidate `{id}`. {suggest(id, candidates)}")
        if again or (id not in self._filming.states and read_clips(self.path, id) is None):
            self._filming.start(id, partial(self.api.clips, self.path, id))
        filming = self._filming.states.get(id, WorkState())
        clips = None if filming.busy else read_clips(self.path, id)
        episodes = episode_views(clips, url) if clips else []
        html = _part("pane", candidates[id], style_of(folder, candidates[id]), episodes, filming)
        return {"html": html, "pending": filming.busy}

    def video(self, id: str, name: str) -> Path | None:
        clips = read_clips(self.path, id)
        return clips.folder / name if clips and any(clip.video == name for clip in clips.clips) else None

    def require(self, remark: int, approve: bool) -> None:
        self._drafting.start(remark, partial(self.api.require, self.path, remark, yes=approve))

    def require_less(self, figure: str) -> None:
        self._drafting.start("style", partial(self.api.require, self.path, figure, yes=True))

    def resume(self, another_round: bool) -> None:
        """Finish the rounds that were planned. If they are done, `another_round` adds one."""
        folder = RunFolder(self.path)
        if not self.searched:
            raise InputError("not-a-search", "This run trained one given reward, so it has no rounds.")
        with self._status_lock:
            if folder.is_held():
                raise InputError("run-busy", "The run is already going. What you say now reaches its next round.")
            best = summarise_run(folder).best
        if folder.stored_task.search.model == AGENT:
            self.api.ask_for_confirmation(self.path)
        self.resumer.start(max(folder.stored_task.search.rounds, folder.state.rounds_done + another_round))
        self._leader_before, self._ending = best.id if best else None, ""

    def close(self) -> None:
        self._filming.close()
        self._drafting.close()
        # Ctrl-C reaches the child too, and a second signal would break into its tidying up.
        self.resumer.stop(wait_seconds=1.0)


def _ending(run: RunSummary, status: int, leader_before: str | None) -> str:
    if status < 0:
        return f"It was killed from outside, by signal {-status}. Finished work is kept, and it can be resumed."
    if status in _EXITS or run.status != "finished" or not run.best:
        return _EXITS.get(status) or _ENDINGS.get(run.status, f"It ended with status {status}.")
    leads = "still leads" if run.best.id == leader_before else "is the new leader"
    return f"It finished after round {run.rounds_done}, and {run.best.id} {leads}."


def _telling_pairs(run: RunSummary, board: Leaderboard, ranked: Sequence[Candidate]) -> list[tuple[str, str]]:
    """The leader against each that a person has not put below it, the most telling first.

    Only such a pair can change the lead. The eye adds most where the measures are close and the behaviour is not.
    """
    leader = next((c for c in ranked if run.best and c.id == run.best.id), ranked[0]) if ranked else None
    if leader is None:
        return []
    style = {c.id: c.style for c in run.candidates}
    trained = {c.id: c.result for c in ranked if c.result and c.status == "trained"}
    close = achieving(trained, *board.baselines) if run.baselines else []

    def difference(other: Candidate) -> float:
        pairs = ((value, style[other.id].get(name, value)) for name, value in style[leader.id].items())
        return sum(abs(a - b) / (abs(a) + abs(b)) for a, b in pairs if a or b)

    rivals = [c for c in ranked if c is not leader and leader.id not in board.preferred_to(c)]
    return [(leader.id, c.id) for c in sorted(rivals, key=lambda c: -1 - difference(c) if c.id in close else 0)]


def _label(candidate: Candidate) -> str:
    result = candidate.result
    figures = [measures(result)] if result and is_measured(result) else []
    stopped = ["stopped early"] if candidate.status == "stopped" else []
    return " \N{MIDDLE DOT} ".join([candidate.id, *figures, *stopped])
