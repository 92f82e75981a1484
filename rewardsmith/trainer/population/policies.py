"""K actor-critic MLPs with stacked weights. No operation mixes two members, so neither does a NaN."""

import itertools
import math
from collections.abc import Sequence

import gymnasium as gym
import numpy as np
import torch
from gymnasium.spaces import Box
from torch import Tensor

_BETAS, _EPSILON = (0.9, 0.999), 1e-5
# Every member's row starts on the same byte boundary, so the same kernels round alike for all.
_ALIGN = 16

Layers = list[tuple[Tensor, Tensor]]


class Policies:
    """Inputs have the shape (K, rows, size). All weights are views of `flat`, which has a row for each member."""

    def __init__(
        self, inputs: int, space: gym.Space, net: list[int], log_std: float, seeds: Sequence[int], device: torch.device
    ) -> None:
        continuous = isinstance(space, Box)
        self.choices = [] if continuous else np.ravel(getattr(space, "nvec", getattr(space, "n", 0))).tolist()
        self.outputs = sum(self.choices) or math.prod(space.shape or ())
        members = [self._fresh(inputs, net, log_std, torch.Generator().manual_seed(seed)) for seed in seeds]
        sizes = [part.numel() for part in members[0]]
        self._padding = torch.zeros(len(seeds), -sum(sizes) % _ALIGN, device=device)
        rows = torch.stack([torch.cat([part.flatten() for part in parts]) for parts in members]).to(device)
        self.flat = torch.cat([rows, self._padding], dim=1)
        self._parts = [
            view.view(len(seeds), *part.shape).detach().requires_grad_()
            for view, part in zip(self.flat[:, : sum(sizes)].split(sizes, dim=1), members[0], strict=True)
        ]
        *weights, self.log_std = self._parts
        layers = list(zip(weights[::2], weights[1::2], strict=True))
        self.actor, self._critic = layers[: len(net) + 1], layers[len(net) + 1 :]
        self.moments = torch.zeros(2, *self.flat.shape, device=device)
        self.updates = 0

    def _fresh(self, inputs: int, net: list[int], log_std: float, generator: torch.Generator) -> list[Tensor]:
        """Orthogonal weights, with the gains that SB3 uses."""
        parts = []
        for outputs, last_gain in ((self.outputs, 0.01), (1, 1.0)):
            gains = [*[math.sqrt(2)] * len(net), last_gain]
            for shape, gain in zip(itertools.pairwise([inputs, *net, outputs]), gains, strict=True):
                parts += [torch.nn.init.orthogonal_(torch.empty(shape), gain, generator), torch.zeros(1, shape[1])]
        return [*parts, torch.full((1, 0 if self.choices else self.outputs), log_std)]

    def values(self, x: Tensor) -> Tensor:
        return _forward(self._critic, x).squeeze(-1)

    def noise(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        """What `sample` adds to one member's outputs."""
        size = (*shape, self.outputs)
        return rng.gumbel(size=size).astype(np.float32) if self.choices else rng.standard_normal(size, np.float32)

    def sample(self, x: Tensor, noise: Tensor) -> Tensor:
        output = _forward(self.actor, x)
        if not self.choices:
            return torch.addcmul(output, self.log_std.exp(), noise)
        return torch.stack([part.argmax(-1) for part in (output + noise).split(self.choices, -1)], -1)

    def likelihood(self, x: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
        """Each action's log-probability, and each member's mean entropy. Constant terms are left out of both."""
        output = _forward(self.actor, x)
        if not self.choices:
            spread = self.log_std.sum(-1)
            return -0.5 * ((actions - output) * (-self.log_std).exp()).square().sum(-1) - spread, spread[:, 0]
        logs = [part.log_softmax(-1) for part in output.split(self.choices, -1)]
        taken = torch.cat([each.gather(-1, actions[..., at : at + 1]) for at, each in enumerate(logs)], -1)
        every = torch.cat(logs, -1)
        return taken.sum(-1), -(every.exp() * every).sum(-1).mean(-1)

    def descend(self, losses: Tensor, rate: float, max_norm: float) -> None:
        """One step of Adam down each member's own loss, with each member's gradient clipped on its own."""
        slopes = torch.autograd.grad(losses.sum(), self._parts, materialize_grads=True)
        gradient = torch.cat([*(slope.flatten(1) for slope in slopes), self._padding], dim=1)
        gradient *= (max_norm / (gradient.norm(dim=1, keepdim=True) + 1e-6)).clamp_(max=1.0)
        self.updates += 1
        mean, square = self.moments
        mean.lerp_(gradient, 1 - _BETAS[0])
        square.lerp_(gradient.square_(), 1 - _BETAS[1])
        scale = (square / (1 - _BETAS[1] ** self.updates)).sqrt_().add_(_EPSILON)
        self.flat.addcdiv_(mean, scale, value=-rate / (1 - _BETAS[0] ** self.updates))


def _forward(layers: Layers, x: Tensor) -> Tensor:
    for weight, bias in layers[:-1]:
        x = torch.baddbmm(bias, x, weight).tanh()
    weight, bias = layers[-1]
    return torch.baddbmm(bias, x, weight)
