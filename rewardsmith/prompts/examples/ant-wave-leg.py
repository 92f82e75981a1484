"""A reward for `ant-wave-leg`: stand on three feet, lift the fourth, and swing it towards the far side."""

import numpy as np

LIFT = 1.0
PLANTED = 1.0
POSED = 1.0
SWING = 3.0  # per rad towards the far side
DRIFT = 1.0
REACH = 0.35  # rad, a little past what the task asks
MEMORY = {"heading": 1.0}


def reward(s, prev, mem):
    lifted = np.clip(s.foot_height[:, 0] / 0.25, 0.0, 1.0)
    planted = np.exp(-np.sum(np.maximum(s.foot_height[:, 1:] - 0.02, 0.0), axis=-1) / 0.15)
    swing = mem.heading * (s.hip_1_qpos - prev.hip_1_qpos)
    mem.heading = np.where(np.abs(s.hip_1_qpos) > REACH, -np.sign(s.hip_1_qpos), mem.heading)
    return {
        "lift": LIFT * lifted * planted,
        "planted": PLANTED * planted,
        "posed": POSED * s.posed,
        "swing": SWING * swing * (0.3 + 0.7 * lifted * planted),
        "drift": -DRIFT * np.minimum(s.drift, 1.0) ** 2,
    }
