"""A running mean and variance for each member."""

import torch
from torch import Tensor

CLIP = 10.0


class Moments:
    """`mean` and `var` have the shape (K, 1, size), and what is added or scaled (K, rows, size)."""

    def __init__(self, members: int, size: int, dtype: torch.dtype, device: torch.device) -> None:
        self.mean = torch.zeros(members, 1, size, dtype=dtype, device=device)
        self.var = torch.ones_like(self.mean)
        self.count = torch.full((members, 1, 1), 1e-4, dtype=dtype, device=device)

    @property
    def std(self) -> Tensor:
        return (self.var + 1e-8).sqrt()

    def add(self, rows: Tensor) -> None:
        """By Chan's formula for joining two samples."""
        var, mean = torch.var_mean(rows, dim=1, correction=0, keepdim=True)
        self.count += rows.shape[1]
        share, shift = rows.shape[1] / self.count, mean - self.mean
        self.mean += share * shift
        self.var += share * (var - self.var) + share * (1 - share) * shift.square()

    def scaled(self, rows: Tensor) -> Tensor:
        return ((rows - self.mean) / self.std).clamp_(-CLIP, CLIP)
