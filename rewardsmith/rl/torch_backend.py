"""PPO's networks in torch, for images and GPUs."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .networks import CLIP_RANGE, VALUE_COEF, ActorCritic, Batch, Layers, Weights, conv_shapes
from .vec_env import Array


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


class DeviceGenerator:
    """The draws that PPO makes from a NumPy generator, made on a device. A host takes too long for so many."""

    def __init__(self, rng: np.random.Generator, device: torch.device) -> None:
        self._place: Any = {
            "generator": torch.Generator(device).manual_seed(int(rng.integers(2**63))),
            "device": device,
        }

    def standard_normal(self, size: tuple[int, ...], dtype: type) -> Tensor:
        return torch.randn(size, **self._place)

    def gumbel(self, size: tuple[int, ...]) -> Tensor:
        return -(-torch.rand(size, **self._place).clamp(min=1e-20).log()).log()

    def permutation(self, count: int) -> Tensor:
        return torch.randperm(count, **self._place)
