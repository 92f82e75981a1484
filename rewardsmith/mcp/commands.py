"""Long work as commands in processes of their own, which go on if the client or the server goes away."""

import json
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from ..errors import InputError
from ..files import short_hash, write_text

_POLL_SECONDS = 0.2
# It holds the lock for as long as the command runs, and leaves the command's JSON under a name that marks it as done.
_HOLDER = """import pathlib, subprocess, sys, filelock
folder = pathlib.Path(sys.argv[1])
with filelock.FileLock(folder / "lock"), open(folder / "out", "wb") as out, open(folder / "log", "wb") as log:
    print(flush=True)
    subprocess.run([sys.executable, "-P", "-m", "rewardsmith", *sys.argv[2:], "--json"], stdout=out, stderr=log)
    out.close()
    (folder / "out").replace(folder / "done")
"""


class Commands:
    """Runs `rewardsmith` commands in `root`. The same arguments name the same command, for any server there."""

    def __init__(self, root: Path) -> None:
        self._root, self._folder = root, root / "runs" / ".mcp"
        self._starting = FileLock(self._folder / "starting.lock")

    def file_of(self, code: str) -> Path:
        """A file that holds `code`."""
        write_text(path := self._folder / "code" / f"{short_hash(code, 16)}.py", code)
        return path

    def result(self, arguments: Sequence[object], seconds: float) -> Any:
        """What the command printed, or None if it takes more than `seconds`. Asking again waits for the same one.

        A result is given once, so that a later call sees the files as they are then. An error is raised.
        """
        folder, deadline = self._folder_of(arguments), time.monotonic() + seconds
        self.start(arguments)
        while self.is_running(arguments):
            if time.monotonic() > deadline:
                return None
            time.sleep(_POLL_SECONDS)
        if (printed := self.take(arguments)) is None:
            raise InputError("interrupted", f"The work was ended from outside. Call again to repeat it. See {folder}.")
        return printed

    def start(self, arguments: Sequence[object]) -> None:
        """Unless it is running, or its result has yet to be taken."""
        (folder := self._folder_of(arguments)).mkdir(parents=True, exist_ok=True)
        with self._starting:
            if self.is_running(arguments) or (folder / "done").exists():
                return
            holder = subprocess.Popen(
                [sys.executable, "-P", "-c", _HOLDER, folder, *map(str, arguments)],
                cwd=self._root,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
                creationflags=getattr(subprocess, "DETACHED_PROCESS", 0),
            )
            assert holder.stdout
            with holder.stdout as said:
                said.readline()  # It has the lock.

    def is_running(self, arguments: Sequence[object]) -> bool:
        folder = self._folder_of(arguments)
        try:
            with FileLock(folder / "lock", timeout=2 * _POLL_SECONDS):
                return False
        except Timeout:
            return True

    def take(self, arguments: Sequence[object]) -> Any:
        """The result of a command that has ended, or None if it left none."""
        done = self._folder_of(arguments) / "done"
        try:
            text = done.read_text(encoding="utf-8")
            done.unlink()
        except FileNotFoundError:
            return None
        printed = json.loads(text) if text.strip() else None
        if printed and "error" in printed:
            raise InputError(printed["error"]["code"], printed["error"]["message"])
        return printed

    def last_line(self, arguments: Sequence[object]) -> str:
        """What the command last said of its progress."""
        log = self._folder_of(arguments) / "log"
        return log.read_text(errors="replace").strip().rpartition("\n")[2] if log.is_file() else ""

    def _folder_of(self, arguments: Sequence[object]) -> Path:
        return self._folder / short_hash(repr(list(map(str, arguments))), 16)
