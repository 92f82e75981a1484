import numpy as np


def reward(s):
    # Any vigorous movement of the torso is a start.
    velocity = np.stack([s.speed, s.rootz_qvel], axis=-1)
    return {
        "movement": np.linalg.norm(velocity, axis=-1),
        "mark": 5.0 * s.success,
        "tip": -10.0 * (np.abs(s.pitch) > 0.8),
    }
