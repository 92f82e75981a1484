"""The convolutions in front of a policy that observes images."""

import math

import gymnasium as gym
import torch
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor

# Convolutions shrink an image until its shorter side is no more than this.
SMALLEST_SIDE = 8


class Pixels(BaseFeaturesExtractor):
    """Takes the flat input that starts with `images`, each (channels, height, width), and passes the rest through."""

    def __init__(self, observation_space: gym.spaces.Box, images: list[tuple[int, int, int]]) -> None:
        stacks = [_convolutions(shape) for shape in images]
        with torch.no_grad():
            sizes = [stack(torch.zeros(1, *shape)).numel() for stack, shape in zip(stacks, images, strict=True)]
        super().__init__(observation_space, observation_space.shape[0] - sum(map(math.prod, images)) + sum(sizes))
        self.images, self.stacks = images, torch.nn.ModuleList(stacks)

    def forward(self, observations: torch.Tensor) -> torch.Tensor:
        sizes = [math.prod(shape) for shape in self.images]
        *flat, rest = observations.split([*sizes, observations.shape[1] - sum(sizes)], dim=1)
        seen = [
            stack(x.reshape(-1, *shape)).flatten(1)
            for stack, x, shape in zip(self.stacks, flat, self.images, strict=True)
        ]
        return torch.cat([*seen, rest], dim=1)


def _convolutions(shape: tuple[int, int, int]) -> torch.nn.Sequential:
    """Each has a stride of half its kernel, which `NumpyPolicy` relies on."""
    channels, side = shape[0], min(shape[1:])
    layers: list[torch.nn.Module] = []
    while side > SMALLEST_SIDE:
        stride, width = 4 if side >= 64 else 2, 32 if layers else 16
        layers += [torch.nn.Conv2d(channels, width, 2 * stride, stride), torch.nn.ReLU()]
        channels, side = width, side // stride - 1
    return torch.nn.Sequential(*layers)
