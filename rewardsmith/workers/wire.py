"""What passes between a process and its child: lines of JSON, never pickles, since a worker is not trusted."""

import json
import math
import os
import queue
import subprocess
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import asdict
from typing import IO, Any, Self

from ..errors import NO_ROOM, Finding, RewardFault, RewardsmithError, unwritable
from .job import JobFailed

Message = dict[str, Any]

# Start-up hooks of the interpreter may print before a child can take the pipe for itself.
_MARK = b"\x1erewardsmith "
_POLL_SECONDS = 0.1


class Channel:
    """One end of a pair of pipes. Any thread may `send`, and one may `receive`.

    `on_end` is called, in another thread, when the other end closes.
    """

    def __init__(self, incoming: IO[bytes], outgoing: IO[bytes], on_end: Callable[[], None] = lambda: None) -> None:
        self._outgoing = outgoing
        self._sending = threading.Lock()
        self._messages: queue.SimpleQueue[Message | None] = queue.SimpleQueue()
        threading.Thread(target=self._read, args=(incoming, on_end), daemon=True).start()

    @classmethod
    def to_child(cls, process: subprocess.Popen[bytes]) -> Self:
        assert process.stdout is not None and process.stdin is not None
        return cls(process.stdout, process.stdin)

    @classmethod
    def to_parent(cls, on_end: Callable[[], None]) -> Self:
        """Takes the pipes off the standard streams, so that no print can reach them."""
        incoming, outgoing = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)
        return cls(incoming, outgoing, on_end)

    def send(self, message: Message) -> None:
        line = _MARK + json.dumps(message, default=_plain).encode() + b"\n"
        with self._sending, suppress(OSError, ValueError):  # `receive` finds out that the other end is gone.
            self._outgoing.write(line)
            self._outgoing.flush()

    def receive(self, timeout: float = math.inf, is_alive: Callable[[], bool] = lambda: True) -> Message | None:
        """The next message, or None if the other end is gone. Silence for `timeout` seconds raises `TimeoutError`."""
        polls = 0  # Not by the clock, which also runs while this process is suspended.
        while polls * _POLL_SECONDS < timeout:
            with suppress(queue.Empty):
                return self._messages.get(timeout=_POLL_SECONDS)
            if not is_alive():
                return None
            polls += 1
        raise TimeoutError

    def close(self) -> None:
        with suppress(OSError):
            self._outgoing.close()

    def _read(self, incoming: IO[bytes], on_end: Callable[[], None]) -> None:
        with incoming, suppress(ValueError):
            for line in incoming:
                _, mark, text = line.partition(_MARK)
                if mark:
                    self._messages.put(json.loads(text))
        self._messages.put(None)
        on_end()


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"A job's arguments and result must be JSON, but hold a {type(value).__name__}.")


def describe_error(error: BaseException) -> Message:
    """An exception as JSON. One that has no known cause becomes a bug, with its traceback."""
    if isinstance(error, RewardFault):
        return {"kind": "reward", "finding": asdict(error.finding)}
    if isinstance(error, JobFailed):
        return {"kind": "job", "code": error.code, "message": error.message}
    if isinstance(error, RewardsmithError):
        details = {name: value for name, value in vars(error).items() if isinstance(value, str | int | float | None)}
        return {"kind": "known", "classes": [_name(kind) for kind in type(error).__mro__], "details": details}
    if isinstance(error, OSError) and error.errno in NO_ROOM:
        return describe_error(unwritable(error.filename or "a worker's folder", error))
    return describe_error(RewardsmithError("bug", "".join(traceback.format_exception(error))))


def rebuild_error(described: Message) -> Exception:
    """The inverse of `describe_error`. It imports nothing: an unknown class becomes its nearest known base."""
    if described["kind"] == "reward":
        return RewardFault(Finding(**described["finding"]))
    if described["kind"] == "job":
        return JobFailed(described["code"], described["message"])
    known = {_name(kind): kind for kind in _with_subclasses(RewardsmithError)}
    kind = next(known[name] for name in described["classes"] if name in known)
    details = described["details"]
    error = kind.__new__(kind, details["code"], details["message"])
    vars(error).update(details)
    return error


def _with_subclasses(kind: type[RewardsmithError]) -> Iterator[type[RewardsmithError]]:
    yield kind
    for child in kind.__subclasses__():
        yield from _with_subclasses(child)


def _name(kind: type) -> str:
    return f"{kind.__module__}:{kind.__qualname__}"
