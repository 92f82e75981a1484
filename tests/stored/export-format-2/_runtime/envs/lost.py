"""Episodes that an exception in the env cut short. A few are counted, and more stop the work."""

from collections.abc import Hashable

from ..core.errors import InputError

MOST_LOST_SHARE = 0.05
# So many more are allowed, since among a few episodes a rare fault can bunch up.
_SLACK = 3

# The message of each episode that this process has lost. A worker empties it after each job.
messages: list[str] = []


class LostEpisodes:
    """Holds one set of envs to the limit. `started` counts their episodes."""

    def __init__(self) -> None:
        self.started = 0
        self._lost: set[Hashable] = set()

    def note(self, message: str, seed: int | None) -> None:
        """An episode that is played again from the same seed, and breaks again, counts against the limit once."""
        messages.append(message)
        self._lost.add(object() if seed is None else seed)
        if len(self._lost) > _SLACK + MOST_LOST_SHARE * self.started:
            count = f"{len(self._lost)} of {self.started} episodes ended in an exception"
            raise InputError("env-error", f"{message}\n{count}, and the limit is {MOST_LOST_SHARE:.0%}.")
