"""The small network of a reward model, its losses, and the examples that it is fitted to."""

from collections.abc import Callable
from itertools import pairwise

import numpy as np

from ...reward.method_terms import Arrays, sigmoid

HIDDEN, BATCH, LEARNING_RATE, WEIGHT_DECAY = 64, 128, 3e-3, 1e-4
# The gradient of a loss in the outputs, given those and the targets.
Loss = Callable[[np.ndarray, np.ndarray], np.ndarray]


def squared_error(outputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
    return outputs - targets


def cross_entropy(logits: np.ndarray, targets: np.ndarray) -> np.ndarray:
    return sigmoid(logits) - targets


def bradley_terry(logits: np.ndarray, first_is_better: np.ndarray) -> np.ndarray:
    """`logits` have the shape (pairs, 2, 1)."""
    error = cross_entropy(logits[:, 0] - logits[:, 1], first_is_better)
    return np.stack([error, -error], axis=1)


def new_network(name: str, inputs: int, outputs: int, rng: np.random.Generator) -> Arrays:
    """The arrays of `method_terms.network`. Its outputs start at 0."""
    shapes = pairwise((inputs, HIDDEN, HIDDEN, outputs))
    return {
        f"{name}_{depth}": (depth < 2) * rng.normal(size=(rows + 1, columns)) / np.sqrt(rows + 1)
        for depth, (rows, columns) in enumerate(shapes)
    }


def gradients(layers: list[np.ndarray], inputs: np.ndarray, targets: np.ndarray, loss: Loss) -> list[np.ndarray]:
    """Of the mean loss over the examples, which are on the first axis."""
    seen = [inputs.reshape(-1, inputs.shape[-1])]
    for layer in layers[:-1]:
        seen.append(np.tanh(seen[-1] @ layer[:-1] + layer[-1]))
    outputs = seen[-1] @ layers[-1][:-1] + layers[-1][-1]
    grad, grads = loss(outputs.reshape(*inputs.shape[:-1], -1), targets).reshape(outputs.shape) / len(inputs), []
    for layer, before in zip(reversed(layers), reversed(seen), strict=True):
        grads.append(np.vstack([before.T @ grad, grad.sum(axis=0)]))
        grad = grad @ layer[:-1].T * (1 - before**2)
    return grads[::-1]


def fit(
    learned: Arrays,
    name: str,
    inputs: np.ndarray,
    targets: np.ndarray,
    loss: Loss,
    steps: int,
    rng: np.random.Generator,
) -> None:
    """Adam, from the network as it is. Its rate falls to 0, so that a short fit leaves no noise behind."""
    layers = [learned[f"{name}_{depth}"] for depth in range(3)]
    moments = [np.zeros((2, *layer.shape)) for layer in layers]
    for step in range(1, steps + 1):
        rows = rng.integers(len(inputs), size=BATCH)
        rate = LEARNING_RATE * (1 - (step - 1) / steps) * np.sqrt(1 - 0.999**step) / (1 - 0.9**step)
        for layer, (mean, square), grad in zip(
            layers, moments, gradients(layers, inputs[rows], targets[rows], loss), strict=True
        ):
            grad += WEIGHT_DECAY * layer
            mean += 0.1 * (grad - mean)
            square += 0.001 * (grad**2 - square)
            layer -= rate * mean / (np.sqrt(square) + 1e-8)


def keep_latest(state: Arrays, name: str, rows: np.ndarray, most: int) -> np.ndarray:
    """Add `rows` to those that `state` holds under `name`, and give them all."""
    state[name] = np.concatenate([state.get(name, rows[:0]), rows])[-most:]
    return state[name]
