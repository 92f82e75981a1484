import numpy as np

GAMMA = 0.99


def stage_value(s):
    holding = s.held | s.placed
    approach = 2.0 * np.exp(-s.reach / 0.12)
    transport = 4.0 * (1.0 - s.carry / 0.3) + np.clip(s.height / 0.03, 0.0, 1.0)
    return approach + holding * (0.5 + transport)


def reward(s, prev):
    jerk = np.sum((s.action[:, :3] - prev.action[:, :3]) ** 2, axis=-1)
    return {
        "shaping": GAMMA * stage_value(s) - stage_value(prev),
        "smoothness": -0.003 * jerk,
        "task": 10.0 * s.success,
        "breakage": -1.0 * s.broken,
        "e_stop": -2.0 * s.tripped,
    }
