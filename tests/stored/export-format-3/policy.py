"""The trained policy, in NumPy."""

from pathlib import Path

import numpy as np

HERE = Path(__file__).resolve().parent
LOW = np.full(1, -1.0)  # for each entry of the action
HIGH = np.full(1, 1.0)
MIDDLE = np.full(1, 0.0)
HALF = np.full(1, 1.0)  # how far from MIDDLE an output of 1 is


class Policy:
    """Maps an observation of the wrapped `env` to an action. It is deterministic, whatever the `seed`."""

    def __init__(self, env, seed=0):
        with np.load(HERE / "policy.npz") as file:
            self._arrays = dict(file)

    def __call__(self, obs):
        arrays = self._arrays
        x = np.clip((encode(obs) - arrays["obs_mean"]) / arrays["obs_std"], -arrays["obs_clip"], arrays["obs_clip"])
        for layer in range(2):
            x = np.tanh(x @ arrays[f"weight_{layer}"] + arrays[f"bias_{layer}"])
        x = (x @ arrays["weight_2"] + arrays["bias_2"])[0]
        row = MIDDLE + HALF * np.clip(x, -arrays["reach"], arrays["reach"])
        row = np.clip(row, LOW, HIGH).astype(np.float32)
        return row


def encode(obs):
    """The observation as one row."""
    row = np.concatenate([obs["x"]], axis=None, dtype=float)
    return row.astype(np.float32)[None]
