"""Telling the files of a user's project from those of Python, of installed packages and of the system."""

import os
import sys
import sysconfig
from functools import cache
from pathlib import Path

_OURS = Path(__file__).parents[1]
_INSTALLED = {"site-packages", "dist-packages"}
_SYSTEM = ("/proc", "/sys", "/dev", "/etc", "/usr", "/lib", "/run", "/System", "/Library", "/nix")
_BOOKKEEPING = (".egg-info", ".dist-info", "__pycache__")


@cache
def is_library(path: str) -> bool:
    """Whether it belongs to Python or to an installed package. One that is installed as editable is the user's."""
    file = Path(path)
    return not _INSTALLED.isdisjoint(file.parts) or any(map(file.is_relative_to, _library_folders()))


def is_users(path: str, folder: str) -> bool:
    """Whether the file at the absolute `path` may be part of the project whose task is in `folder`."""
    file, home = Path(path), Path(folder)
    system, libraries = map(Path, (*_SYSTEM, sys.prefix, sys.base_prefix)), (_OURS, *_library_folders())
    if any(file.is_relative_to(top) and not home.is_relative_to(top) for top in system):
        return False
    # A bundled task lies within a library, whose other files are not the task's.
    if any(
        file.is_relative_to(top) and not (home.is_relative_to(top) and file.is_relative_to(home)) for top in libraries
    ):
        return False
    own = [
        part for part in Path(os.path.relpath(file, home) if file.drive == home.drive else file).parts if part != ".."
    ]
    if not _INSTALLED.isdisjoint(own) or any(part.endswith(_BOOKKEEPING) for part in own):
        return False
    # Hidden folders outside a project hold caches, settings and keys.
    inside = file.is_relative_to(home) and not Path("~").expanduser().is_relative_to(home)
    return inside or not any(part.startswith(".") for part in own[:-1])


@cache
def _library_folders() -> list[Path]:
    """With any that `pip install --target` has filled."""
    filled = [Path(entry) for entry in sys.path if entry and any(Path(entry).glob("*.dist-info"))]
    return [*(Path(sysconfig.get_path(name)) for name in ("stdlib", "platstdlib")), *filled]
