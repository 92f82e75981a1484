"""A reward for `hopper-forward`: stay up, move forward, and earn more for doing it in the air."""

import numpy as np

ALIVE = 1.0
FORWARD = 1.0  # per m/s
FLIGHT = 0.5  # extra per m/s in the air
TOP_SPEED = 2.0  # m/s; with no cap, a dive pays
TILT = 10.0


def reward(s):
    speed = np.minimum(s.speed, TOP_SPEED)
    return {
        "alive": ALIVE * ~s.fallen,
        "forward": FORWARD * speed,
        "flight": FLIGHT * speed * s.airborne,
        "tilt": -TILT * s.pitch**2,
    }
