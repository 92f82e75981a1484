"""The user's cache of explorations. It only saves time: a file may be missing, stale or unwritable."""

import hashlib
import os
import shutil
import threading
from contextlib import suppress
from pathlib import Path

from ..files import cache_folder
from ..task.settings import Task
from .project import digests

MOST_FILES = 100
# Raise this when the explorer changes what it finds.
_EXPLORER = 2


def leads_path(task: Task) -> Path:
    settings = task.to_dict()
    what = [settings[key] for key in ("env", "horizon", "env_kwargs", "fields", "measure", "episode")]
    what += [digests(task), task.train.observe, task.train.sim, task.critic.explore_steps, _EXPLORER]
    return cache_folder() / f"leads-{hashlib.sha256(repr(what).encode()).hexdigest()[:24]}.npz"


def keep_leads(found: Path, path: Path) -> None:
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(found, partial := path.with_suffix(f".{os.getpid()}-{threading.get_ident()}.partial"))
        partial.replace(path)
        for old in sorted(path.parent.glob("leads-*"), key=lambda file: file.stat().st_mtime)[:-MOST_FILES]:
            old.unlink()
