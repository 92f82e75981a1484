"""What the envs of an external trainer record, from whichever processes it runs them in.

They share a folder. Each process counts its steps in a file of its own, and appends their terms and episodes to a
common one. A process may be killed without notice, so the count is always up to date, and the rest nearly so.
"""

import json
import mmap
import os
import struct
from collections.abc import Iterator
from contextlib import suppress
from functools import reduce
from pathlib import Path

from ..data.episodes import Outcome
from ..data.metrics import CurvePoint
from ..files import write_json
from ..reward.program import Terms
from ..workers.wire import describe_error, rebuild_error
from .hyperparameters import CURVE_POINTS
from .reward_manager import CurveLog

_COUNT = struct.Struct("q")
_CHUNKS, _FAULT = "chunks.jsonl", "fault.json"


class StepWriter:
    """One process's part. It appends a chunk after every `chunk` steps."""

    def __init__(self, folder: Path, chunk: int) -> None:
        self._folder, self._chunk, self._log, self.steps = folder, chunk, CurveLog(), 0
        with (folder / f"{os.getpid()}-{os.urandom(4).hex()}.count").open("w+b") as file:
            file.truncate(_COUNT.size)
            self._count = mmap.mmap(file.fileno(), _COUNT.size)

    def add(self, terms: Terms, episode: tuple[Outcome, float] | None) -> None:
        self.steps += 1
        _COUNT.pack_into(self._count, 0, self.steps)
        self._log.pending.append(terms)
        self._log.episodes += [episode] if episode else []
        if len(self._log.pending) >= self._chunk:
            self.flush()

    def flush(self) -> None:
        log, self._log = self._log, CurveLog()
        if log.pending:
            log.sum_pending()
            # Unbuffered, so that a line is one write and those of other processes cannot cut into it.
            with (self._folder / _CHUNKS).open("ab", buffering=0) as file:
                file.write(f"{log.to_json()}\n".encode())


class StepLog:
    """All that has been recorded in `folder`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def steps(self) -> int:
        return sum(
            _COUNT.unpack(path.read_bytes().ljust(_COUNT.size, b"\0"))[0] for path in self.folder.glob("*.count")
        )

    def note_fault(self, error: Exception) -> None:
        """The trainer may catch the exception, or lose it with a subprocess."""
        if not (self.folder / _FAULT).exists():
            write_json(self.folder / _FAULT, describe_error(error))

    def fault(self) -> Exception | None:
        path = self.folder / _FAULT
        return rebuild_error(json.loads(path.read_bytes())) if path.exists() else None

    def curve(self, steps: int) -> list[CurvePoint]:
        """Even stretches of a training that took `steps`."""
        total, done = sum(chunk.count for chunk in self._chunks()), 0
        points, stretch = [], CurveLog()
        for chunk in self._chunks():
            stretch.merge(chunk)
            before, done = done, done + chunk.count
            if done * CURVE_POINTS // total > before * CURVE_POINTS // total:
                points.append(stretch.point(round(steps * min(done / total, 1))))
                stretch = CurveLog()
        return points

    def whole(self, steps: int) -> CurvePoint:
        """All of it as one point."""
        return reduce(CurveLog.merge, self._chunks(), CurveLog()).point(steps)

    def _chunks(self) -> Iterator[CurveLog]:
        with suppress(FileNotFoundError), (self.folder / _CHUNKS).open() as file:
            yield from (CurveLog.from_json(line) for line in file if line.endswith("\n"))
