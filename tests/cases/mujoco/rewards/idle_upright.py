import numpy as np

UPRIGHT_TEMP = 0.05
HEIGHT_TEMP = 0.05


def reward(s):
    upright = np.exp(-(s.pitch**2) / UPRIGHT_TEMP)
    no_bounce = np.exp(-(s.rootz_qvel**2) / HEIGHT_TEMP)
    forward = np.tanh(s.speed / 2.0)
    return {"upright": 1.0 * upright, "no_bounce": 0.5 * no_bounce, "forward": 0.2 * forward, "goal": 5.0 * s.success}
