"""A reward for `ant-forward`: move along +x, level and close to the axis."""

import numpy as np

FORWARD = 1.0  # per m/s
UPRIGHT = 0.5
STRAY = 0.3  # per m/s away from the axis
EFFORT = 0.05


def reward(s, prev):
    return {
        "forward": FORWARD * s.speed,
        "upright": UPRIGHT * s.upright,
        "stray": -STRAY * (np.abs(s.sideways) - np.abs(prev.sideways)) / s.dt,
        "effort": -EFFORT * np.sum(s.action**2, axis=-1),
    }
