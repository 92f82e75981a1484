"""A trained policy as plain arrays, run in NumPy. Evaluation and exports use this same code."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np


@dataclass(frozen=True, eq=False)
class Network:
    """An MLP from observations, which it normalises first, to actions.

    It computes in float64, so that a float32 action does not depend on the size of the batch.
    `head` is `gaussian` (with `log_std`), `squashed` (tanh, times `reach`) or `categorical` (with `choices`).
    """

    weights: list[np.ndarray]
    biases: list[np.ndarray]
    activation: str
    head: str
    obs_mean: np.ndarray
    obs_std: np.ndarray
    obs_clip: float
    log_std: np.ndarray
    reach: np.ndarray
    choices: np.ndarray

    def act(self, obs: np.ndarray, rng: np.random.Generator | None = None) -> np.ndarray:
        """The most likely action for each row, or with `rng` a sample."""
        chosen = self.choose(np.clip((obs - self.obs_mean) / self.obs_std, -self.obs_clip, self.obs_clip), rng)
        return np.clip(chosen, -self.reach, self.reach) if self.head == "gaussian" else chosen

    def choose(self, x: np.ndarray, rng: np.random.Generator | None) -> np.ndarray:
        """As `act`, from normalised observations and before clipping."""
        for weight, bias in zip(self.weights[:-1], self.biases[:-1], strict=True):
            x = x @ weight + bias
            x = np.tanh(x) if self.activation == "tanh" else np.maximum(x, 0)
        x = x @ self.weights[-1] + self.biases[-1]
        if self.head == "squashed":
            return np.tanh(x) * self.reach
        if self.head == "gaussian":
            return x if rng is None else x + np.exp(self.log_std) * rng.standard_normal(x.shape, np.float32)
        if rng is not None:
            x = x + rng.gumbel(size=x.shape)
        return np.stack([part.argmax(axis=1) for part in np.split(x, np.cumsum(self.choices)[:-1], axis=1)], axis=1)

    def save(self, path: Path) -> None:
        plain = {name: value for name, value in vars(self).items() if name not in ("weights", "biases")}
        for layer, (weight, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
            plain.update({f"weight_{layer}": weight, f"bias_{layer}": bias})
        np.savez(path, **plain)

    @classmethod
    def load(cls, path: Path) -> "Network":
        with np.load(path) as file:
            layers = range(sum(name.startswith("weight_") for name in file.files))
            return cls(
                weights=[file[f"weight_{layer}"] for layer in layers],
                biases=[file[f"bias_{layer}"] for layer in layers],
                activation=str(file["activation"]),
                head=str(file["head"]),
                obs_clip=float(file["obs_clip"]),
                **{name: file[name] for name in ("obs_mean", "obs_std", "log_std", "reach", "choices")},
            )
