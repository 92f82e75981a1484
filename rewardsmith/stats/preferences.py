"""What a judge's choices between two candidates say of who leads, and of the order of the rest."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple


class Choice(NamedTuple):
    """`leader` led when it was made, leaving this judge's choices aside."""

    better: str
    worse: str
    leader: str | None


class Preferences:
    """The `choices` are oldest first. A candidate takes the lead only by beating the leader, directly or by a chain.

    A choice that later ones contradict, on its pair or round a circle, no longer counts. `favourite` is the leader,
    once it has won a choice. `leader` is the one that leads now without them.
    """

    def __init__(self, choices: Sequence[Choice], leader: str | None) -> None:
        self.favourite: str | None = None
        # For each candidate, those that have beaten it, the earliest first.
        self._beaten_by: dict[str, list[str]] = {}
        for count, choice in enumerate(choices, 1):
            self._weigh(choices[:count])
            before = self.favourite or choice.leader or choice.better
            after = self._climb(before)
            self.favourite = after if after != before or before == choice.better else self.favourite
        if not self.favourite and leader and leader in self._beaten_by:
            self.favourite = self._climb(leader)

    def above(self, id: str) -> list[str]:
        """Those that beat it, directly and then through a chain."""
        found = list(self._beaten_by.get(id, ()))
        for each in found:
            found += [other for other in self._beaten_by.get(each, ()) if other not in found]
        return found

    def counts(self, better: str, worse: str) -> bool:
        return better in self._beaten_by.get(worse, ())

    def ordered(self, ids: Iterable[str]) -> list[str]:
        """The favourite, and then the rest in the order given, except that none comes before one that beats it."""
        left, order = sorted(ids, key=lambda id: id != self.favourite), []
        above = {id: set(self.above(id)) for id in left}
        while left:
            order.append(next(id for id in left if above[id].isdisjoint(left)))
            left.remove(order[-1])
        return order

    def _weigh(self, choices: Sequence[Choice]) -> None:
        self._beaten_by = {}
        for better, worse, _ in reversed(choices):
            if worse not in self.above(better) and not self.counts(better, worse):
                self._beaten_by.setdefault(worse, []).insert(0, better)

    def _climb(self, id: str) -> str:
        while id in self._beaten_by:
            id = self._beaten_by[id][0]
        return id
