"""The faults that are reported to a user as one message, each with its exit status."""

import difflib
from collections.abc import Iterable
from typing import Literal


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


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence with the nearest valid name, or with the valid names where they are few."""
    names = sorted(known)
    if close := difflib.get_close_matches(name, names, n=1):
        return f"Did you mean `{close[0]}`?"
    shown = ", ".join(names[:24]) + (", ..." if len(names) > 24 else "")
    return f"Choose from: {shown}." if names else "There are none."
