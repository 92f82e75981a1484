"""The `Trainer` on Stable-Baselines3: PPO or SAC, with normalised observations and returns."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box, Discrete
from stable_baselines3 import SAC
from stable_baselines3.common.logger import Logger

from ..data.policy import Eye, NumpyPolicy
from ..task.settings import TrainSettings
from .normaliser import Normaliser
from .pixels import Pixels
from .plan import Plan
from .ppo import BatchedPPO
from .protocol import require_same_layout
from .update import FlatAdam
from .vecenv import RewardedEnv

_REPLAY_ARRAYS = ("observations", "next_observations", "actions", "rewards", "dones", "timeouts")
_REPLAY_SIZE = 300_000


class Sb3Trainer:
    def __init__(self, env: RewardedEnv, plan: Plan, settings: TrainSettings, seed: int) -> None:
        torch.set_num_threads(1)
        torch.distributions.Distribution.set_default_validate_args(False)
        self._plan, self._done, self._images = plan, 0, env.images
        self._env = Normaliser(env, settings.gamma)
        shared = {"env": self._env, "gamma": settings.gamma, "seed": seed, "device": settings.device}
        with warnings.catch_warnings(action="ignore"):
            self._model: Any = self._ppo(shared, seed) if settings.algo == "ppo" else self._sac(shared)
        self._model.set_logger(Logger(None, []))

    def _ppo(self, shared: dict[str, Any], seed: int) -> BatchedPPO:
        plan = self._plan
        optimiser = FlatAdam if shared["device"] == "cpu" and not self._images else torch.optim.Adam
        layers: dict[str, Any] = {"net_arch": plan.net, "log_std_init": plan.log_std}
        if self._images:
            layers.update(features_extractor_class=Pixels, features_extractor_kwargs={"images": self._images})
        model = BatchedPPO(
            "MlpPolicy",
            n_steps=plan.rollout,
            batch_size=plan.minibatch,
            n_epochs=plan.epochs,
            learning_rate=lambda _: float(
                np.interp(self._done, [0, plan.iterations], [plan.learning_rate, plan.final_rate])
            ),
            gae_lambda=plan.gae_lambda,
            ent_coef=plan.entropy,
            policy_kwargs={**layers, "optimizer_class": optimiser, "optimizer_kwargs": {"eps": 1e-5}},
            **shared,
        )
        model.snapshot, model.rng = lambda: self._network(np.float32), np.random.default_rng(seed)
        return model

    def _sac(self, shared: dict[str, Any]) -> SAC:
        plan = self._plan
        return SAC(
            "MlpPolicy",
            learning_rate=plan.learning_rate,
            batch_size=plan.minibatch,
            buffer_size=min(plan.size * plan.iterations, _REPLAY_SIZE),
            learning_starts=min(1000, plan.size * plan.iterations // 10),
            gradient_steps=max(1, plan.envs // 2),
            policy_kwargs={"net_arch": plan.net, "optimizer_kwargs": {"fused": True}},
            **shared,
        )

    def advance(self, iteration: int) -> None:
        while self._done < iteration:
            self._model.learn(self._plan.size, log_interval=None, reset_num_timesteps=False)
            self._done += 1

    def network(self) -> NumpyPolicy:
        return self._network(np.float64)

    def _network(self, dtype: type[np.floating]) -> NumpyPolicy:
        policy, space, normaliser = self._model.policy, self._env.action_space, self._normalisers()["obs"]
        squashed, layers = isinstance(self._model, SAC), self._actor_layers()

        def array(tensor: torch.Tensor) -> np.ndarray:
            return tensor.detach().cpu().numpy().astype(dtype, order="C")

        def eye(shape: tuple[int, ...], stack: Any) -> Eye:
            return Eye(
                np.array(shape),
                [array(layer.weight) for layer in stack[::2]],
                [array(layer.bias) for layer in stack[::2]],
            )

        continuous = isinstance(space, Box)
        return NumpyPolicy(
            weights=[array(layer.weight.T) for layer in layers],
            biases=[array(layer.bias) for layer in layers],
            activation="relu" if squashed else "tanh",
            head="squashed" if squashed else "gaussian" if continuous else "categorical",
            obs_mean=normaliser.mean.copy(),
            obs_std=np.sqrt(normaliser.var + self._env.epsilon),
            eyes=list(map(eye, self._images, policy.features_extractor.stacks)) if self._images else [],
            obs_clip=self._env.clip_obs,
            log_std=array(getattr(policy, "log_std", torch.zeros(0))),
            reach=getattr(space, "high", np.zeros(0)).astype(dtype),
            choices=np.array([space.n]) if isinstance(space, Discrete) else getattr(space, "nvec", np.zeros(0, int)),
        )

    def imitate(self, network: NumpyPolicy) -> None:
        require_same_layout(network, self.network())
        policy, seen = self._model.policy, self._normalisers()["obs"]
        layers, weights = self._actor_layers(), [weight.T for weight in network.weights]
        layers += [layer for stack in getattr(policy.features_extractor, "stacks", []) for layer in stack[::2]]
        weights += [weight for eye in network.eyes for weight in eye.weights]
        biases = [*network.biases, *(bias for eye in network.eyes for bias in eye.biases)]
        with torch.no_grad():
            for layer, weight, bias in zip(layers, weights, biases, strict=True):
                layer.weight.copy_(torch.as_tensor(weight))
                layer.bias.copy_(torch.as_tensor(bias))
            if network.head == "gaussian":
                # A trained policy's noise has shrunk, and a harder task needs some of it back.
                policy.log_std.copy_(torch.as_tensor((network.log_std + self._plan.log_std) / 2))
        # Counted as a usual training's worth, so that the first rollouts do not move the inputs under the policy.
        seen.mean, seen.var = network.obs_mean.copy(), network.obs_std**2
        seen.count = float(TrainSettings.steps)

    def _actor_layers(self) -> list[Any]:
        policy = self._model.policy
        modules = (
            [*policy.actor.latent_pi, policy.actor.mu]
            if isinstance(self._model, SAC)
            else [*policy.mlp_extractor.policy_net, policy.action_net]
        )
        return [module for module in modules if isinstance(module, torch.nn.Linear)]

    def save(self, path: Path) -> None:
        model = self._model
        state = {
            "done": self._done,
            "parameters": model.get_parameters(),
            "normalisers": {
                name: [torch.tensor(np.asarray(x)) for x in (each.mean, each.var, each.count)]
                for name, each in self._normalisers().items()
            },
        }
        if isinstance(model, SAC):
            replay: Any = model.replay_buffer
            state["sac"] = {name: torch.tensor(getattr(replay, name)[: replay.size()]) for name in _REPLAY_ARRAYS}
            state["sac"].update(pos=replay.pos, full=replay.full, log_ent_coef=model.log_ent_coef)
        torch.save(state, path)

    def load(self, path: Path) -> None:
        model, state = self._model, torch.load(path, map_location="cpu", weights_only=True)
        self._done, model.num_timesteps = state["done"], state["done"] * self._plan.size
        model.set_parameters(state["parameters"], device=model.device)
        for name, each in self._normalisers().items():
            each.mean, each.var, each.count = (x.numpy() for x in state["normalisers"][name])
        if sac := state.get("sac"):
            model.replay_buffer.pos, model.replay_buffer.full = sac["pos"], sac["full"]
            model.log_ent_coef.data.copy_(sac["log_ent_coef"])
            for name in _REPLAY_ARRAYS:
                getattr(model.replay_buffer, name)[: len(sac[name])] = sac[name].numpy()

    def _normalisers(self) -> dict[str, Any]:
        return {"obs": self._env.obs_rms, "returns": self._env.ret_rms}
