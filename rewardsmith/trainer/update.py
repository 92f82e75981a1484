"""SB3's PPO update for small MLPs on a CPU, with the gradients written out in NumPy.

At this size autograd's bookkeeping costs several times the arithmetic. A test holds the result equal to SB3's.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import torch

_BETAS = 0.9, 0.999


class FlatAdam:
    """Adam over one array, of which the torch parameters become views. It has what SB3 asks of an optimiser."""

    def __init__(self, parameters: Iterable[torch.nn.Parameter], lr: float, eps: float) -> None:
        listed = list(parameters)
        self.param_groups, self._eps = [{"lr": lr}], eps
        self._values = np.concatenate([parameter.detach().numpy().ravel() for parameter in listed])
        self._gradient = np.zeros_like(self._values)
        self._moments, self._steps = np.zeros((2, len(self._values)), np.float32), 0
        self._views, at = {}, 0
        for parameter in listed:
            span = slice(at, at := at + parameter.numel())
            value, gradient = (flat[span].reshape(parameter.shape) for flat in (self._values, self._gradient))
            parameter.data, self._views[parameter] = torch.from_numpy(value), (value, gradient)

    def views(self, parameter: torch.Tensor) -> tuple[np.ndarray, np.ndarray]:
        """A parameter's value, and the place for its gradient."""
        return self._views[parameter]  # type: ignore[index]

    def step(self, max_norm: float) -> None:
        gradient, (mean, square) = self._gradient, self._moments
        gradient *= min(1.0, max_norm / (float(gradient @ gradient) ** 0.5 + 1e-6))
        self._steps += 1
        mean += (1 - _BETAS[0]) * (gradient - mean)
        square += (1 - _BETAS[1]) * (gradient * gradient - square)
        rate = self.param_groups[0]["lr"] / (1 - _BETAS[0] ** self._steps)
        self._values -= rate * mean / (np.sqrt(square / (1 - _BETAS[1] ** self._steps)) + self._eps)

    def state_dict(self) -> dict[str, Any]:
        return {"moments": torch.tensor(self._moments), "steps": self._steps}

    def load_state_dict(self, state: dict[str, Any], strict: bool = True) -> None:
        self._moments, self._steps = state["moments"].numpy().copy(), state["steps"]


class Mlp:
    """Linear layers with tanh between them."""

    def __init__(self, modules: Iterable[torch.nn.Module], optimiser: FlatAdam) -> None:
        linear = [module for module in modules if isinstance(module, torch.nn.Linear)]
        self._layers = [(*optimiser.views(layer.weight), *optimiser.views(layer.bias)) for layer in linear]
        self._inputs: list[np.ndarray] = []

    def forward(self, x: np.ndarray) -> np.ndarray:
        self._inputs = []
        for weight, _, bias, _ in self._layers:
            if self._inputs:
                np.tanh(x, out=x)
            self._inputs.append(x)
            x = x @ weight.T
            x += bias
        return x

    def backward(self, slope: np.ndarray) -> None:
        """Store the gradients, given the loss's slope in the output of the last `forward`."""
        ones = np.ones(len(slope), np.float32)
        for depth in reversed(range(len(self._layers))):
            (weight, weight_gradient, _, bias_gradient), x = self._layers[depth], self._inputs[depth]
            np.dot(slope.T, x, out=weight_gradient)
            np.dot(ones, slope, out=bias_gradient)
            if depth:
                slope = np.dot(slope, weight)
                x *= x
                slope *= np.subtract(1, x, out=x)


class Minibatch(NamedTuple):
    observations: np.ndarray
    actions: np.ndarray
    log_probs: np.ndarray
    advantages: np.ndarray
    returns: np.ndarray


class Update:
    """One gradient step on the clipped surrogate, the value loss and the entropy bonus."""

    def __init__(self, model: Any) -> None:
        policy, self._model = model.policy, model
        self._optimiser: FlatAdam = policy.optimizer
        self._actor = Mlp([*policy.mlp_extractor.policy_net, policy.action_net], self._optimiser)
        self._critic = Mlp([*policy.mlp_extractor.value_net, policy.value_net], self._optimiser)
        self._log_std = self._optimiser.views(policy.log_std) if hasattr(policy, "log_std") else None
        self._choices = np.ravel(getattr(model.action_space, "nvec", getattr(model.action_space, "n", 0)))

    def step(self, batch: Minibatch, clip: float) -> None:
        output = self._actor.forward(batch.observations)
        slope = self._gaussian(output, batch, clip) if self._log_std else self._categorical(output, batch, clip)
        self._actor.backward(slope)
        error = self._critic.forward(batch.observations) - batch.returns[:, None]
        self._critic.backward(error * (2 * self._model.vf_coef / len(error)))
        self._optimiser.step(self._model.max_grad_norm)

    def _gaussian(self, mean: np.ndarray, batch: Minibatch, clip: float) -> np.ndarray:
        assert self._log_std
        log_std, gradient = self._log_std
        precision = np.exp(-log_std)
        z = (batch.actions - mean) * precision
        squares = z * z
        log_probs = -0.5 * squares.sum(axis=1) - (log_std.sum() + np.float32(len(log_std) * np.log(2 * np.pi) / 2))
        weights = _surrogate_slope(log_probs, batch, clip)
        gradient[:] = weights @ (squares - 1) - self._model.ent_coef
        return weights[:, None] * z * precision

    def _categorical(self, logits: np.ndarray, batch: Minibatch, clip: float) -> np.ndarray:
        starts, rows = np.cumsum(self._choices) - self._choices, np.arange(len(logits))[:, None]

        def over_each_choice(ufunc: np.ufunc, values: np.ndarray) -> np.ndarray:
            return np.repeat(ufunc.reduceat(values, starts, axis=1), self._choices, axis=1)

        logs = logits - over_each_choice(np.maximum, logits)
        logs -= np.log(over_each_choice(np.add, np.exp(logs)))
        chances, taken = np.exp(logs), batch.actions.astype(np.int64) + starts
        weights = _surrogate_slope(logs[rows, taken].sum(axis=1), batch, clip)[:, None]
        entropies = -over_each_choice(np.add, chances * logs)
        slope = chances * (self._model.ent_coef / len(logits) * (logs + entropies) - weights)
        slope[rows, taken] += weights
        return slope


def _surrogate_slope(log_probs: np.ndarray, batch: Minibatch, clip: float) -> np.ndarray:
    """The slope of the clipped surrogate loss in each log-probability."""
    advantages = batch.advantages
    if len(advantages) > 1:
        advantages = advantages - advantages.mean()
        advantages /= (float(advantages @ advantages) / (len(advantages) - 1)) ** 0.5 + 1e-8
    ratio = np.exp(log_probs - batch.log_probs)
    unclipped = np.where(advantages > 0, ratio <= 1 + clip, ratio >= 1 - clip)
    return np.where(unclipped, advantages * ratio, 0) * np.float32(-1 / len(ratio))
