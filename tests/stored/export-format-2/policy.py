"""The trained policy, in NumPy."""

import json
import sys
from pathlib import Path

import numpy as np

HERE = Path(__file__).resolve().parent
if str(HERE) not in sys.path:
    sys.path.append(str(HERE))

from _runtime.core.policy import Network
from _runtime.envs.spaces import Actions, Observations, ObsScaling
from _runtime.envs.wrappers import layers


class Policy:
    """Maps an observation of the wrapped `env` to an action. `seed` matters only if the task samples actions."""

    def __init__(self, env, seed=0):
        self._network = Network.load(HERE / "policy.npz")
        task = json.loads((HERE / "export.json").read_bytes())["task"]
        wrapped = any(type(layer).__name__ == "RewardWrapper" for layer in layers(env))
        if (task["probed"]["wrapper_state"] or task["train"]["observe"]) and not wrapped:
            raise ValueError("This policy needs the observations of make_env(), or of RewardWrapper(env).")
        self._observations = Observations(env.observation_space)
        self._actions = Actions(env.action_space, task["probed"]["unbounded_range"])
        # With `observe`, the wrapper has scaled the observation already.
        self._scaling = ObsScaling([] if task["train"]["observe"] else task["probed"]["obs_scaling"])
        self._rng = np.random.default_rng(seed) if task["train"]["sample_actions"] else None

    def __call__(self, obs):
        vector = self._scaling(self._observations.encode(self._observations.split([obs]), np.float64))
        return self._actions.native(self._actions.decode(self._network.act(vector, self._rng))[0])
