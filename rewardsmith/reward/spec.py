"""The reward of a training, as one value that can be hashed, stored and sent to a worker."""

import json
from dataclasses import astuple, dataclass
from pathlib import Path

from ..files import short_hash
from .combiners import COMBINERS, Combiner

# The env's own reward, and the task's measure of success as a reward.
BASELINES = ("native", "sparse")
COMBINER_STATE = "combiner.npz"


@dataclass(frozen=True)
class RewardSpec:
    """`source` is reward code, or the name of a baseline. `combiner` turns its terms into one number.

    The term `without` is still computed, since it may feed the memory of others, but counts as zero.
    """

    source: str
    combiner: str = "sum"
    without: str | None = None

    @property
    def is_baseline(self) -> bool:
        return self.source in BASELINES

    @property
    def digest(self) -> str:
        return short_hash(json.dumps(astuple(self)), 16)

    @property
    def stateful(self) -> bool:
        """Whether it depends on all of training so far, so that no stored episode can be re-scored."""
        return self.make_combiner().stateful

    @property
    def assets(self) -> tuple[str, ...]:
        """The files that hold what the reward has learned in training. They lie beside the policy that it taught."""
        return (COMBINER_STATE,) if self.stateful else ()

    def make_combiner(self, assets: Path | None = None) -> Combiner:
        """A fresh one, or one that goes on from the folder that `save_assets` wrote to."""
        combiner = COMBINERS["sum" if self.is_baseline else self.combiner]()
        if assets and combiner.stateful:
            combiner.load(assets / COMBINER_STATE)
        return combiner

    def save_assets(self, combiner: Combiner, folder: Path) -> None:
        for name in self.assets:
            combiner.save(folder / name)
