"""SAC's actor and twin critics for K policies, with their gradients written out.

The code uses only what NumPy and torch have in common, so it runs on either. Tests hold it equal to autograd.
"""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from .networks import MASKED_LOGIT
from .replay import Transitions
from .vec_env import Array, to_numpy

CRITICS = 2
ADAM_BETAS, ADAM_EPS = (0.9, 0.999), 1e-8
RMS_EPS = 1e-6
# The actor's log standard deviation is a tanh between -5 and 1, which starts near 0.
LOG_STD_MIDDLE, LOG_STD_HALF, LOG_STD_SHIFT = -2.0, 3.0, 0.7
# The entropy that `alpha` is tuned for, for each entry of an action: in nats, and if it is discrete, as a share of
# the most that its legal options allow.
TARGET_ENTROPY, TARGET_SHARE = -1.0, 0.3
# A tanh reaches its bound only at infinity, so a demonstrator's actions are kept within this.
LARGEST_LABEL = 0.98

# The input of each layer, and for a hidden one that is normalised, its values before the ReLU and their factor.
Trace = list[tuple[Array, Array, Array]]


class Backend:
    """NumPy, or with a `device` torch."""

    def __init__(self, device: str | None) -> None:
        self.xp: Any = np
        self._device = device
        # Once glibc has freed a block this large, it keeps an update's temporaries, and does not fault them in anew.
        np.empty(2**24, np.uint8)
        if device:
            import torch

            self.xp = torch

    def asarray(self, array: Array) -> Array:
        return self.xp.as_tensor(array, device=self._device) if self._device else to_numpy(array)


class MLP:
    """`members` ReLU networks for each policy, with their Adam. `layers` are views of `params`, of (K, members, P).

    Inputs have the shape (K, 1, rows, size), and outputs (K, members, rows, size). If it is `normed`, each hidden row
    is divided by its root mean square, which keeps a critic from extrapolating wildly (Ball et al., 2023).
    """

    def __init__(
        self, backend: Backend, sizes: Sequence[int], members: int, normed: bool, seeds: Sequence[Sequence[int]]
    ) -> None:
        self._xp, self._normed = backend.xp, normed
        shapes = [shape for pair in itertools.pairwise(sizes) for shape in (pair, (1, pair[1]))]
        # As torch's `Linear`, but with outputs that start near zero.
        bounds = np.repeat(np.power(sizes[:-1], -0.5) * [*[1.0] * (len(sizes) - 2), 0.1], 2)
        bound = np.repeat(bounds, [math.prod(shape) for shape in shapes])
        initial = [np.random.default_rng(seed).uniform(-bound, bound, (members, len(bound))) for seed in seeds]
        self.params = backend.asarray(np.array(initial, np.float32))
        self.grad, self.exp_avg, self.exp_avg_sq = (self._xp.zeros_like(self.params) for _ in range(3))
        self.layers, self._grads = _layers(self.params, shapes), _layers(self.grad, shapes)

    def forward(self, x: Array) -> tuple[Array, Trace]:
        trace: Trace = [(x, None, None)]
        for weight, bias in self.layers[:-1]:
            z, factor = x @ weight, None
            z += bias
            if self._normed:
                factor = (self._row_means(z, z) + RMS_EPS) ** -0.5
                z *= factor
            x = z.clip(0.0, math.inf)
            trace.append((x, z, factor))
        weight, bias = self.layers[-1]
        return x @ weight + bias, trace

    def backward(self, trace: Trace, d_outputs: Array, learn: bool = True) -> Array:
        """Gives the gradient of the first layer's outputs. With `learn`, it also leaves the weights' in `grad`."""
        xp, d = self._xp, d_outputs
        ones = xp.ones_like(d[:1, :1, None, :, 0])
        for depth in reversed(range(len(self.layers))):
            (x, z, factor), weight = trace[depth], self.layers[depth][0].swapaxes(2, 3)
            if learn:
                self._grads[depth][0][...], self._grads[depth][1][...] = x.swapaxes(2, 3) @ d, ones @ d
            if depth:
                # With one output, matmul would not use BLAS.
                d = d @ weight if weight.shape[2] > 1 else d * weight
                d *= z > 0
                if self._normed:
                    d -= z * self._row_means(d, z)
                    d *= factor
        return d

    def optimizer_step(self, learning_rate: float, count: int, whitening: Array = None) -> None:
        """Adam's `count`-th step, which uses up `grad`. It is taken as if the first inputs had been whitened."""
        grad = self.grad
        if whitening is not None:
            first_layer = self._grads[0][0][:, :, : whitening.shape[2]]
            first_layer[...] = whitening @ first_layer
        # A dead unit's averages would otherwise decay into subnormal numbers, which many CPUs are slow on.
        grad += 1e-15
        self.exp_avg += (1 - ADAM_BETAS[0]) * (grad - self.exp_avg)
        grad *= grad
        grad -= self.exp_avg_sq
        grad *= 1 - ADAM_BETAS[1]
        self.exp_avg_sq += grad
        first, second = 1 - ADAM_BETAS[0] ** count, (1 - ADAM_BETAS[1] ** count) ** 0.5
        grad[...] = learning_rate * second / first * self.exp_avg / (self._xp.sqrt(self.exp_avg_sq) + ADAM_EPS)
        if whitening is not None:
            first_layer[...] = whitening @ first_layer
        self.params -= grad

    def _row_means(self, a: Array, b: Array) -> Array:
        return self._xp.einsum("...i,...i->...", a, b)[..., None] / a.shape[-1]


def _layers(flat: Array, shapes: Sequence[tuple[int, int]]) -> list[tuple[Array, Array]]:
    spans = itertools.pairwise(itertools.accumulate(map(math.prod, shapes), initial=0))
    views = [flat[..., a:b].reshape(*flat.shape[:2], *shape) for (a, b), shape in zip(spans, shapes, strict=True)]
    return list(zip(views[::2], views[1::2], strict=True))


class Networks:
    """The actor, the critics and their slow copy. Arrays have the shape (K, 1, rows, size); none mixes two policies.

    `noise` has an entry for each of the policy's `outputs`. The actor's loss is `alpha * log_prob - Q` and a
    cross-entropy with the demonstrator's actions, whose weight is `imitation` times the size of Q's own gradient.
    """

    def __init__(self, backend: Backend, actor_sizes: list[int], critic_sizes: list[int], seeds: Sequence[int]) -> None:
        self.xp = backend.xp
        self.actor = MLP(backend, actor_sizes, 1, False, [(seed, 0, 1) for seed in seeds])
        self.critics, self.targets = (
            MLP(backend, critic_sizes, CRITICS, True, [(seed, 0, 2) for seed in seeds]) for _ in range(2)
        )

    def draw_noise(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        raise NotImplementedError

    def sample(self, obs: Array, masks: Array, noise: Array) -> Array:
        raise NotImplementedError

    def critic_gradient(self, batch: Transitions, noise: Array) -> None:
        """Of half the squared TD error. The target has no entropy bonus, which would pay for merely staying alive."""
        raise NotImplementedError

    def actor_gradient(self, batch: Transitions, noise: Array, alpha: Array, imitation: Array) -> Array:
        """Gives each policy's entropy above its target, for each entry of an action."""
        raise NotImplementedError

    def _td_errors(self, batch: Transitions, values: Array, next_values: Array) -> Array:
        """Over the number of rows."""
        targets = batch.returns + batch.discounts * self.xp.minimum(next_values[:, :1], next_values[:, 1:])
        return (values - targets) / values.shape[2]

    def _with_imitation(
        self, d_outputs: Array, d_value: Array, d_imitation: Array, labelled: Array, weight: Array
    ) -> Array:
        """Over the number of rows."""
        scale = weight * abs(d_value).mean((2, 3), keepdims=True)
        return (d_outputs + scale * self.xp.where(labelled, d_imitation, 0.0)) / d_outputs.shape[2]


class ContinuousNetworks(Networks):
    """A Gaussian policy squashed into (-1, 1), whose outputs are its means and then its log standard deviations."""

    def __init__(self, backend: Backend, obs_size: int, size: int, net: list[int], seeds: Sequence[int]) -> None:
        super().__init__(backend, [obs_size, *net, 2 * size], [obs_size + size, *net, 1], seeds)
        self._size = size

    def draw_noise(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        return rng.standard_normal((*shape, self._size), np.float32)

    def sample(self, obs: Array, masks: Array, noise: Array) -> Array:
        mean, _, log_std = self._gaussian(self.actor.forward(obs)[0])
        return self.xp.tanh(mean + self.xp.exp(log_std) * noise)

    def critic_gradient(self, batch: Transitions, noise: Array) -> None:
        next_actions = self.sample(batch.next_obs, batch.next_masks, noise)
        next_values, _ = self.targets.forward(self.xp.concatenate([batch.next_obs, next_actions], axis=3))
        values, trace = self.critics.forward(self.xp.concatenate([batch.obs, batch.actions], axis=3))
        self.critics.backward(trace, self._td_errors(batch, values, next_values))

    def actor_gradient(self, batch: Transitions, noise: Array, alpha: Array, imitation: Array) -> Array:
        xp = self.xp
        outputs, trace = self.actor.forward(batch.obs)
        mean, spread, log_std = self._gaussian(outputs)
        offsets = xp.exp(log_std) * noise
        actions = xp.tanh(mean + offsets)
        slope = 1 - actions * actions
        values, critic_trace = self.critics.forward(xp.concatenate([batch.obs, actions], axis=3))
        d_hidden = self.critics.backward(critic_trace, xp.ones_like(values), learn=False)
        action_weights = self.critics.layers[0][0][:, :, -self._size :].swapaxes(2, 3)
        d_value = (d_hidden @ action_weights).mean(1, keepdims=True) * slope
        d_sample = 2 * alpha * actions - d_value
        d_spread = (d_sample * offsets - alpha) * LOG_STD_HALF * (1 - spread * spread) / actions.shape[2]
        d_imitation = xp.tanh(mean) - batch.labels.clip(-LARGEST_LABEL, LARGEST_LABEL)
        d_mean = self._with_imitation(d_sample, d_value, d_imitation, xp.isfinite(batch.labels), imitation)
        self.actor.backward(trace, xp.concatenate([d_mean, d_spread], axis=3))
        entropy = log_std + 0.5 * math.log(2 * math.pi * math.e) + xp.log(slope + 1e-6)
        return entropy.mean((2, 3), keepdims=True) - TARGET_ENTROPY

    def _gaussian(self, outputs: Array) -> tuple[Array, Array, Array]:
        spread = self.xp.tanh(outputs[..., self._size :] + LOG_STD_SHIFT)
        return outputs[..., : self._size], spread, LOG_STD_MIDDLE + LOG_STD_HALF * spread


class DiscreteNetworks(Networks):
    """A categorical policy for each entry of an action (Christodoulou, 2019).

    A critic has an output for each option, and an action's value is the mean of those of its entries' options.
    """

    def __init__(
        self, backend: Backend, obs_size: int, choices: list[int], net: list[int], seeds: Sequence[int]
    ) -> None:
        sizes = [obs_size, *net, sum(choices)]
        super().__init__(backend, sizes, sizes, seeds)
        starts, entries = np.cumsum([0, *choices[:-1]]), np.repeat(np.arange(len(choices)), choices)
        # For each output, the entry that it belongs to and the option that it stands for.
        self._entries, self._options = map(backend.asarray, (entries, np.arange(len(entries)) - starts[entries]))
        self._membership = backend.asarray(np.eye(len(choices), dtype=np.float32)[entries])
        # The outputs of each entry, with its last one repeated to make the rows equally long.
        self._outputs = backend.asarray(starts[:, None] + np.minimum(np.arange(max(choices)), np.c_[choices] - 1))

    def draw_noise(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        return rng.gumbel(size=(*shape, len(self._entries))).astype(np.float32)

    def sample(self, obs: Array, masks: Array, noise: Array) -> Array:
        return self._masked(self.actor.forward(obs)[0] + noise, masks)[..., self._outputs].argmax(-1)

    def critic_gradient(self, batch: Transitions, noise: Array) -> None:
        probs = self.xp.exp(self._log_probs(self.actor.forward(batch.next_obs)[0], batch.next_masks))
        entries, taken = len(self._outputs), self._one_hot(batch.actions)
        next_values = (probs * self.targets.forward(batch.next_obs)[0]).sum(3, keepdims=True) / entries
        outputs, trace = self.critics.forward(batch.obs)
        values = (outputs * taken).sum(3, keepdims=True) / entries
        self.critics.backward(trace, self._td_errors(batch, values, next_values) / entries * taken)

    def actor_gradient(self, batch: Transitions, noise: Array, alpha: Array, imitation: Array) -> Array:
        xp = self.xp
        logits, trace = self.actor.forward(batch.obs)
        log_probs = self._log_probs(logits, batch.masks)
        probs, values = xp.exp(log_probs), self.critics.forward(batch.obs)[0].mean(1, keepdims=True)
        advantages = values - self._entry_sums(probs * values)
        entropy = -self._entry_sums(probs * log_probs)
        d_logits = probs * (alpha * (log_probs + entropy) - advantages)
        legal = xp.ones_like(probs) * batch.masks if batch.masks.shape[3] else xp.ones_like(probs)
        labelled, d_imitation = (
            xp.isfinite(batch.labels[..., :1]),
            xp.where(self._one_hot(batch.labels), probs - 1, probs),
        )
        self.actor.backward(trace, self._with_imitation(d_logits, advantages * legal, d_imitation, labelled, imitation))
        excess = -(probs * log_probs) @ self._membership - TARGET_SHARE * xp.log(legal @ self._membership)
        return excess.mean((2, 3), keepdims=True)

    def _masked(self, logits: Array, masks: Array) -> Array:
        return self.xp.where(masks, logits, MASKED_LOGIT) if masks.shape[3] else logits

    def _log_probs(self, logits: Array, masks: Array) -> Array:
        logits = self._masked(logits, masks)
        logits = logits - self.xp.amax(logits[..., self._outputs], -1)[..., self._entries]
        return logits - self.xp.log(self._entry_sums(self.xp.exp(logits)))

    def _entry_sums(self, x: Array) -> Array:
        """Sums over the options of each entry, and gives each option the result."""
        return (x @ self._membership)[..., self._entries]

    def _one_hot(self, actions: Array) -> Array:
        return actions[..., self._entries] == self._options
