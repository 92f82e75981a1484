"""Keeping to the inside of a run folder, which may be somebody else's."""

import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from ..core.errors import InputError
from ..runs.candidate import Candidate
from ..runs.folder import RunFolder

# A page can do without these, and reads them only through `own_file`, or not at all.
_DISPENSABLE = {".md", ".mp4", ".jpg", ".py", ".npz", ".pt"}


class _ConfinedRun(RunFolder):
    """Forgets a candidate's stage unless it names a visible folder within the run."""

    def candidates(self) -> list[Candidate]:
        return [c if _leads_inward(c.stage or "") else replace(c, stage=None) for c in super().candidates()]


def open_confined(path: Path) -> RunFolder:
    """The run at `path`, refused if reading its records could lead out of it."""
    root = path.resolve()
    if (root / "run.json").is_file():
        for entry in _odd_entries(root):
            if entry.is_dir() or entry.suffix not in _DISPENSABLE:
                message = f"{entry} is a link or a special file, and a page reads only a run's own plain files."
                raise InputError("foreign-file", f"{message} Replace it with a copy, or remove it.")
    return _ConfinedRun(root)


def own_file(root: Path, *parts: str) -> Path | None:
    """The plain file at `parts`, if there is one and it lies under `root`."""
    try:
        path = root.joinpath(*parts).resolve()
        return path if path.is_relative_to(root) and path.is_file() else None
    except (OSError, ValueError, RuntimeError):
        return None


def _leads_inward(name: str) -> bool:
    return not Path(name).anchor and not any(part.startswith(".") for part in Path(name).parts)


def _odd_entries(root: Path) -> Iterator[Path]:
    folders = [str(root)]
    while folders:
        try:
            entries = list(os.scandir(folders.pop()))
        except FileNotFoundError:
            continue  # A run that is going moves folders into place.
        for entry in entries:
            if entry.is_dir(follow_symlinks=False):
                # Workers keep what they like in the scratch folder, and nothing reads it.
                folders += [] if entry.path == str(root / ".scratch") else [entry.path]
            elif not entry.is_file(follow_symlinks=False):
                yield Path(entry.path)
