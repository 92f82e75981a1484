import numpy as np

HEALTHY = 0.05


def reward(s):
    healthy = np.abs(s.pitch) <= 0.8
    # Finishing collects the healthy bonus of the steps that were left, so there is no reason to wait.
    payout = HEALTHY * (s.horizon - s.step) + 40.0
    return {
        "run": s.speed,
        "healthy": np.where(healthy, HEALTHY, -10.0),
        "finish": payout * s.success,
        "torque": -0.02 * np.linalg.norm(s.action, axis=-1),
    }
