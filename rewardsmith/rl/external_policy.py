"""Playing the policy that an external trainer returned: one real env, and one episode after another."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import gymnasium as gym
import numpy as np

from ..data.episodes import Episode
from ..envs.loading import Loader, blame
from ..envs.play import play
from ..envs.seeding import seed_globals
from ..errors import InputError
from ..task.settings import Task
from ..workers.working_copy import in_use
from .gym_env import BAD_TRAINER, BadAction, RewardEnv, SingleEnv

# SB3's vector wrappers that change neither observations nor actions, or whose change `ModelPolicy` makes too.
_FOLLOWED = ("VecNormalize", "VecMonitor", "VecTransposeImage", "VecCheckNan", "VecVideoRecorder")


class ModelPolicy:
    """Anything with SB3's `predict`, with its recurrent state and the statistics of its `VecNormalize`."""

    def __init__(self, model: Any, deterministic: bool) -> None:
        self._model, self._deterministic, self._takes = model, deterministic, _parameters(model.predict)
        self._normalizer = model.get_vec_normalize_env() if hasattr(model, "get_vec_normalize_env") else None
        self._state: Any = None

    def reset(self) -> None:
        self._state = None

    def __call__(self, obs: Any, action_masks: np.ndarray | None = None) -> Any:
        offered = {"state": self._state, "deterministic": self._deterministic, "action_masks": action_masks}
        obs = self._normalizer.normalize_obs(obs) if self._normalizer else obs
        action = self._model.predict(obs, **{name: value for name, value in offered.items() if name in self._takes})
        if "state" in self._takes:
            action, self._state = action
        return action


class ExternalPolicy:
    """`policy(obs)`. It gets `action_masks` if it has that parameter, and its `reset()`, if any, starts an episode.

    `steps` counts those that it has played.
    """

    def __init__(self, returned: Any, task: Task, on_step: Callable[[], None] = lambda: None) -> None:
        self._name, self._on_step, self.steps = task.train.trainer, on_step, 0
        if inspect.ismethod(returned) and returned.__name__ == "predict":
            returned = returned.__self__
        if hasattr(returned, "predict"):
            if wrapper := next(_changing_wrappers(getattr(returned, "env", None)), None):
                problem = f"returned a model that was trained under {wrapper}, which the model does not apply"
                remedy = "Return a function that takes the observations of make_env(), and gives its actions"
                raise InputError(BAD_TRAINER, f"The trainer {self._name} {problem}. {remedy}.")
            returned = ModelPolicy(returned, not task.train.sample_actions)
        self._policy, self._takes_masks = returned, "action_masks" in _parameters(returned)

    def play(self, task: Task, seeds: Sequence[int], reads: list[str] | None) -> list[Episode]:
        """The global generators are seeded for each episode, as they are when it is replayed for a clip."""
        with open_single(task, reads) as single:
            episodes = []
            for seed in seeds:
                seed_globals(seed)
                episodes += play(single.task_env, [seed], lambda *_: self.act(single), "policy")
            return episodes

    def act(self, single: SingleEnv) -> np.ndarray:
        """The rows to apply."""
        single.require_legal_action()
        self.steps += 1
        self._on_step()
        whose = f"The policy from the trainer {self._name}"
        try:
            with in_use.set(by_trainer=True):
                if single.task_env.state.step[0] == 0 and hasattr(self._policy, "reset"):
                    self._policy.reset()
                action = self._policy(single.obs, **({"action_masks": single.masks} if self._takes_masks else {}))
        except (Exception, SystemExit) as error:
            remedy = "It is called with one observation of make_env(), which is no batch and no tensor."
            raise blame(BAD_TRAINER, whose, error, remedy if isinstance(error, TypeError) else "") from None
        try:
            return single.rows(_without_state(action, single.sim.action_space))
        except BadAction as error:
            raise InputError(BAD_TRAINER, f"{whose} gave an action {error}.{defined_at(self._policy)}") from None


@contextmanager
def open_single(task: Task, reads: list[str] | None) -> Iterator[SingleEnv]:
    loader = Loader(task)
    single = SingleEnv(task, loader, loader.env_factory()(), reads)
    with single.task_env:
        yield single


def defined_at(function: Any) -> str:
    """A line that says where, if that is the user's code."""
    for each in (function, getattr(function, "forward", None), type(function).__call__):
        if (code := getattr(each, "__code__", None)) and not str(each.__module__).startswith("rewardsmith"):
            return f"\n  {code.co_filename}, line {code.co_firstlineno}, in {code.co_name}"
    return ""


def _parameters(function: Any) -> set[str]:
    with suppress(TypeError, ValueError):
        return set(inspect.signature(getattr(function, "forward", function)).parameters)
    return set()


def _without_state(action: Any, space: gym.Space) -> Any:
    """SB3's `predict` gives the action with a state, which is None or a tuple."""
    match action:
        case tuple([first, None]):
            return first
        case tuple([first, tuple()]) if not isinstance(space, gym.spaces.Tuple):
            return first
    return action


def _changing_wrappers(env: Any) -> Iterator[str]:
    """Those between an SB3 model and our env that change what it sees or does."""
    while hasattr(env, "venv"):
        if type(env).__name__ not in _FOLLOWED:
            yield type(env).__name__
        env = env.venv
    env = getattr(env, "envs", [None])[0]
    while isinstance(env, gym.Wrapper) and not isinstance(env, RewardEnv):
        spaces = (env.observation_space, env.action_space), (env.env.observation_space, env.env.action_space)
        if isinstance(env, gym.ObservationWrapper | gym.ActionWrapper) or spaces[0] != spaces[1]:
            yield type(env).__name__
        env = env.env
