"""The actor and value networks of K policies in NumPy, with the gradient of PPO's loss written out.

For networks this small on a CPU, autograd's bookkeeping costs several times the arithmetic. `torch_backend` has the
same networks for images and for GPUs, and states the loss. Tests hold both equal to Stable-Baselines3's.
"""

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..data.policy import ConvEncoder, NumpyPolicy
from ..envs.task_env import TaskEnv
from .hyperparameters import TrainConfig
from .vec_env import Array, VecEnv, to_numpy

CLIP_RANGE, VALUE_COEF = 0.2, 0.5
# Normalised observations and rewards are clipped to this many standard deviations.
NORM_CLIP = 10.0
# Pixels are scaled by this and not by their own deviation, so that one that seldom changes is not amplified.
PIXEL_STD = 0.25
# A warm start's statistics count as this many observations, so that the first rollouts do not shift its inputs.
WARM_START_COUNT = 200_000.0
# Convolutions shrink an image until its shorter side is no more than this.
SMALLEST_SIDE = 8
# The logit of an illegal option. It is finite, so that its probability times its logarithm is zero.
MASKED_LOGIT = -1e8

# A weight and a bias for each layer.
Layers = list[tuple[Array, Array]]


class Weights(NamedTuple):
    """The actor and the value network share the convolutions. A linear layer's weight is (inputs, outputs)."""

    actor: Layers
    value: Layers
    convs: Layers
    log_std: Array


class Batch(NamedTuple):
    """Arrays of shape (K, rows, ...). `masks` flags the options that were legal, if the env has action masks."""

    obs: Array
    actions: Array
    log_probs: Array
    advantages: Array
    returns: Array
    masks: Array = None


class ActorCritic:
    """Tanh MLPs whose `weights` are views of `params`, of shape (K, P). No operation mixes two policies.

    Inputs have the shape (K, rows, size). `choices` has the options of each discrete action, and is empty for a Box.
    """

    xp: Any = np

    def __init__(self, env: VecEnv, config: TrainConfig, seeds: Sequence[int]) -> None:
        self._config, self._device = config, env.task_env.task.train.device
        self._images, self.choices = env.task_env.images, env.task_env.actions.choices
        self.outputs = env.task_env.actions.outputs
        initial = [self._initial_arrays(env.obs.shape[-1], np.random.default_rng(seed)) for seed in seeds]
        self._shapes = [array.shape for array in initial[0]]
        self.params = self.asarray(np.stack([np.concatenate(arrays, axis=None, dtype="f") for arrays in initial]))
        self.weights = self._group(self._views(self.params))
        # For each logit, the action that it belongs to and the option that it stands for.
        self._starts = np.cumsum([0, *self.choices])[:-1]
        entries = np.repeat(np.arange(len(self.choices)), self.choices)
        self._entries, self._options = map(self.asarray, (entries, np.arange(len(entries)) - self._starts[entries]))

    def asarray(self, array: Array) -> Array:
        """The array in the library and on the device of the weights."""
        return to_numpy(array)

    def weights_of(self, k: int) -> Weights:
        return self._group([view[k] for view in self._views(self.params)])

    def sample(self, obs: Array, noise: Array, masks: Array = None) -> Array:
        """`noise` is standard normal for a Box and Gumbel for discrete actions, with an entry for each output."""
        outputs = self._masked(self._outputs(self.weights.actor, obs), masks)
        if not self.choices:
            return outputs + self.xp.exp(self.weights.log_std) * noise
        noisy, spans = outputs + noise, zip(self._starts, self.choices, strict=True)
        return self.xp.stack([noisy[..., start : start + size].argmax(-1) for start, size in spans], -1)

    def value(self, obs: Array) -> Array:
        return self._outputs(self.weights.value, obs)[..., 0]

    def log_prob(self, obs: Array, actions: Array, masks: Array = None) -> Array:
        """Up to a constant, which cancels in PPO's ratio."""
        return self._log_prob(self._masked(self._outputs(self.weights.actor, obs), masks), actions)[0]

    def gradient(self, batch: Batch) -> Array:
        """Of each policy's clipped surrogate loss, value loss and entropy bonus, in the shape of `params`."""
        rows = batch.returns.shape[1]
        *hidden, outputs = _forward(self.weights.actor, batch.obs)
        log_probs, z = self._log_prob(self._masked(outputs, batch.masks), batch.actions)
        ratio = np.exp(log_probs - batch.log_probs)
        unclipped = np.where(batch.advantages > 0, ratio <= 1 + CLIP_RANGE, ratio >= 1 - CLIP_RANGE)
        d_log_prob = (batch.advantages * ratio * unclipped * (-1 / rows))[..., None]
        if self.choices:
            probs = np.exp(z)
            d_entropy = -probs * (z - self._per_action(np.add, probs * z))
            d_outputs = d_log_prob * (self._one_hot(batch.actions) - probs) - self._config.entropy / rows * d_entropy
            d_log_std = self.weights.log_std
        else:
            d_outputs = d_log_prob * z * np.exp(-self.weights.log_std)
            d_log_std = d_log_prob.swapaxes(1, 2) @ (z * z - 1) - self._config.entropy
        grads = _backward(self.weights.actor, hidden, d_outputs)
        *hidden, values = _forward(self.weights.value, batch.obs)
        grads += _backward(self.weights.value, hidden, (values - batch.returns[..., None]) * (2 * VALUE_COEF / rows))
        return np.concatenate([grad.reshape(len(grad), -1) for grad in (*grads, d_log_std)], axis=1)

    def _outputs(self, layers: Layers, obs: Array) -> Array:
        return _forward(layers, obs)[-1]

    def _masked(self, logits: Array, masks: Array) -> Array:
        return logits if masks is None else self.xp.where(masks, logits, MASKED_LOGIT)

    def _log_prob(self, outputs: Array, actions: Array) -> tuple[Array, Array]:
        """Also the log-probability of each option, or for a Box the actions' standard scores."""
        if self.choices:
            logs = outputs - self._per_action(np.maximum, outputs)
            logs -= np.log(self._per_action(np.add, np.exp(logs)))
            return (logs * self._one_hot(actions)).sum(-1), logs
        z = (actions - outputs) * np.exp(-self.weights.log_std)
        return -0.5 * (z * z).sum(-1) - self.weights.log_std.sum(-1), z

    def _per_action(self, ufunc: np.ufunc, logits: np.ndarray) -> np.ndarray:
        """Reduces over the options of each action, and gives each option the result."""
        return ufunc.reduceat(logits, self._starts, axis=-1)[..., self._entries]

    def _one_hot(self, actions: Array) -> Array:
        return actions[..., self._entries] == self._options

    def _initial_arrays(self, obs_size: int, rng: np.random.Generator) -> list[np.ndarray]:
        """Orthogonal weights with Stable-Baselines3's gains, and zero biases, in the order of `Weights`."""
        net, arrays = self._config.net, []
        for outputs, last_gain in ((self.outputs, 0.01), (1, 1.0)):
            shapes = itertools.pairwise([feature_size(obs_size, self._images), *net, outputs])
            for shape, gain in zip(shapes, [*[math.sqrt(2)] * len(net), last_gain], strict=True):
                arrays += [gain * _orthogonal(shape, rng), np.zeros((1, shape[1]))]
        for kernel in itertools.chain(*map(conv_shapes, self._images)):
            arrays += [math.sqrt(2) * _orthogonal(kernel, rng), np.zeros(kernel[0])]
        return [*arrays, np.full((1, 0 if self.choices else self.outputs), self._config.log_std)]

    def _views(self, flat: Array) -> list[Array]:
        spans = itertools.pairwise(itertools.accumulate(map(math.prod, self._shapes), initial=0))
        return [flat[:, a:b].reshape(len(flat), *shape) for (a, b), shape in zip(spans, self._shapes, strict=True)]

    def _group(self, arrays: list[Array]) -> Weights:
        layers, depth = list(zip(arrays[:-1:2], arrays[1::2], strict=True)), len(self._config.net) + 1
        return Weights(layers[:depth], layers[depth : 2 * depth], layers[2 * depth :], arrays[-1])


def _forward(layers: Layers, obs: np.ndarray) -> list[np.ndarray]:
    """The input of each layer, and then the output."""
    activations = [obs]
    for depth, (weight, bias) in enumerate(layers, 1):
        x = activations[-1] @ weight
        x += bias
        activations.append(np.tanh(x, out=x) if depth < len(layers) else x)
    return activations


def _backward(layers: Layers, inputs: list[np.ndarray], d_outputs: np.ndarray) -> list[np.ndarray]:
    """The gradient of each weight and bias, from that of the outputs. Hidden `inputs` are overwritten."""
    grads: list[np.ndarray] = []
    ones = np.ones((1, d_outputs.shape[1]), np.float32)
    for depth in reversed(range(len(layers))):
        x, weight = inputs[depth], layers[depth][0].swapaxes(1, 2)
        grads[:0] = x.swapaxes(1, 2) @ d_outputs, ones @ d_outputs
        if depth:
            # With one output, matmul would not use BLAS.
            d_outputs = d_outputs @ weight if weight.shape[1] > 1 else d_outputs * weight
            x *= x
            d_outputs *= np.subtract(1, x, out=x)
    return grads


def _orthogonal(shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    rows, columns = shape[0], math.prod(shape[1:])
    q, r = np.linalg.qr(rng.standard_normal((max(rows, columns), min(rows, columns))))
    q = q * np.sign(np.diag(r))
    return (q if rows >= columns else q.T).reshape(shape)


def conv_shapes(image: tuple[int, ...]) -> list[tuple[int, ...]]:
    """The kernels, each (out, in, side, side), for an image of (channels, height, width). A stride is half a side."""
    channels, side, shapes = image[0], min(image[1:]), list[tuple[int, ...]]()
    while side > SMALLEST_SIDE:
        stride, width = 4 if side >= 64 else 2, 32 if shapes else 16
        shapes.append((width, channels, 2 * stride, 2 * stride))
        channels, side = width, side // stride - 1
    return shapes


def feature_size(obs_size: int, images: Sequence[tuple[int, int, int]]) -> int:
    """The size of an observation once each of its images has been through its convolutions."""
    for image in images:
        shape = image
        for channels, _, side, _ in conv_shapes(image):
            shape = channels, shape[1] // (side // 2) - 1, shape[2] // (side // 2) - 1
        obs_size += math.prod(shape) - math.prod(image)
    return obs_size


def export_policy(task_env: TaskEnv, weights: Weights, obs_mean: Array, obs_std: Array) -> NumpyPolicy:
    """A copy of one policy's weights in the form that is evaluated and exported."""

    def copy(array: Array) -> np.ndarray:
        return to_numpy(array).astype(float, order="C")

    def unzip(layers: Layers) -> tuple[list[np.ndarray], list[np.ndarray]]:
        return [copy(weight) for weight, _ in layers], [copy(bias).ravel() for _, bias in layers]

    convs = iter(weights.convs)
    return NumpyPolicy(
        *unzip(weights.actor),
        activation="tanh",
        head="categorical" if task_env.actions.discrete else "gaussian",
        obs_mean=copy(obs_mean).ravel(),
        obs_std=copy(obs_std).ravel(),
        obs_clip=NORM_CLIP,
        log_std=copy(weights.log_std).ravel(),
        action_high=copy(getattr(task_env.actions.policy_space, "high", np.zeros(0))),
        choices=np.array(task_env.actions.choices, int),
        encoders=[
            ConvEncoder(np.array(image), *unzip([next(convs) for _ in conv_shapes(image)])) for image in task_env.images
        ],
    )


def import_policy(policy: NumpyPolicy, weights: Weights) -> None:
    """The inverse of `export_policy`: overwrites one policy's actor, convolutions and noise."""
    layers = list(zip(policy.weights, policy.biases, strict=True))
    layers += [layer for encoder in policy.encoders for layer in zip(encoder.weights, encoder.biases, strict=True)]
    for (weight, bias), (new_weight, new_bias) in zip(weights.actor + weights.convs, layers, strict=True):
        assign(weight, new_weight)
        assign(bias, new_bias)
    assign(weights.log_std, policy.log_std)


def assign(array: Array, value: Any) -> None:
    """Copy NumPy's values into an array or a tensor."""
    array[...] = value if isinstance(array, np.ndarray) else array.new_tensor(value)
