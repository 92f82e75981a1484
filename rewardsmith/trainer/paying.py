"""What pays the policy in training: a candidate's code or a baseline."""

from collections.abc import Callable, Collection

import numpy as np

from ..core.guarded import GuardedReward
from ..core.reward import Terms
from ..envs.world import Transition

BASELINES: dict[str, Callable[[Transition], Terms]] = {
    "native": lambda moved: {"native": moved.native_reward},
    "sparse": lambda moved: (
        {"success": moved.s.success.astype(float)} if "success" in vars(moved.s) else {"score": np.asarray(moved.score)}
    ),
}


class Payer:
    """`reward` is Python source or the name of a baseline. `reads` lists the fields that it needs."""

    def __init__(self, reward: str, fields: Collection[str], num_envs: int) -> None:
        self._baseline = BASELINES.get(reward)
        self.reads: list[str] = []
        if not self._baseline:
            self._code = GuardedReward(reward, fields)
            self._memory, self.reads = self._code.memory(num_envs), self._code.reads

    def terms(self, moved: Transition) -> Terms:
        return self._baseline(moved) if self._baseline else self._code.terms(moved.s, moved.prev, self._memory)

    def restart(self, ids: np.ndarray) -> None:
        if not self._baseline:
            self._memory._restart(ids)
