"""Giving a worker, whose caches start empty, the models and assets that the user has downloaded already.

It gets links to them in folders of its own, so it can add and lock files there but cannot change the user's.
"""

import os
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

# Under the user's cache folder. Hugging Face keeps its token outside `hub`.
_MODELS = ("huggingface/hub", "torch/hub")
# Isaac Lab mirrors remote assets in the temporary folder, by the scheme of their URL.
_ISAAC_LAB_ASSETS = ("https", "http", "omniverse", "asset_cache")
# Libraries rewrite their small records, so these are copied.
_RECORD_BYTES = 4096


def link_models(cache: Path) -> None:
    """`cache` is the worker's XDG_CACHE_HOME."""
    own = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser()
    for name in _MODELS:
        _link_files(own / name, cache / name)


def link_isaac_lab_assets(temporary: Path, lasting: Path | None) -> None:
    """What a worker downloads itself is kept in `lasting`, for the workers after it."""
    for name in _ISAAC_LAB_ASSETS:
        mirror = lasting / "isaaclab-assets" / name if lasting else temporary / name
        _link_files(Path(tempfile.gettempdir(), name), mirror)
        if lasting:
            mirror.mkdir(parents=True, exist_ok=True)
            (temporary / name).symlink_to(mirror)


def _link_files(source: Path, target: Path) -> None:
    """A folder that someone else owns is left out, as anyone can write to the temporary one."""
    with suppress(OSError):  # The env names what it then misses.
        if not hasattr(os, "getuid") or source.stat().st_uid == os.getuid():
            unwanted = shutil.ignore_patterns("*.lock", ".locks", "*.partial", "*.incomplete")
            shutil.copytree(source, target, symlinks=True, ignore=unwanted, copy_function=_link, dirs_exist_ok=True)


def _link(source: str, target: str) -> None:
    if not (file := Path(target)).exists():
        file.unlink(missing_ok=True)  # Its original is gone.
        if Path(source).stat().st_size <= _RECORD_BYTES:
            shutil.copy(source, file)
        else:
            file.symlink_to(source)
