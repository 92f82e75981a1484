"""Making candidates' clips. Filming has workers of its own, so that GL never enters one that trains."""

import hashlib
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from ..errors import InputError, RewardsmithError
from ..futures import after
from ..runs.candidate import Candidate
from ..runs.clips import clips_folder, read_clips
from ..runs.layout import EPISODES, POLICY
from ..runs.leaderboard import Standing
from ..task.settings import Task
from ..video import record
from ..workers.job import Job, JobFailed, Profile
from ..workers.pool import Pool
from ..workers.store import RESULT, Scratch, store, stored
from .bench import Bench


def film(bench: Bench, candidates: Sequence[Candidate]) -> None:
    """Film those that have no clips yet. Whatever goes wrong is a warning, as the results stand without clips."""
    bench.warn(*make_clips(bench.run.path, bench.task, candidates, bench.say))


def film_finalists(bench: Bench, candidates: Sequence[Candidate]) -> None:
    film(bench, Standing(bench.run).ranked(candidates)[: bench.task.search.clips])


def make_clips(run_path: Path, task: Task, candidates: Sequence[Candidate], say: Callable[[str], None]) -> list[str]:
    """Store the clips that are missing, and return a line for each kind of fault. `task` must be settled.

    It takes no lock: each file is made in a scratch folder, and then moved to its place.
    """
    marks = {c.id: _mark(run_path, c) for c in candidates}
    due = {c.id: c for c in candidates if marks[c.id] and not _is_done(run_path, c.id, marks[c.id])}
    if not due:
        return []
    say(f"Filming {', '.join(due)}")
    faults = []
    with ExitStack() as stack:
        try:
            scratch = Scratch(run_path / ".scratch")
        except InputError as error:
            return [f"No clips were made. {error.message}"]
        stack.callback(scratch.remove)
        pool = stack.enter_context(Pool(task.search.workers, Profile.of(task), scratch.path))
        shoots = {id: _submit(pool, run_path, task, c, scratch.path / "clips" / id) for id, c in due.items()}
        for id, shoot in shoots.items():
            try:
                result = shoot.result()
                _publish({**result, "made_from": marks[id]}, scratch.path / "clips" / id, clips_folder(run_path, id))
            except (JobFailed, RewardsmithError, OSError) as error:
                faults.append(f"{id} could not be filmed. {_gist(error)}")
                continue
            if result["retry"]:
                why = result["why_no_video"].rstrip(".")
                faults.append(f"Videos could not be made. {why}. `rewardsmith clips RUN` tries again.")
    return list(dict.fromkeys(faults))


def _mark(run_path: Path, candidate: Candidate) -> str | None:
    """A digest of what the clips are made from. None if the candidate has no stored episodes."""
    if candidate.stage is None:
        return None
    try:
        with (run_path / candidate.stage / EPISODES).open("rb") as file:
            digest = hashlib.file_digest(file, "sha256")
    except OSError:
        return None
    digest.update((candidate.code or "").encode(errors="replace"))
    return digest.hexdigest()[:16]


def _is_done(run_path: Path, id: str, mark: str | None) -> bool:
    with suppress(InputError):
        result, found = stored(clips_folder(run_path, id)), read_clips(run_path, id)
        if result and found and result.get("made_from") == mark and not result.get("retry"):
            return bool(found.why_no_video) or all(clip.video and clip.sheet for clip in found.clips)
    return False


def _submit(pool: Pool, run_path: Path, task: Task, candidate: Candidate, into: Path) -> Future[dict[str, Any]]:
    """A renderer can take its worker with it. The series need no env, so a second job still gives those."""
    source = candidate.code or ""
    inputs = {name: run_path / (candidate.stage or "") / name for name in (EPISODES, POLICY)}

    def without_video(done: Future[dict[str, Any]]) -> Future[dict[str, Any]]:
        if (error := done.exception()) is None:
            return done
        return pool.submit(Job(record.film(task, source, f"Rendering failed. {_gist(error)}"), into, inputs))

    return after(pool.submit(Job(record.film(task, source), into, inputs)), without_video)


def _publish(result: dict[str, Any], made: Path, folder: Path) -> None:
    (made / RESULT).unlink()
    # Into a folder that exists, files move one by one, which two processes may do at once.
    folder.mkdir(parents=True, exist_ok=True)
    store(result, made, folder)


def _gist(error: BaseException) -> str:
    """One line, with nothing in it that differs between two cases of the same crash."""
    lines = str(error).partition(" Its last output:")[0].strip().splitlines()
    return lines[-1] if lines else type(error).__name__
