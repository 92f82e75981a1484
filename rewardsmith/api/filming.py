"""Clips of a run's candidates, made on request."""

from collections.abc import Sequence
from pathlib import Path

from ..core.errors import InputError, suggest
from ..core.files import read_json
from ..core.task import Task
from ..runs.candidate import Candidate
from ..runs.clips import Clips, read_clips
from ..runs.folder import RunFolder
from ..runs.layout import EPISODES
from ..runs.project_files import copied_task, current_task
from ..search.filming import make_clips
from ..search.progress import Listener, Silent
from .inputs import StrPath


def clips(run: StrPath, *ids: str, listener: Listener | None = None) -> dict[str, Clips]:
    """Film the best, a typical and the worst episode of each candidate: by default, all that were fully trained.

    Stored clips are reused, and another process may be working on the run. This runs the run's env and rewards.
    """
    folder, listener = RunFolder(Path(run)), listener or Silent()
    chosen = filmable(folder, ids)
    faults = make_clips(folder.path, _settled_task(folder), chosen, listener.say)
    found = {c.id: made for c in chosen if (made := read_clips(folder.path, c.id))}
    if not found:
        raise InputError("no-clips", "\n".join(faults) or f"No clips could be stored in {folder.path}.")
    for fault in faults:
        listener.say(f"Warning: {fault}")
    return found


def filmable(run: RunFolder, ids: Sequence[str]) -> list[Candidate]:
    """The candidates named; or else the fully trained ones and the best."""
    known = {candidate.id: candidate for candidate in run.candidates()}
    stored = {id: c for id, c in known.items() if c.stage and (run.path / c.stage / EPISODES).is_file()}
    for id in ids:
        if id not in known:
            raise InputError("no-candidate", f"{run.path} has no candidate `{id}`. {suggest(id, stored)}")
        if id not in stored:
            raise InputError("no-policy", f"{id} has no stored episodes to film: its status is {known[id].status}.")
    usual = [id for id, candidate in stored.items() if candidate.status == "trained" or id == run.state.best]
    if not (ids or usual):
        raise InputError("no-policy", f"No candidate in {run.path} has been trained yet, so there is nothing to film.")
    return [stored[id] for id in dict.fromkeys(ids or usual)]


def _settled_task(run: RunFolder) -> Task:
    """The task as it was trained on. Every probe of a run settles the same horizon and starting values."""
    probe = next(run.path.glob("probe*/result.json"), None)
    if probe is None:
        raise InputError("corrupt", f"{run.path} has lost its probe of the env. Resume the run to redo it.")
    try:
        task = current_task(run)
    except InputError:
        task = copied_task(run)  # The user's files have changed, and the episodes were played on the old ones.
    return task.settled_as(Task.from_dict(read_json(probe)["description"]["task"]))
