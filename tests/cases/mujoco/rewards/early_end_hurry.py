import numpy as np

HURRY = 1.0
CRASH = 2.0


def reward(s, prev):
    crashed = np.logical_and(s.terminated, np.logical_not(s.success))
    r = {"hurry": -HURRY, "advance": 0.5 * (s.x - prev.x)}
    r["crash"] = -CRASH * crashed
    r["win"] = 2.0 * s.success
    return r
