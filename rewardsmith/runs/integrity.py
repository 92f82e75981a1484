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
from .layout import ANALYSIS, CHECKPOINT, EPISODES, LOOPS, PEAK_POLICY, RESULT, STAGE_FILES

# Only these are ever cleared, since people keep files of their own in a run's folder too.
_PLACES = (
    *("probe*", "signals", "untrained", "banks", "rounds", "calls", "candidates"),
    *("retrials", "confirm*", "tuning", "ablate", "clips"),
)
_PARTIAL = ".*.partial"


def clear_damage(run: Path) -> list[str]:
    """Remove each job with a damaged file, and what killed processes left half written. Returns a warning for each."""
    for partial in (*run.glob(_PARTIAL), *_own_files(run, _PARTIAL)):
        partial.unlink(missing_ok=True)
    # A pool's folder may be that of another process, which films. Pools clear up after one another.
    for abandoned in run.glob(".scratch/*"):
        if not abandoned.name.startswith("pool-") and abandoned.resolve() == abandoned:
            shutil.rmtree(abandoned, ignore_errors=True)
    warnings = []
    for folder in [result.parent for result in _own_files(run, RESULT)]:
        if folder.is_dir() and (fault := _fault_in(folder, run)):
            for job in _bound_up_with(folder):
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
    found = (path for place in _PLACES for path in run.glob(f"{place}/**/{pattern}"))
    return sorted(path for path in found if path.parent.resolve() == path.parent)


def _fault_in(folder: Path, run: Path) -> str | None:
    for path in sorted(folder.iterdir()):
        if path.is_file() and not _is_whole(path):
            return f"{path.relative_to(run).as_posix()} was damaged"
    for name in _still_needed(folder, run):
        if not (folder / name).is_file():
            return f"{(folder / name).relative_to(run).as_posix()} was missing"
    return None


def _is_whole(path: Path) -> bool:
    """NumPy and torch write zip archives, whose checksums torch does not read."""
    with path.open("rb") as file:
        try:
            if path.suffix in (".npz", ".pt"):
                return zipfile.ZipFile(file).testzip() is None
            if path.suffix == ".json":
                data = json.load(file)
                return path.name != RESULT or data["cpu_seconds"] >= 0
        except MemoryError:
            raise
        except Exception:
            return False
    return True


def _still_needed(folder: Path, run: Path) -> Iterator[str]:
    """The files that later jobs read. A stage or a bank loses its own when the next one is stored."""
    top, name = folder.relative_to(run).parts[0], folder.name
    if top.startswith("probe") or (top == "banks" and folder == max(_bound_up_with(folder), key=_number)):
        yield from (EPISODES, LOOPS)
    elif name.startswith("stage-") and top != "tuning" and _is_furthest(folder):
        record = read_json(folder / RESULT).get("record")
        over = record and (record["holdout"] or (folder.parent / ANALYSIS).is_dir())
        yield from (file for file in STAGE_FILES if record and not (over and file == CHECKPOINT))
        if record and not over and record.get("peak") not in (None, record["best"]):
            yield PEAK_POLICY


def _is_furthest(stage: Path) -> bool:
    return not any(_number(result.parent) > _number(stage) for result in stage.parent.glob(f"stage-[0-9]*/{RESULT}"))


def _bound_up_with(folder: Path) -> list[Path]:
    """The jobs that must be redone together, since each is made from files that the one before no longer has."""
    if folder.name.startswith("stage-"):
        return sorted(folder.parent.glob("stage-[0-9]*"), key=_number)
    return sorted(folder.parent.glob("[0-9]*"), key=_number) if folder.parent.name == "banks" else [folder]


def _number(folder: Path) -> int:
    return int(folder.name.rpartition("-")[2])
