"""Paying each member's slice of the envs by its own reward."""

from collections.abc import Sequence

import numpy as np

from ...envs.task_env import TaskEnv, Transition
from ...errors import RewardFault
from ...reward.program import State
from ..seat import Seat


class Payroll:
    """A member whose reward breaks is out: its envs are no longer `live`, and it is paid nothing."""

    def __init__(self, task_env: TaskEnv, seats: Sequence[Seat]) -> None:
        self._world, self._seats, self._width = task_env, seats, task_env.num_envs // len(seats)
        self.live: np.ndarray | None = None
        self.faults: dict[int, RewardFault] = {}

    def pay(self, moved: Transition) -> np.ndarray:
        """The rewards, with a row for each member."""
        rewards = np.zeros((len(self._seats), self._width))
        for member, seat in enumerate(self._seats):
            if member not in self.faults:
                try:
                    rewards[member] = seat.pay(_share(moved, self._envs(member), seat.payer.reads))
                except RewardFault as fault:
                    self.dismiss(member, fault)
        return rewards

    def close_episodes(self, done: np.ndarray) -> np.ndarray:
        """Record the episodes that have ended, and return their envs."""
        ended = np.flatnonzero(done if self.live is None else done & self.live)
        members, places = np.divmod(ended, self._width)
        for member in dict.fromkeys(members.tolist()):
            own = members == member
            self._seats[member].close_episodes(places[own], list(map(self._world.outcome, ended[own].tolist())))
        return ended

    def dismiss(self, member: int, fault: RewardFault) -> None:
        self.faults.setdefault(member, fault)
        self.live = np.ones(self._world.num_envs, bool) if self.live is None else self.live
        self.live[self._envs(member)] = False

    def _envs(self, member: int) -> slice:
        return slice(member * self._width, (member + 1) * self._width)


def _share(moved: Transition, envs: slice, reads: Sequence[str]) -> Transition:
    def rows(state: State) -> State:
        values = vars(state)
        return State({name: values[name][envs] for name in (*reads, "step", "success") if name in values})

    score = None if moved.score is None else moved.score[envs]
    return Transition(rows(moved.s), rows(moved.prev), moved.done[envs], score, moved.native_reward[envs])
