"""A reward for `ant-lie-down`: tumble until it is over, then come to rest."""

import numpy as np

TUMBLE = 0.15  # per rad/s of roll or pitch; tilt alone says little until it is nearly over
TURN_OVER = 1.0
LYING = 0.5
QUIET_LEGS = 1.5
REST = 1.0
SLOW = 3.0  # rad/s of a joint that earns half of QUIET_LEGS
CALM = 1.5  # the unrest that earns half of REST


def reward(s):
    over = s.upright < -0.5
    joint_speeds = np.abs(s.obs[:, -8:])
    return {
        "tumble": TUMBLE * ~over * np.linalg.norm(s.root_qvel[:, 3:5], axis=-1),
        "turn_over": TURN_OVER * (1 - s.upright),
        "lying": LYING * s.lying,
        "quiet_legs": QUIET_LEGS * over * np.mean(1 / (1 + joint_speeds / SLOW), axis=-1),
        "rest": REST * s.lying / (1 + s.unrest / CALM),
    }
