"""A trained policy as plain arrays, run in NumPy. Evaluation and exports use this same code."""

import zipfile
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ..errors import InputError


@dataclass(frozen=True, eq=False)
class ConvEncoder:
    """Convolutions with ReLU over one image of `shape` (channels, height, width). A stride is half its kernel."""

    shape: np.ndarray
    weights: list[np.ndarray]
    biases: list[np.ndarray]

    def forward(self, flat: np.ndarray) -> np.ndarray:
        x = flat.reshape(-1, *self.shape)
        for weight, bias in zip(self.weights, self.biases, strict=True):
            stride = weight.shape[-1] // 2
            windows = sliding_window_view(x, weight.shape[2:], axis=(2, 3))[:, :, ::stride, ::stride]
            x = np.maximum(np.tensordot(windows, weight, ([1, 4, 5], [1, 2, 3])) + bias, 0).transpose(0, 3, 1, 2)
        return x.reshape(len(x), -1)


@dataclass(frozen=True, eq=False)
class NumpyPolicy:
    """An MLP from observations, which it normalises first, to actions. `encoders` take the images at their start.

    It computes in float64, so that a float32 action does not depend on the size of the batch.
    `head` is `gaussian` (with `log_std`), `squashed` (tanh, times `action_high`) or `categorical` (with `choices`).
    """

    weights: list[np.ndarray]
    biases: list[np.ndarray]
    activation: str
    head: str
    obs_mean: np.ndarray
    obs_std: np.ndarray
    obs_clip: float
    log_std: np.ndarray
    action_high: np.ndarray
    choices: np.ndarray
    encoders: list[ConvEncoder] = field(default_factory=list)

    @property
    def layout(self) -> str:
        """In words. One network can take over another's weights if theirs are the same."""
        images = "".join(f", an image of {tuple(encoder.shape.tolist())}" for encoder in self.encoders)
        choices = f", choosing among {self.choices.tolist()}" if len(self.choices) else ""
        sizes = [len(bias) for bias in self.biases]
        kind = f"{self.head} {self.activation}"
        return f"a {kind} network with {len(self.obs_mean)} inputs{images} and layers of {sizes}{choices}"

    def act(
        self, obs: np.ndarray, rng: np.random.Generator | None = None, masks: np.ndarray | None = None
    ) -> np.ndarray:
        """The most likely action for each row, or with `rng` a sample. `masks` flags the legal options."""
        chosen = self.choose(np.clip((obs - self.obs_mean) / self.obs_std, -self.obs_clip, self.obs_clip), rng, masks)
        return np.clip(chosen, -self.action_high, self.action_high) if self.head == "gaussian" else chosen

    def choose(self, x: np.ndarray, rng: np.random.Generator | None, masks: np.ndarray | None = None) -> np.ndarray:
        """As `act`, from normalised observations and before clipping."""
        if self.encoders:
            *images, rest = np.split(x, np.cumsum([encoder.shape.prod() for encoder in self.encoders]), axis=1)
            x = np.concatenate([*map(ConvEncoder.forward, self.encoders, images), rest], axis=1)
        for weight, bias in zip(self.weights[:-1], self.biases[:-1], strict=True):
            x = x @ weight + bias
            x = np.tanh(x) if self.activation == "tanh" else np.maximum(x, 0)
        x = x @ self.weights[-1] + self.biases[-1]
        if self.head == "squashed":
            return np.tanh(x) * self.action_high
        if self.head == "gaussian":
            return x if rng is None else x + np.exp(self.log_std) * rng.standard_normal(x.shape, np.float32)
        if rng is not None:
            x = x + rng.gumbel(size=x.shape)
        if masks is not None:
            x = np.where(masks, x, -np.inf)
        return np.stack([part.argmax(axis=1) for part in np.split(x, np.cumsum(self.choices)[:-1], axis=1)], axis=1)

    def save(self, path: Path) -> None:
        arrays = {name: value for name, value in vars(self).items() if not isinstance(value, list)}
        # In the file, `action_high` is `reach` and an encoder is an `eye`.
        arrays["reach"] = arrays.pop("action_high")
        arrays.update({f"eye{at}_shape": encoder.shape for at, encoder in enumerate(self.encoders)})
        stacks: dict[str, NumpyPolicy | ConvEncoder] = {
            "": self,
            **{f"eye{at}_": encoder for at, encoder in enumerate(self.encoders)},
        }
        for prefix, stack in stacks.items():
            for layer, (weight, bias) in enumerate(zip(stack.weights, stack.biases, strict=True)):
                arrays.update({f"{prefix}weight_{layer}": weight, f"{prefix}bias_{layer}": bias})
        np.savez(path, **arrays)

    @classmethod
    def load(cls, path: Path) -> "NumpyPolicy":
        try:
            return cls._read(path)
        except (zipfile.BadZipFile, EOFError, KeyError, ValueError):
            raise InputError("corrupt", f"The policy {path} is damaged. Restore it.") from None

    @classmethod
    def _read(cls, path: Path) -> "NumpyPolicy":
        with Path(path).open("rb") as opened, np.load(opened) as file:

            def layers(prefix: str) -> list[np.ndarray]:
                return [file[f"{prefix}_{at}"] for at in range(sum(name.startswith(prefix) for name in file.files))]

            keys = [f"eye{at}" for at in range(sum(name.endswith("_shape") for name in file.files))]
            return cls(
                weights=layers("weight"),
                biases=layers("bias"),
                activation=str(file["activation"]),
                head=str(file["head"]),
                obs_clip=float(file["obs_clip"]),
                encoders=[
                    ConvEncoder(file[f"{key}_shape"], layers(f"{key}_weight"), layers(f"{key}_bias")) for key in keys
                ],
                action_high=file["reach"],
                **{name: file[name] for name in ("obs_mean", "obs_std", "log_std", "choices")},
            )
