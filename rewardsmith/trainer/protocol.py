"""What a training job needs of an RL algorithm."""

from pathlib import Path
from typing import Protocol

from ..data.policy import NumpyPolicy
from ..errors import InputError


class Trainer(Protocol):
    """One policy in training. Schedules span the whole plan, however it is cut into stages."""

    def advance(self, iteration: int) -> None:
        """Train until this many of the plan's iterations are done."""

    def network(self) -> NumpyPolicy:
        """The current policy, to evaluate or to keep."""

    def imitate(self, network: NumpyPolicy) -> None:
        """Start from an earlier policy. Its value function was for another reward, and is not taken over."""

    def save(self, path: Path) -> None:
        """Write all that `load` needs to go on, as tensors and numbers only."""

    def load(self, path: Path) -> None: ...


def require_same_layout(theirs: NumpyPolicy, ours: NumpyPolicy) -> None:
    if theirs.layout != ours.layout:
        raise InputError(
            "bad-start",
            f"The earlier policy is {theirs.layout}, and this task's is {ours.layout}. Keep the observation, the "
            "actions, `train.algo` and `train.net` the same, or give --from only the reward file.",
        )
