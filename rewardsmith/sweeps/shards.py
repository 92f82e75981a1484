"""Dividing a sweep's cells, and its money, among processes that share its folder."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from filelock import FileLock, Timeout

from ..core.errors import InputError
from ..llm.budget import Budget
from ..llm.endpoint import DEFAULT_URLS
from ..llm.ledger import charged
from .plan import Planned

T = TypeVar("T")


@dataclass(frozen=True)
class Shard:
    """Every `count`th cell, from the one at `index`."""

    index: int = 0
    count: int = 1

    @classmethod
    def parse(cls, text: str | None) -> "Shard":
        """`N/N` is `0/N`, so that an array may count from 0 or from 1."""
        found = re.fullmatch(r"([0-9]{1,6})/([0-9]{1,6})", "0/1" if text is None else text.strip())
        if not found or int(found[1]) > int(found[2]) or not int(found[2]):
            raise InputError("bad-flag", f"--shard is `{text}` but should be I/N with I from 0 to N-1, such as 2/8.")
        return cls(int(found[1]) % int(found[2]), int(found[2]))

    def of(self, cells: Sequence[T]) -> Sequence[T]:
        return cells[self.index :: self.count]

    @contextmanager
    def held(self, dir: Path) -> Iterator[None]:
        """Keep out any process that would take the same cells, and spend the same money."""
        locks = dir / ".locks"
        locks.mkdir(parents=True, exist_ok=True)
        try:
            with FileLock(locks / f"{self.index}-of-{self.count}", timeout=1):
                for other in locks.glob("*-of-*"):
                    if not other.name.endswith(f"-of-{self.count}"):
                        # Its other shards are looking too, each for a moment.
                        with FileLock(other, timeout=2):
                            pass
                yield
        except Timeout:
            message = f"Another process is working on these cells of {dir}. Shards that run together need the same N."
            raise InputError("run-busy", message) from None

    def budget(self, max_usd: float, planned: Sequence[Planned], dir: Path) -> Budget:
        """This shard's part of the limit, which goes by its number of cells with a paid model.

        What is left of every part shrinks alike where that is needed to keep the whole within the limit: after
        spending under another N, or on cells that have left the grid.
        """
        spent = {path.parent.name: charged(path) for path in dir.glob("cells/*/calls")}
        if self.count == 1:
            return Budget(max_usd, sum(spent.values()))
        shards = [Shard(index, self.count).of(planned) for index in range(min(self.count, len(planned)))]
        paid = [sum(each.provider in DEFAULT_URLS for each in cells) for cells in shards]
        used = [sum(spent.get(each.cell.name, 0.0) for each in cells) for cells in shards]
        left = [max(0.0, max_usd * count / (sum(paid) or 1) - usd) for count, usd in zip(paid, used, strict=True)]
        if self.index >= len(shards):
            return Budget(0.0, 0.0)
        scale = min(1.0, max(0.0, max_usd - sum(spent.values())) / (sum(left) or 1.0))
        return Budget(used[self.index] + left[self.index] * scale, used[self.index])
