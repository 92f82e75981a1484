"""Stable-Baselines3's PPO, MaskablePPO and SAC as they are, with its `VecNormalize` and our resolved settings."""

import math
import pkgutil
import warnings
from dataclasses import replace
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from stable_baselines3 import SAC
from stable_baselines3.common import vec_env
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.running_mean_std import RunningMeanStd
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor

from ..data.policy import NumpyPolicy
from ..envs.seeding import derive_seeds
from ..task.settings import TrainSettings
from . import networks
from .config import ALGORITHMS
from .hyperparameters import TrainConfig
from .torch_backend import encode
from .vec_env import VecEnv, to_numpy

_REPLAY_ARRAYS = ("observations", "next_observations", "actions", "rewards", "dones", "timeouts")
REPLAY_SIZE = 300_000


def resolved_arguments(config: TrainConfig, settings: TrainSettings, masked: bool) -> dict[str, Any]:
    """Our settings, for the constructor of SAC or of any kind of PPO."""
    first, last, policy = config.learning_rate, config.final_rate, dict[str, Any](net_arch=config.net)
    arguments: dict[str, Any] = {"gamma": settings.gamma, "device": settings.device, "policy_kwargs": policy}
    arguments.update(batch_size=config.minibatch, learning_rate=lambda left: last + (first - last) * left)
    if settings.algo == "sac":
        steps = config.size * config.iterations
        policy.update(optimizer_kwargs={"fused": True})
        arguments.update(buffer_size=min(steps, REPLAY_SIZE), learning_starts=min(1000, steps // 10))
        return arguments | {"gradient_steps": max(1, config.envs // 2), "ent_coef": config.entropy or "auto"}
    policy.update({} if masked else {"log_std_init": config.log_std})
    arguments.update(n_steps=config.rollout, n_epochs=config.epochs)
    return arguments | {"gae_lambda": config.gae_lambda, "ent_coef": config.entropy}


class Sb3Learner:
    """A `Learner` for one policy. Episodes outlast a pause, but SB3's random numbers are seeded anew."""

    def __init__(self, env: VecEnv, config: TrainConfig, settings: TrainSettings, seeds: list[int]) -> None:
        self._task_env, self._config, self._iteration, (self._seed,) = env.task_env, config, 0, seeds
        self.normalizer: Any
        self.normalizer = vec_env.VecNormalize(_Sb3Env(env), gamma=settings.gamma)
        arguments = resolved_arguments(config, settings, masked := env.masks is not None)
        arguments.update(seed=self._seed, learning_rate=lambda _: config.learning_rate_at(self._iteration))
        if images := env.task_env.images:
            self.normalizer.obs_rms = _PixelStatistics(env.obs.shape[-1], sum(map(math.prod, images)))
            extractor = {"features_extractor_class": _Convolutions, "features_extractor_kwargs": {"images": images}}
            arguments["policy_kwargs"] |= extractor
        with warnings.catch_warnings(action="ignore"):
            algorithm = pkgutil.resolve_name(ALGORITHMS["maskable_ppo" if masked else settings.algo].sb3)
            self.model: Any = algorithm("MlpPolicy", self.normalizer, **arguments)
        self.model.set_logger(Logger(None, []))

    def learn(self, until: int) -> None:
        while self._iteration < until:
            self.model.learn(self._config.size, log_interval=None, reset_num_timesteps=False)
            self._iteration += 1

    def policy(self, k: int) -> NumpyPolicy:
        obs_rms = self.normalizer.obs_rms
        obs_std = np.sqrt(obs_rms.var + self.normalizer.epsilon)
        policy = networks.export_policy(self._task_env, self.weights(), obs_rms.mean, obs_std)
        return replace(policy, activation="relu", head="squashed") if isinstance(self.model, SAC) else policy

    def warm_start(self, k: int, policy: NumpyPolicy) -> None:
        networks.import_policy(policy, self.weights())
        obs_rms = self.normalizer.obs_rms
        obs_rms.mean, obs_rms.var, obs_rms.count = policy.obs_mean, policy.obs_std**2, networks.WARM_START_COUNT

    def weights(self) -> networks.Weights:
        """Views of the policy's parameters, without the value network's."""
        policy = self.model.policy
        if isinstance(self.model, SAC):
            linear = [*policy.actor.latent_pi[::2], policy.actor.mu]
        else:
            linear = [*policy.mlp_extractor.policy_net[::2], policy.action_net]
        convs = [(conv.weight.data, conv.bias.data) for conv in getattr(policy.features_extractor, "convs", [])]
        actor = [(layer.weight.data.T, layer.bias.data) for layer in linear]
        return networks.Weights(actor, [], convs, getattr(policy, "log_std", torch.zeros(0)).data)

    def state_dict(self, k: int) -> dict[str, Any]:
        model, state = self.model, dict[str, Any](iteration=self._iteration)
        # An optimiser's settings are ours, so only its state is kept.
        state |= {name: _mapped(to_numpy, part.get("state", part)) for name, part in model.get_parameters().items()}
        for name in ("obs_rms", "ret_rms"):
            state[name] = {part: getattr(getattr(self.normalizer, name), part) for part in ("mean", "var", "count")}
        if isinstance(model, SAC):
            replay: Any = model.replay_buffer
            state["replay"] = {name: getattr(replay, name)[: replay.size()] for name in _REPLAY_ARRAYS}
            state["replay"].update(pos=replay.pos, full=replay.full)
            state |= {} if model.log_ent_coef is None else {"log_ent_coef": to_numpy(model.log_ent_coef)}
        return state

    def load_state_dict(self, k: int, state: dict[str, Any]) -> None:
        model, self._iteration = self.model, int(state["iteration"])
        model.num_timesteps = self._iteration * self._config.size
        model.set_random_seed(derive_seeds(1, self._seed, self._iteration)[0])
        parameters = model.get_parameters()
        for name, part in parameters.items():
            saved = _mapped(torch.tensor, state.get(name, {}))
            part.update({"state": {int(index): slots for index, slots in saved.items()}} if "state" in part else saved)
        model.set_parameters(parameters, device=model.device)
        for name in ("obs_rms", "ret_rms"):
            vars(getattr(self.normalizer, name)).update(state[name])
        if replay := state.get("replay"):
            model.replay_buffer.pos, model.replay_buffer.full = int(replay["pos"]), bool(replay["full"])
            for name in _REPLAY_ARRAYS:
                getattr(model.replay_buffer, name)[: len(replay[name])] = replay[name]
        if "log_ent_coef" in state:
            networks.assign(model.log_ent_coef.data, state["log_ent_coef"])


def _mapped(function: Any, tree: Any) -> Any:
    return {key: _mapped(function, value) for key, value in tree.items()} if isinstance(tree, dict) else function(tree)


class _Sb3Env(vec_env.VecEnv):
    """Our vector env in SB3's interface. `reset` leaves the episodes that are under way as they are."""

    def __init__(self, env: VecEnv) -> None:
        self._env = env
        observations = gym.spaces.Box(-np.inf, np.inf, (env.obs.shape[-1],), np.float32)
        super().__init__(env.shape[1], observations, env.task_env.actions.policy_space)

    def reset(self) -> np.ndarray:
        return to_numpy(self._env.obs[0])

    def step_async(self, actions: np.ndarray) -> None:
        self._actions = actions.reshape(1, self.num_envs, -1)

    def step_wait(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, list[dict[str, Any]]]:
        next_obs, rewards, terminated, done = (to_numpy(array[0]) for array in self._env.step(self._actions)[:4])
        infos = [
            {"terminal_observation": next_obs[env], "TimeLimit.truncated": not terminated[env]} if done[env] else {}
            for env in range(self.num_envs)
        ]
        return to_numpy(self._env.obs[0]), rewards, done, infos

    def close(self) -> None:
        """The runner closes the simulator."""

    def get_attr(self, attr_name: str, *args: Any, **kwargs: Any) -> list[Any]:
        """The envs are not objects of their own, so they have no wrappers, and little else."""
        if attr_name == "action_masks" and self._env.masks is not None:
            return list(self._env.masks[0])
        if attr_name != "render_mode":
            raise AttributeError(attr_name)
        return [None] * self.num_envs

    set_attr = env_method = env_is_wrapped = get_attr  # type: ignore[assignment]


class _PixelStatistics(RunningMeanStd):
    def __init__(self, size: int, pixels: int) -> None:
        super().__init__(shape=(size,))
        self._pixels = pixels

    def update(self, arr: np.ndarray) -> None:
        super().update(arr)
        self.var[: self._pixels] = networks.PIXEL_STD**2


class _Convolutions(BaseFeaturesExtractor):
    """The same as our own networks have, since an exported policy can hold no others."""

    def __init__(self, observation_space: gym.spaces.Box, images: list[tuple[int, int, int]]) -> None:
        super().__init__(observation_space, networks.feature_size(observation_space.shape[0], images))
        shapes = [shape for image in images for shape in networks.conv_shapes(image)]
        self.convs: Any = torch.nn.ModuleList(torch.nn.Conv2d(n, out, side, side // 2) for out, n, side, _ in shapes)
        self._images = images

    def forward(self, observations: torch.Tensor) -> torch.Tensor:
        return encode(observations[None], self._images, [(c.weight[None], c.bias[None]) for c in self.convs])[0]
