"""The trained policy, in NumPy."""

import json
import sys
from pathlib import Path

import numpy as np

HERE = Path(__file__).resolve().parent
if str(HERE) not in sys.path:
    sys.path.append(str(HERE))

from _runtime.core.policy import Network
from _runtime.envs.spaces import Actions, Observations


class Policy:
    """Maps an observation of the wrapped `env` to an action. `seed` matters only if the task samples actions."""

    def __init__(self, env, seed=0):
        self._network = Network.load(HERE / "policy.npz")
        self._observations, self._actions = Observations(env.observation_space), Actions(env.action_space)
        samples = json.loads((HERE / "export.json").read_bytes())["task"]["train"]["sample_actions"]
        self._rng = np.random.default_rng(seed) if samples else None

    def __call__(self, obs):
        vector = self._observations.encode(self._observations.split([obs]))
        return self._actions.native(self._actions.decode(self._network.act(vector, self._rng))[0])
