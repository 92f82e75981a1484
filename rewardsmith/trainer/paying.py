"""What pays the policy in training: a candidate's code through its combiner, or a baseline."""

from collections.abc import Callable, Collection

import numpy as np

from ..envs.task_env import Transition
from ..errors import InputError
from ..reward.combiners import COMBINERS
from ..reward.program import Terms
from ..reward.sandbox import GuardedReward


def _native(moved: Transition) -> Terms:
    if not np.isfinite(moved.native_reward).all():
        problem = "The baseline `native` needs the env's own reward to be one finite number at each step, and it is not"
        raise InputError("bad-task", f"{problem}. Have a wrapper make it one, or train a reward file, which does not.")
    return {"native": moved.native_reward}


BASELINES: dict[str, Callable[[Transition], Terms]] = {
    "native": _native,
    "sparse": lambda moved: {"success" if "success" in vars(moved.s) else "score": moved.sparse.astype(float)},
}


class Payer:
    """`reward` is Python source or the name of a baseline. `reads` lists the fields that it needs.

    The term `without` is still computed, since it may feed the memory of others, but counts as zero.
    """

    def __init__(
        self, reward: str, fields: Collection[str], num_envs: int, combiner: str = "sum", without: str | None = None
    ) -> None:
        self._baseline, self._without = BASELINES.get(reward), without
        self.combiner = COMBINERS["sum" if self._baseline else combiner]()
        self.native = reward == "native"
        self.reads: list[str] = []
        if not self._baseline:
            self._code = GuardedReward(reward, fields, combiner=combiner if without is None else "sum")
            self._memory, self.reads = self._code.memory(num_envs), self._code.reads

    def pay(self, moved: Transition) -> tuple[Terms, np.ndarray]:
        """This step's terms, and the reward that they make."""
        terms = self._baseline(moved) if self._baseline else self._code.terms(moved.s, moved.prev, self._memory)
        if self._without is not None:
            # Shaped only now, so that a clipped sum is the sum of what is left.
            kept = {name: np.zeros_like(values) if name == self._without else values for name, values in terms.items()}
            terms = self.combiner.shape(kept)
        return terms, self.combiner.pay(terms, moved.sparse)

    def restart(self, ids: np.ndarray) -> None:
        if not self._baseline:
            self._memory._restart(ids)
