"""Pay for speed, and charge for crashing and for closing fast on the car ahead."""

import numpy as np

SPEED = 1.0
CRASH = 6.0
TAILGATE = 0.5
SAFE_SECONDS = 2.0


def reward(s):
    seconds_to_impact = s.gap_ahead[:, 1] / np.maximum(s.closing_ahead[:, 1], 0.1)
    return {
        "speed": SPEED * np.clip((s.speed - 20) / 10, 0, 1) * ~s.crashed,
        "crash": -CRASH * s.crashed,
        "tailgate": -TAILGATE * np.clip(1 - seconds_to_impact / SAFE_SECONDS, 0, 1),
    }
