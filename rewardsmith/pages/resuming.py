"""The child process that goes on with a run when the review page asks."""

import subprocess
import sys
import threading
from collections import deque
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from ..core.errors import InputError

MOST_LINES = 200
# Time for the child to stop its workers and record that it was interrupted.
GRACE_SECONDS = 10

_ENDINGS = {
    0: "Done.",
    1: "It found nothing usable.",
    2: "It could not go on.",
    3: "It stopped, and can be resumed.",
    70: "It hit a bug in rewardsmith.",
    130: "It was interrupted. Finished work is kept.",
}


@dataclass(frozen=True)
class Progress:
    """What the latest child has said, and its `ending` once it has one."""

    running: bool
    lines: list[str]
    ending: str


class Resumer:
    def __init__(self, run: Path) -> None:
        self._run, self._lock = run, threading.Lock()
        self._child: subprocess.Popen[str] | None = None
        self._lines: deque[str] = deque()

    def progress(self) -> Progress:
        status = self._child.poll() if self._child else None
        ending = "" if status is None else _ENDINGS.get(status, f"It ended with status {status}.")
        return Progress(self._child is not None and status is None, list(self._lines.copy()), ending)

    def start(self, rounds: int) -> None:
        """Resume the run, for `rounds` rounds in all."""
        with self._lock:
            if self.progress().running:
                raise InputError("run-busy", "The run is already going.")
            self._lines = deque(maxlen=MOST_LINES)
            # It stays in our process group, so that closing the terminal ends it too.
            self._child = subprocess.Popen(
                [sys.executable, "-m", "rewardsmith", "resume", str(self._run), "--rounds", str(rounds)],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                errors="replace",
                text=True,
            )
            threading.Thread(target=_collect, args=(self._child.stderr, self._lines), daemon=True).start()

    def stop(self, patience: float = 0.0) -> None:
        """End the child and wait for that. It has `patience` seconds to end unasked."""
        with self._lock:
            if (child := self._child) is None or _ends_within(child, patience):
                return
            child.terminate()
            try:
                _ends_within(child, GRACE_SECONDS)
            finally:
                child.kill()
                child.wait()


def _ends_within(child: subprocess.Popen[str], seconds: float) -> bool:
    try:
        child.wait(seconds)
    except subprocess.TimeoutExpired:
        return False
    return True


def _collect(stream: IO[str], lines: deque[str]) -> None:
    with stream:
        for line in stream:
            lines.append(line.rstrip())
