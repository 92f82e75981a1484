"""Episodes in a vector env that cannot reset single envs."""

import numpy as np

from .sim import Sim, innermost


class Waves:
    """The whole batch is reset when all the episodes that began at its last reset, the `first`, have ended.

    Until then, an env whose episode has ended is `idle` until it has reset itself. Its next episode may be cut by the
    end of the wave, so it is learned from but not counted: those that were not cut would be the short ones.
    """

    def __init__(self, sim: Sim) -> None:
        self._sim = innermost(sim)
        self.idle, self.first = np.zeros(sim.num_envs, bool), np.ones(sim.num_envs, bool)

    def after_step(self, done: np.ndarray, wanted: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        """The rows that no later row continues, and the envs to restart now. Only `wanted` envs are waited for."""
        self.first = self.first & ~done & (True if wanted is None else wanted)
        if not self.first.any():
            self.idle, self.first = np.zeros_like(done), np.ones_like(done)
            return self.first, np.arange(len(done))
        over = self.idle | done
        self.idle = over & ~self._sim.fresh
        return over, np.flatnonzero(over & ~self.idle)
