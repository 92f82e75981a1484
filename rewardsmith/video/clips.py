"""Making candidates' clips. Filming has workers of its own, so that GL never enters one that trains."""

import hashlib
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from ..errors import InputError, RewardsmithError
from ..runs.clips import read_clips
from ..runs.folder import Candidate
from ..runs.layout import EPISODES, POLICY, RESULT, Layout
from ..task.settings import Task
from ..workers.job import Job, JobFailed, Profile
from ..workers.pool import Pool
from ..workers.store import Scratch, store, stored
from .record import record_clips


def make_clips(paths: Layout, task: Task, candidates: Sequence[Candidate], say: Callable[[str], None]) -> list[str]:
    """Store the clips that are missing, and return a line for each kind of fault. `task` must have been probed.

    It takes no lock: each file is made in a scratch folder, and then moved to its place.
    """
    marks = {c.id: _mark(paths, c) for c in candidates}
    due = {c.id: c for c in candidates if marks[c.id] and not _is_done(paths, c.id, marks[c.id])}
    if not due:
        return []
    say(f"Filming {', '.join(due)}")
    faults = []
    with ExitStack() as stack:
        try:
            scratch = Scratch(paths.scratch)
        except InputError as error:
            return [f"No clips were made. {error.message}"]
        stack.callback(scratch.remove)
        threads = stack.enter_context(ThreadPoolExecutor(len(due)))
        workers = stack.enter_context(Pool(task.search.workers, Profile.of(task), scratch.path))
        made = {id: scratch.path / "clips" / id for id in due}
        filming = {id: threads.submit(_film, workers, paths, task, c, made[id]) for id, c in due.items()}
        for id in due:
            try:
                result = filming[id].result()
                _publish({**result, "made_from": marks[id]}, made[id], paths.clips(id))
            except (JobFailed, RewardsmithError, OSError) as error:
                faults.append(f"{id} could not be filmed. {_gist(error)}")
                continue
            if result["retry"]:
                why = result["why_no_video"].rstrip(".")
                faults.append(f"Videos could not be made. {why}. `rewardsmith clips RUN` tries again.")
    return list(dict.fromkeys(faults))


def _mark(paths: Layout, candidate: Candidate) -> str | None:
    """A digest of what the clips are made from. None if the candidate has no stored episodes."""
    if candidate.stage is None:
        return None
    try:
        with (paths.root / candidate.stage / EPISODES).open("rb") as file:
            digest = hashlib.file_digest(file, "sha256")
    except OSError:
        return None
    digest.update((candidate.code or "").encode())
    return digest.hexdigest()[:16]


def _is_done(paths: Layout, id: str, mark: str | None) -> bool:
    with suppress(InputError):
        result, found = stored(paths.clips(id)), read_clips(paths.root, id)
        if result and found and result.get("made_from") == mark and not result.get("retry"):
            return bool(found.why_no_video) or all(clip.video and clip.sheet for clip in found.clips)
    return False


def _film(workers: Pool, paths: Layout, task: Task, candidate: Candidate, into: Path) -> dict[str, Any]:
    """A renderer can take its worker with it. The series need no env, so a second job still gives those."""
    source = candidate.code or ""
    inputs = {name: paths.root / (candidate.stage or "") / name for name in (EPISODES, POLICY)}
    try:
        return workers.submit(Job(record_clips(task, source), into, inputs)).result()
    except (JobFailed, RewardsmithError) as error:
        call = record_clips(task, source, f"Rendering failed. {_gist(error)}")
        return workers.submit(Job(call, into, inputs)).result()


def _publish(result: dict[str, Any], made: Path, folder: Path) -> None:
    (made / RESULT).unlink()
    # Into a folder that exists, files move one by one, which two processes may do at once.
    folder.mkdir(parents=True, exist_ok=True)
    store(result, made, folder)


def _gist(error: BaseException) -> str:
    """One line, with nothing in it that differs between two cases of the same crash."""
    lines = str(error).partition(" Its last output:")[0].strip().splitlines()
    return lines[-1] if lines else type(error).__name__
