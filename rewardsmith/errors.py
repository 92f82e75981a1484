"""The faults that reach a user as one message with an exit status, and the findings against a reward."""

import difflib
import errno
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

# For a damaged file that a job made.
REDO = "Restore it, or resume the run, which makes it again."
NO_ROOM = (errno.ENOSPC, errno.EDQUOT)


class RewardsmithError(Exception):
    """A fault with a known cause. `code` names its kind for programs."""

    exit_status = 70

    def __init__(self, code: str, message: str) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return self.message


class InputError(RewardsmithError):
    """The user's input or set-up is wrong."""

    exit_status = 2


class EnvLoadError(InputError):
    """The user's code raised while it was imported, or while it made the env."""


class RewardError(RewardsmithError):
    """A reward was refused, or failed while it was trained."""

    exit_status = 1


class Paused(RewardsmithError):
    """The work stopped and can be resumed. `status` is what the run shows meanwhile."""

    exit_status = 3

    def __init__(
        self, code: str, message: str, status: Literal["waiting", "over-budget", "interrupted"] = "waiting"
    ) -> None:
        super().__init__(code, message)
        self.status = status


def unwritable(place: Path | str, error: OSError) -> InputError:
    """A full disk or an unwritable folder, as a fault of the set-up."""
    said = f"Cannot write to {place}: {error.strerror or error}."
    if error.errno in NO_ROOM:
        return InputError("disk-full", f"{said} Finished work is kept. Free some space, and go on.")
    return InputError("unwritable", f"{said} Make it writable, or use a folder that is.")


@contextmanager
def writing_to(place: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise unwritable(place, error) from None


@contextmanager
def working_in(place: Path) -> Iterator[None]:
    """As `writing_to`, round work that also reads: only the faults that a write alone can meet are renamed."""
    try:
        yield
    except OSError as error:
        if error.errno in (*NO_ROOM, errno.EROFS):
            raise unwritable(place, error) from None
        raise


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence with the nearest valid name, or with the valid names where they are few."""
    names = sorted(known)
    if close := difflib.get_close_matches(name, names, n=1):
        return f"Did you mean `{close[0]}`?"
    shown = ", ".join(names[:24]) + (", ..." if len(names) > 24 else "")
    return f"Choose from: {shown}." if names else "There are none."


@dataclass(frozen=True)
class Finding:
    """One fault: `message` gives the evidence and `remedy` a likely fix. Only an error refuses a reward.

    `trace` has the lines of an episode that shows the fault. It plays no part in comparing findings, or in their text.
    """

    code: str
    message: str
    remedy: str = ""
    term: str | None = None
    line: int | None = None
    severity: Literal["error", "warning"] = "error"
    trace: list[str] = field(default_factory=list, compare=False, repr=False)

    def __str__(self) -> str:
        where = f" (line {self.line})" if self.line else ""
        return f"{self.code}{where}: {self.message} {self.remedy}".strip()


class RewardFault(Exception):
    """Reward code broke its contract while it ran."""

    def __init__(self, finding: Finding) -> None:
        super().__init__(str(finding))
        self.finding = finding
