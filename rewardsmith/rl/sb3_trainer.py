"""Any algorithm of Stable-Baselines3 or sb3-contrib, with `[train.kwargs]`, as an external trainer.

The model takes the env's own observations and gives its own actions wherever SB3 supports their spaces.
"""

import inspect
import pkgutil
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.noise import NormalActionNoise
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecMonitor, VecNormalize

from ..envs.play import play
from ..envs.spaces import Actions, Observations
from ..errors import InputError, suggest
from ..runs.layout import MODEL, NORMALIZER, POLICY
from ..task.settings import Task
from .config import ALGORITHMS
from .external_policy import ExternalPolicy, ModelPolicy, open_single
from .hyperparameters import TrainConfig
from .sb3 import REPLAY_SIZE, resolved_arguments
from .sb3_actor import to_numpy_policy

# Each setting of `[train]`, and the argument that it stands for.
_ARGUMENTS = {"learning_rate": "learning_rate", "minibatch": "batch_size", "entropy": "ent_coef", "rollout": "n_steps"}
_CLASSES = {
    "activation_fn": (torch.nn.modules.activation, torch.nn.Module),
    "optimizer_class": (torch.optim, torch.optim.Optimizer),
}
# SB3's convolutions need an image with sides this long.
_SHORTEST_SIDE = 36
# That of the TD3 paper. Without noise, these algorithms do not explore at all.
_ACTION_NOISE = {"td3": 0.1, "ddpg": 0.1}
_CHECKED_EPISODES = 2
_KINDS = {bool: "true or false", int: "a number", float: "a number", list: "a list"}


class Sb3Trainer:
    """`train(make_env, steps, seed)`, which keeps its `model` for `save`."""

    def __init__(self, task: Task, config: TrainConfig) -> None:
        self._task, self._config, self._kwargs = task, config, dict(task.train.kwargs)
        self._algo = "maskable_ppo" if task.probed.masked else task.train.algo
        self._class = pkgutil.resolve_name(ALGORITHMS[self._algo].sb3)
        self._parameters = inspect.signature(self._class).parameters
        self._normalize = _normalize_arguments(self._kwargs.pop("normalize", True))
        self.model: Any = None

    def __call__(self, make_env: Callable[[], gym.Env], steps: int, seed: int) -> Callable[..., Any]:
        self.build(make_env, seed)
        rollout = self.model.n_envs * (self.model.n_steps if hasattr(self.model, "rollout_buffer") else 1)
        masking = {"use_masking": self._task.probed.masked} if self._algo == "maskable_ppo" else {}
        self.model.learn(max(steps // rollout, 1) * rollout, **masking)
        self.model.env.close()
        return self._policy(not self._task.train.sample_actions)

    def build(self, make_env: Callable[[], gym.Env], seed: int, envs: int | None = None) -> None:
        """Make the model, which shows most faults in the arguments."""
        with make_env() as env:
            self._adapter = adapter = _Adapter(env, self._task)
        arguments, envs = self._arguments(), envs or self._envs()
        kind = SubprocVecEnv if self._task.probed.shares_simulator and envs > 1 else DummyVecEnv
        vec_env: Any = VecMonitor(kind([lambda: adapter.wrap(make_env())] * envs))
        if self._normalize is not None:
            space, gamma = vec_env.observation_space, arguments.get("gamma", self._task.train.gamma)
            keys = [key for key, part in space.items() if _is_vector(part)] if isinstance(space, spaces.Dict) else None
            usual = {"norm_obs": bool(keys) or _is_vector(space), "norm_obs_keys": keys or None, "gamma": gamma}
            vec_env = VecNormalize(vec_env, **usual | self._normalize)
        with warnings.catch_warnings(action="ignore"):
            self.model = self._class(env=vec_env, seed=seed, **arguments)

    def save(self, folder: Path) -> None:
        """The model, and also a `NumpyPolicy` if one acts exactly as it does."""
        self.model.save(folder / MODEL)
        if normalizer := self.model.get_vec_normalize_env():
            normalizer.save(str(folder / NORMALIZER))
        real, agreed = ExternalPolicy(self._policy(deterministic=True), self._task), []
        with open_single(self._task, []) as single:
            task_env = single.task_env
            if not (policy := to_numpy_policy(self.model, task_env, self._adapter.actions is None)):
                return

            def player(obs: np.ndarray, *_: np.ndarray) -> np.ndarray:
                rows, ours = real.act(single), task_env.actions.decode(policy.act(obs, None, task_env.masks))
                span = np.minimum(task_env.actions.high - task_env.actions.low, 1 + np.abs(rows))
                agreed.append(bool((np.abs(ours.astype(float) - rows) <= 1e-4 * span).all()))
                return rows

            play(task_env, range(_CHECKED_EPISODES), player, "policy")
        if all(agreed):
            policy.save(folder / POLICY)

    def _policy(self, deterministic: bool) -> Callable[..., Any]:
        return _AdaptedPolicy(ModelPolicy(self.model, deterministic), self._adapter)

    def _envs(self) -> int:
        """A longer rollout than ours takes fewer envs, or a small budget would leave few updates."""
        config, rollout = self._config, self._kwargs.get("n_steps")
        if self._task.train.envs or not self._algo.endswith("ppo") or not isinstance(rollout, int):
            return config.envs
        return max(1, min(round(config.size / max(rollout, 1)), config.envs))

    def _arguments(self) -> dict[str, Any]:
        given, usual = self._checked(self._kwargs, self._parameters, "train.kwargs"), self._defaults()
        policy = given.get("policy", self._default_policy())
        policy = policy.replace("MultiInput", "Mlp") if self._adapter.observations else policy
        if policy not in (known := self._class.policy_aliases):
            raise InputError("bad-task", f"{self._class.__name__} has no policy `{policy}`. {suggest(policy, known)}")
        parameters = inspect.signature(known[policy]).parameters
        usual_policy = {key: value for key, value in usual["policy_kwargs"].items() if key in parameters}
        given_policy = self._checked(given.get("policy_kwargs", {}), parameters, "train.kwargs.policy_kwargs")
        if "optimizer_class" in given_policy:
            usual_policy.pop("optimizer_kwargs", None)
        arguments = usual | given | {"policy": policy, "policy_kwargs": usual_policy | given_policy}
        if sd := arguments.pop("action_noise", _ACTION_NOISE.get(self._algo)):
            zeros = np.zeros(self._adapter.action_space.shape or ())
            arguments["action_noise"] = NormalActionNoise(zeros, zeros + sd)
        return arguments

    def _defaults(self) -> dict[str, Any]:
        """Our resolved settings for PPO and SAC. For the others, SB3's own, but for what `[train]` sets."""
        train = self._task.train
        if self._algo == "sac" or self._algo.endswith("ppo"):
            return resolved_arguments(self._config, train, self._task.probed.masked)
        usual = {name: getattr(train, key) for key, name in _ARGUMENTS.items()}
        usual |= {"gamma": train.gamma, "device": train.device, "buffer_size": min(train.budget, REPLAY_SIZE)}
        policy = {"net_arch": train.net, "log_std_init": train.log_std}
        usual["policy_kwargs"] = {key: value for key, value in policy.items() if value is not None}
        return {name: value for name, value in usual.items() if value is not None and name in self._parameters}

    def _default_policy(self) -> str:
        space = self._adapter.observation_space
        inputs = "MultiInput" if isinstance(space, spaces.Dict) else "Cnn" if is_image_space(space) else "Mlp"
        return f"{inputs}{'Lstm' * (self._algo == 'recurrent_ppo')}Policy"

    def _checked(self, given: Any, parameters: Mapping[str, inspect.Parameter], table: str) -> dict[str, Any]:
        """The arguments as Python has them, from what TOML can say."""
        if not isinstance(given, Mapping):
            raise InputError("bad-task", f"`{table}` is {given!r:.80} but should be a table, not Python code.")
        known, checked = parameters.keys() - {"env", "seed", "_init_setup_model"}, {}
        for key, value in given.items():
            if key not in known:
                hint = "Each training is given its own." if key in parameters else suggest(key, known)
                hint = "Set `train.envs` instead." if key == "n_envs" else hint
                raise InputError("bad-task", f"`{table}.{key}` is no argument of {self._class.__name__}. {hint}")
            wanted = str(parameters[key].annotation)
            if key in _CLASSES:
                value = _torch_class(f"{table}.{key}", str(value), *_CLASSES[key])
            elif isinstance(value, str) and "str" not in wanted:
                remedy = "For a schedule, a class or any other object, write a trainer of your own"
                raise InputError("bad-task", f"`{table}.{key}` is {value!r:.80}, but takes no text. {remedy}.")
            elif isinstance(value, float) and value.is_integer() and "float" not in wanted:
                value = int(value)
            checked[key] = tuple(value) if key == "train_freq" and isinstance(value, list) else value
        return checked


def _normalize_arguments(given: Any) -> dict[str, Any] | None:
    """Those of `VecNormalize`, or None to do without it."""
    if isinstance(given, bool):
        return {} if given else None
    if not isinstance(given, Mapping):
        wanted = "true, false or a table such as { norm_obs = true, norm_reward = false }"
        raise InputError("bad-task", f"`train.kwargs.normalize` is {given!r:.80} but should be {wanted}.")
    defaults = {key: each.default for key, each in inspect.signature(VecNormalize).parameters.items() if key != "venv"}
    for key, value in given.items():
        setting = f"`train.kwargs.normalize.{key}`"
        if key not in defaults:
            raise InputError("bad-task", f"{setting} is no argument of VecNormalize. {suggest(key, defaults)}")
        if _KINDS.get(type(value)) != (wanted := _KINDS.get(type(defaults[key]), "a list")):
            raise InputError("bad-task", f"{setting} is {value!r:.80} but should be {wanted}.")
    return dict(given)


def _torch_class(setting: str, name: str, module: Any, base: type) -> type:
    known = {key: kind for key, kind in vars(module).items() if isinstance(kind, type) and issubclass(kind, base)}
    for key, kind in known.items():
        if key.lower() == name.rpartition(".")[2].lower():
            return kind
    raise InputError("bad-task", f"`{setting}` is `{name}`, which torch lacks. {suggest(name, known)}")


def _is_vector(space: gym.Space) -> bool:
    return isinstance(space, spaces.Box) and not is_image_space(space)


def _is_plain(space: Any) -> bool:
    """Whether SB3 takes it as an observation or a part of one."""
    if isinstance(space, spaces.Box):
        return bool(space.shape) and not (is_image_space(space) and sorted(space.shape)[1] < _SHORTEST_SIDE)
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        return len(space.shape or ()) < 2 and not np.any(space.start)
    return isinstance(space, spaces.MultiBinary) and len(space.shape) == 1


class _Adapter:
    """Flattens the spaces that SB3 does not support. `observations` and `actions` are None for those that it does."""

    def __init__(self, env: gym.Env, task: Task) -> None:
        self.observation_space: Any = env.observation_space
        self.action_space: Any = env.action_space
        self.observations: Observations | None = None
        self.actions: Actions | None = None
        space: Any = self.observation_space
        # These two have no policy for a Dict.
        split = isinstance(space, spaces.Dict) and task.train.algo not in ("ars", "crossq")
        if not all(map(_is_plain, space.values() if split else [space])):
            self.observations = Observations(space)
            self.observation_space = spaces.Box(-np.inf, np.inf, self.observation(space.sample()).shape, np.float32)
        actions, space = Actions(self.action_space, task.probed.unbounded_range), self.action_space
        if isinstance(space, spaces.Box):
            bounded = actions.policy_space == spaces.Box(-1, 1, actions.low.shape)
            supported = len(space.shape) == 1 and space.dtype.kind == "f" and bounded
        else:
            supported = _is_plain(space)
        if not supported:
            self.actions, self.action_space = actions, actions.policy_space

    def observation(self, obs: Any) -> Any:
        return self.observations.encode(self.observations.split([obs]))[0] if self.observations else obs

    def action(self, action: Any) -> Any:
        return self.actions.native(self.actions.decode(np.reshape(action, (1, -1)))[0]) if self.actions else action

    def wrap(self, env: gym.Env) -> gym.Env:
        if self.observations:
            env = gym.wrappers.TransformObservation(env, self.observation, self.observation_space)
        return gym.wrappers.TransformAction(env, self.action, self.action_space) if self.actions else env


class _AdaptedPolicy:
    def __init__(self, policy: ModelPolicy, adapter: _Adapter) -> None:
        self._policy, self._adapter, self.reset = policy, adapter, policy.reset

    def __call__(self, obs: Any, action_masks: np.ndarray | None = None) -> Any:
        return self._adapter.action(self._policy(self._adapter.observation(obs), action_masks))
