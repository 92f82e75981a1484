"""What passes between the main process and a worker: lines of JSON, never pickles."""

import json
import traceback
from collections.abc import Iterator
from typing import Any

from ..errors import NO_ROOM, Finding, RewardFault, RewardsmithError, unwritable
from .job import JobFailed

Message = dict[str, Any]

# Start-up hooks of the interpreter may print before a worker can take the pipe for itself.
_MARK = b"\x1erewardsmith "
# torch, MuJoCo and C++ code report a failed allocation as some other error.
_NO_MEMORY = ("can't allocate memory", "cannot allocate memory", "could not allocate memory", "std::bad_alloc")


def encode(message: Message) -> bytes:
    return _MARK + json.dumps(message, default=_plain).encode() + b"\n"


def decode(line: bytes) -> Message | None:
    """The message on a line. None for stray output, or a line that its sender's death cut short."""
    _, mark, text = line.partition(_MARK)
    return json.loads(text) if mark and text.endswith(b"\n") else None


def describe_error(error: BaseException) -> Message:
    """An exception from a job, as JSON."""
    if isinstance(error, RewardFault):
        return {"kind": "fault", "finding": error.finding.to_dict()}
    if isinstance(error, RewardsmithError):
        details = {name: value for name, value in vars(error).items() if isinstance(value, str | int | float | None)}
        return {"kind": "known", "classes": [_name(kind) for kind in type(error).__mro__], "details": details}
    if isinstance(error, MemoryError) or any(sign in str(error).lower() for sign in _NO_MEMORY):
        return {"kind": "memory", "message": str(error)}
    if isinstance(error, OSError) and error.errno in NO_ROOM:
        return describe_error(unwritable(error.filename or "a worker's folder", error))
    return describe_error(RewardsmithError("bug", "".join(traceback.format_exception(error))))


def rebuild_error(described: Message, memory_gb: float) -> Exception:
    """The inverse of `describe_error`. It imports nothing: an unknown class becomes its nearest known base."""
    if described["kind"] == "fault":
        return RewardFault(Finding(**described["finding"]))
    if described["kind"] == "memory":
        cause = f" ({described['message']})" if described["message"] else ""
        return JobFailed(
            "memory",
            f"The job needed more than its {memory_gb:g} GB of memory{cause}. "
            "If that is expected, raise `memory_gb` under [sandbox] in the task file.",
        )
    known = {_name(kind): kind for kind in _family(RewardsmithError)}
    kind = next(known[name] for name in described["classes"] if name in known)
    details = described["details"]
    error = kind.__new__(kind, details["code"], details["message"])
    vars(error).update(details)
    return error


def _family(kind: type[RewardsmithError]) -> Iterator[type[RewardsmithError]]:
    yield kind
    for child in kind.__subclasses__():
        yield from _family(child)


def _name(kind: type) -> str:
    return f"{kind.__module__}:{kind.__qualname__}"


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"A job's arguments and result must be JSON, but hold a {type(value).__name__}.")
