"""Finding the files of a run that are cut, corrupt or gone, and clearing those that its jobs can make again.

What was bought or said (calls, steering) and the run's own records are never cleared: reading one names the damage.
"""

import json
import shutil
import zipfile
from collections.abc import Iterator
from pathlib import Path

from ..errors import REDO, InputError
from ..files import read_json
from .layout import (
    ANALYSIS,
    CHECKPOINT,
    EPISODES,
    LOOPS,
    PEAK_POLICY,
    RESULT,
    STAGE_FILES,
    WORK_FOLDERS,
    Layout,
    is_stage,
    stages,
)

_PARTIAL = ".*.partial"


def clear_damage(run: Path) -> list[str]:
    """Remove each job with a damaged file, and what killed processes left half written. Returns a warning for each."""
    for partial in (*run.glob(_PARTIAL), *_own_files(run, _PARTIAL)):
        partial.unlink(missing_ok=True)
    # A pool's folder may be that of another process, which films. Pools clear up after one another.
    for abandoned in Layout(run).scratch.glob("*"):
        if not abandoned.name.startswith("pool-") and abandoned.resolve() == abandoned:
            shutil.rmtree(abandoned, ignore_errors=True)
    warnings = []
    for folder in [result.parent for result in _own_files(run, RESULT)]:
        if folder.is_dir() and (fault := _fault_in(folder, run)):
            for job in _bound_up_with(folder, Layout(run)):
                # The result goes first, so that a kill in between leaves a job that is not done.
                (job / RESULT).unlink(missing_ok=True)
                shutil.rmtree(job)
            warnings.append(f"{fault}, so the work that made it is done again.")
    return warnings


def require_whole(folder: Path, *names: str) -> None:
    """Refuse any of these files that is there and damaged."""
    for path in (folder / name for name in names):
        if path.exists() and not _is_whole(path):
            raise InputError("corrupt", f"{path} is damaged. {REDO}")


def _own_files(run: Path, pattern: str) -> list[Path]:
    """Without those behind a link, which may lead out of the run."""
    found = (path for place in WORK_FOLDERS for path in run.glob(f"{place}/**/{pattern}"))
    return sorted(path for path in found if path.parent.resolve() == path.parent)


def _fault_in(folder: Path, run: Path) -> str | None:
    for path in sorted(folder.iterdir()):
        if path.is_file() and not _is_whole(path):
            return f"{path.relative_to(run).as_posix()} was damaged"
    for name in _still_needed(folder, Layout(run)):
        if not (folder / name).is_file():
            return f"{(folder / name).relative_to(run).as_posix()} was missing"
    return None


def _is_whole(path: Path) -> bool:
    """NumPy and torch write zip archives, whose checksums torch does not read."""
    with path.open("rb") as file:
        try:
            if path.suffix in (".npz", ".pt", ".zip"):
                return zipfile.ZipFile(file).testzip() is None
            if path.suffix == ".json":
                data = json.load(file)
                return path.name != RESULT or data["cpu_seconds"] >= 0
        except MemoryError:
            raise
        except Exception:
            return False
    return True


def _still_needed(folder: Path, paths: Layout) -> Iterator[str]:
    """The files that later jobs read. A stage or a bank loses its own when the next one is stored."""
    if folder in (*paths.probes(), *paths.banks()[-1:]):
        yield from (EPISODES, LOOPS)
    elif folder in paths.guide_plays():
        yield from (EPISODES, LOOPS) if read_json(folder / RESULT).get("kept") else ()
    elif is_stage(folder) and folder == stages(folder.parent)[-1] and folder.parent not in paths.tuning_trials():
        record = (result := read_json(folder / RESULT)).get("record")
        over = record and (record["holdout"] or (folder.parent / ANALYSIS).is_dir())
        yield from (file for file in result.get("files", STAGE_FILES) if record and not (over and file == CHECKPOINT))
        if record and not over and record.get("peak") not in (None, record["best"]):
            yield PEAK_POLICY


def _bound_up_with(folder: Path, paths: Layout) -> list[Path]:
    """The jobs that must be redone together, since each is made from files that the one before no longer has."""
    if is_stage(folder):
        return stages(folder.parent, done=False)
    return paths.banks() if folder in paths.banks() else [folder]
