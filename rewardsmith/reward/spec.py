"""The reward of a training, as one value that can be hashed, stored and sent to a worker."""

import ast
import json
from collections.abc import Callable, Collection, Mapping
from dataclasses import astuple, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from ..files import short_hash
from . import method_terms
from .combiners import COMBINERS, Combiner
from .method import LEARNED_ARRAYS, Method
from .program import Memory, Program, Reward, State, Terms, checked_terms
from .sandbox import GuardedReward
from .source import names_read

# The env's own reward, and the task's measure of success as a reward.
BASELINES = ("native", "sparse")
COMBINER_STATE = "combiner.npz"


@dataclass(frozen=True)
class RewardSpec:
    """`source` is reward code, or the name of a baseline. `combiner` turns its terms into one number.

    The term `without` is still computed, since it may feed the memory of others, but counts as zero.
    A `method` blends the terms or adds learned ones. Once those are `frozen`, their arrays are in `learned`.
    """

    source: str
    combiner: str = "sum"
    without: str | None = None
    method: Method | None = None
    learned: dict[str, Any] | None = field(default=None, hash=False)

    @property
    def is_baseline(self) -> bool:
        return self.source in BASELINES

    @property
    def digest(self) -> str:
        return short_hash(json.dumps(astuple(self)[: None if self.method else 3]), 16)

    @property
    def stateful(self) -> bool:
        """Whether it depends on all of training so far, so that no stored episode can be re-scored."""
        return self.make_combiner().stateful or (self.learns and self.learned is None)

    @property
    def learns(self) -> bool:
        return bool(self.method and self.method.learns)

    @property
    def assets(self) -> tuple[str, ...]:
        """The files that hold what the reward has learned in training. They lie beside the policy that it taught."""
        return (LEARNED_ARRAYS,) if self.learns else (COMBINER_STATE,) * self.stateful

    def frozen(self, assets: Path) -> "RewardSpec":
        """With its learned terms as they are in this folder, so that stored episodes can be scored."""
        if not self.learns:
            return self
        with np.load(assets / LEARNED_ARRAYS) as file:
            return replace(self, learned={name: array.tolist() for name, array in file.items()})

    def load(
        self,
        fields: Collection[str],
        transform: Callable[[ast.Module], ast.Module] | None = None,
        extra: Mapping[str, object] = {},
        learned: method_terms.Arrays | None = None,
    ) -> GuardedReward:
        """Its code behind the allow-list. Learned terms read `learned`, or else the frozen arrays, or else are zero."""
        reward = GuardedReward(self.source, fields, transform, extra, self.combiner)
        if not (method := self.method):
            return reward
        arrays = learned or {name: np.array(values) for name, values in (self.learned or {}).items()}
        if not arrays:
            method = replace(method, reward_model="none", imitation="none", novelty="none")
        designed = Program(reward._function, reward._declared)

        def designed_reward(s: State, prev: State, mem: Memory) -> Terms:
            returned = designed(s, prev, mem)
            if self.learns and isinstance(returned, dict) and not returned:
                return {} if arrays else {"learned": np.zeros(mem._count)}
            terms = checked_terms(returned, mem._count)
            reward.require_finite(terms, s, prev)
            reward.designed_terms = {name: term for name, term in terms.items() if name != self.without}
            return reward.designed_terms

        memory, functions = method.code()
        scope = {**vars(method_terms), "LEARNED": arrays, "designed_reward": designed_reward}
        exec(f"MEMORY = {{{memory}}}\n{functions}", scope)
        Reward.__init__(reward, scope["reward"], {**designed._declared, **scope["MEMORY"]})
        reads = {*reward.reads, *(names_read(functions) or ())}
        reward.reads = [name for name in fields if name in reads]
        return reward

    def make_combiner(self, assets: Path | None = None) -> Combiner:
        """A fresh one, or one that goes on from the folder that `save_assets` wrote to."""
        combiner = COMBINERS["sum" if self.is_baseline else self.combiner]()
        if assets and combiner.stateful:
            combiner.load(assets / COMBINER_STATE)
        return combiner

    def save_assets(self, combiner: Combiner, folder: Path) -> None:
        if combiner.stateful:
            combiner.save(folder / COMBINER_STATE)
