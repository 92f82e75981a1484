"""What the runner needs of an RL algorithm. To add one, write a class that follows `Learner`, and list it here."""

import pkgutil
from typing import Any, Protocol

from ..data.policy import NumpyPolicy
from ..task.settings import TrainSettings
from .config import TrainConfig
from .vec_env import VecEnv

# By `train.trainer` and `train.algo`. Each is imported on first use, since torch takes seconds to load.
LEARNERS = {
    ("auto", "ppo"): "ppo:PPO",
    ("population", "ppo"): "ppo:PPO",
    ("sb3", "ppo"): "sb3:Sb3Learner",
    ("auto", "sac"): "sb3:Sb3Learner",
    ("sb3", "sac"): "sb3:Sb3Learner",
}


class Learner(Protocol):
    """K policies in training. Policy k acts in the envs of trial k, and draws its random numbers from `seeds[k]`."""

    def __init__(self, env: VecEnv, config: TrainConfig, settings: TrainSettings, seeds: list[int]) -> None: ...

    def learn(self, until: int) -> None:
        """Train until this many iterations are done. Schedules span all of `config.iterations`."""

    def policy(self, k: int) -> NumpyPolicy:
        """A copy of the current policy, to evaluate or to keep."""

    def warm_start(self, k: int, policy: NumpyPolicy) -> None:
        """Start from a policy of the same layout. Its value function was for another reward, and is not given."""

    def state_dict(self, k: int) -> dict[str, Any]:
        """All that is needed to go on, as nested dicts of NumPy arrays and numbers."""

    def load_state_dict(self, k: int, state: dict[str, Any]) -> None:
        """Numbers come back as arrays with no axes. The state may have been saved at another k."""


def make_learner(env: VecEnv, config: TrainConfig, settings: TrainSettings, seeds: list[int]) -> Learner:
    kind: type[Learner] = pkgutil.resolve_name(f"{__package__}.{LEARNERS[settings.trainer, settings.algo]}")
    return kind(env, config, settings, seeds)
