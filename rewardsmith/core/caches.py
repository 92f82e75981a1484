"""Where the user's cache is. It only saves time: anything in it may be missing, stale or unwritable."""

import os
from contextlib import suppress
from pathlib import Path


def cache_folder() -> Path:
    from platformdirs import user_cache_path

    return Path(os.environ.get("REWARDSMITH_CACHE") or user_cache_path("rewardsmith")).absolute()


def kernel_folder() -> Path | None:
    """The folder for Warp's compiled kernels, made if need be. None if it cannot be written."""
    folder = cache_folder() / "kernels"
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
    return folder if os.access(folder, os.W_OK) else None
