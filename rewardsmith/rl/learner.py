"""What the runner needs of an RL algorithm. To add one, write a class that follows `Learner`, and name it in
`ALGORITHMS` (rl/config.py).
"""

import pkgutil
from typing import Any, Protocol

from ..data.policy import NumpyPolicy
from ..task.settings import TrainSettings
from .config import ALGORITHMS
from .hyperparameters import TrainConfig
from .vec_env import VecEnv


class Learner(Protocol):
    """K policies in training. Policy k acts in the envs of trial k, and draws its random numbers from `seeds[k]`.

    If the numbers of one policy go wrong, `env.dismiss(k, fault)` ends its trial and spares the others.
    """

    def __init__(self, env: VecEnv, config: TrainConfig, settings: TrainSettings, seeds: list[int]) -> None: ...

    def learn(self, until: int) -> None:
        """Train until this many iterations are done. Schedules run over `config.span` of them."""

    def policy(self, k: int) -> NumpyPolicy:
        """A copy of the current policy, to evaluate or to keep."""

    def warm_start(self, k: int, policy: NumpyPolicy) -> None:
        """Start from a policy of the same layout. Its value function was for another reward, and is not given."""

    def state_dict(self, k: int) -> dict[str, Any]:
        """All that is needed to go on, as nested dicts of NumPy arrays and numbers."""

    def load_state_dict(self, k: int, state: dict[str, Any]) -> None:
        """Numbers come back as arrays with no axes. The state may have been saved at another k."""


def make_learner(env: VecEnv, config: TrainConfig, settings: TrainSettings, seeds: list[int]) -> Learner:
    # A stored config with no `updates` is from a release in which every SAC was SB3's.
    trainer = "sb3" if settings.algo == "sac" and not config.updates else settings.trainer
    kind: type[Learner] = pkgutil.resolve_name(f"{__package__}.{ALGORITHMS[settings.algo].learners[trainer]}")
    return kind(env, config, settings, seeds)
