"""What needs torch: the networks for images and GPUs, and the vector env for a simulator whose arrays are tensors."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..envs.device import reading_to_numpy, step_to_numpy
from ..envs.task_env import TaskEnv, Transition
from .networks import CLIP_RANGE, VALUE_COEF, ActorCritic, Batch, Layers, Weights, conv_shapes
from .vec_env import Array, VecEnv


class TorchActorCritic(ActorCritic):
    xp = torch

    def asarray(self, array: Array) -> Tensor:
        return torch.as_tensor(array, device=self._device)

    def log_prob(self, obs: Tensor, actions: Tensor, masks: Array = None) -> Tensor:
        return self._evaluate(self.weights, obs, actions, masks)[0]

    def gradient(self, batch: Batch) -> Tensor:
        leaves = [view.detach().requires_grad_() for view in self._views(self.params)]
        log_probs, entropy, values = self._evaluate(self._group(leaves), batch.obs, batch.actions, batch.masks)
        ratio = (log_probs - batch.log_probs).exp()
        clipped = ratio.clamp(1 - CLIP_RANGE, 1 + CLIP_RANGE)
        policy_loss = -torch.minimum(batch.advantages * ratio, batch.advantages * clipped)
        loss = policy_loss + VALUE_COEF * (values - batch.returns).square() - self._config.entropy * entropy
        grads = torch.autograd.grad(loss.mean(dim=1).sum(), leaves, materialize_grads=True)
        return torch.cat([grad.flatten(1) for grad in grads], dim=1)

    def _evaluate(self, weights: Weights, obs: Tensor, actions: Tensor, masks: Array) -> tuple[Tensor, Tensor, Tensor]:
        """The log-probability, the entropy and the value of each row, the first two up to a constant."""
        features = encode(obs, self._images, weights.convs)
        outputs, values = self._masked(_mlp(weights.actor, features), masks), _mlp(weights.value, features)[..., 0]
        if self.choices:
            logs = torch.cat([logits.log_softmax(-1) for logits in outputs.split(self.choices, -1)], -1)
            return (logs * self._one_hot(actions)).sum(-1), -(logs.exp() * logs).sum(-1), values
        z, entropy = (actions - outputs) * (-weights.log_std).exp(), weights.log_std.sum(-1)
        return -0.5 * z.square().sum(-1) - entropy, entropy, values

    def _outputs(self, layers: Layers, obs: Tensor) -> Tensor:
        return _mlp(layers, encode(obs, self._images, self.weights.convs))


def _mlp(layers: Layers, x: Tensor) -> Tensor:
    for depth, (weight, bias) in enumerate(layers):
        x = torch.baddbmm(bias, x.tanh() if depth else x, weight)
    return x


def encode(obs: Tensor, images: Sequence[tuple[int, int, int]], convs: Layers) -> Tensor:
    """Observations of shape (K, rows, size), with the `images` at their start put through their convolutions."""
    features, remaining = [], iter(convs)
    for image in images:
        pixels, obs = obs.tensor_split([math.prod(image)], dim=-1)
        maps = list(pixels.unflatten(-1, image))
        for _, (weight, bias) in zip(conv_shapes(image), remaining, strict=False):
            maps = [torch.conv2d(x, weight[k], bias[k], weight.shape[-1] // 2).relu() for k, x in enumerate(maps)]
        features.append(torch.stack(maps).flatten(2))
    return torch.cat([*features, obs], dim=-1) if images else obs


class TorchVecEnv(VecEnv):
    """Observations and actions stay on the simulator's device, unless a reward or a measure reads them."""

    xp = torch

    def __init__(self, task_env: TaskEnv, *args: Any) -> None:
        self._sim: Any = task_env.sim
        actions = task_env.actions
        middle, top = (actions.from_unit(np.full(actions.low.shape, unit)) for unit in (0.0, 1.0))
        bounds = np.array([middle, top - middle, actions.low, actions.high], np.float32)
        self._middle, self._half, self._low, self._high = self.asarray(bounds)
        self._unread = np.tile(actions.idle, (task_env.num_envs, 1))
        self.obs = self.asarray(
            np.zeros((task_env.num_envs, math.prod(self._sim.observation_space.shape or ())), np.float32)
        )
        super().__init__(task_env, *args)

    def asarray(self, array: Array) -> Tensor:
        return torch.as_tensor(array, device=self._sim.inner.device)

    def _step_sim(self, actions: Tensor, live: np.ndarray | None) -> Transition:
        applied = torch.addcmul(self._middle, self._half, actions).clamp_(self._low, self._high)
        stepped = self._sim.inner.step(applied, live)
        self.obs = stepped.reading.obs["obs"].to(torch.float32, copy=True).reshape(*self.shape, -1)
        if "action" in self.task_env.needs:
            stepped.reading.values["action"] = applied
        stepped = step_to_numpy(stepped, live, with_obs="obs" in self.task_env.needs)
        return self.task_env.follow(stepped.reading.values.pop("action", self._unread), stepped, live)

    def _reset_sim(self, envs: np.ndarray, seeds: list[int] | None) -> None:
        reading = self._sim.inner.reset(envs, seeds)
        rows = self.obs.flatten(0, -2).index_copy(0, self.asarray(envs).long(), reading.obs["obs"].float())
        self.obs = rows.reshape(*self.shape, -1)
        self.task_env.restart(envs, seeds, reading_to_numpy(reading, with_obs="obs" in self.task_env.needs))
