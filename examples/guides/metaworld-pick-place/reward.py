import numpy as np

REACH = 1.0
GRIP = 1.0
LIFT = 2.0
CARRY = 6.0

GRASP_HEIGHT = 0.03   # hand above the puck's centre when holding it
REST_Z = 0.02
LIFT_HEIGHT = 0.04


def ramp(x, zero, one):
    return np.clip((x - zero) / (one - zero), 0.0, 1.0)


def reward(s, prev, mem):
    offset = s.hand_pos - s.object_pos
    xy = np.linalg.norm(offset[:, :2], axis=-1)
    dz = np.abs(offset[:, 2] - GRASP_HEIGHT)

    # Sideways error counts double, so the hand lines up as it comes down.
    gap = np.sqrt((2.0 * xy) ** 2 + dz ** 2)
    reach = 1.0 / (1.0 + gap / 0.1)

    # The puck is between the fingers, and they are not shut on nothing.
    around = ramp(xy, 0.04, 0.02) * ramp(dz, 0.035, 0.015) * ramp(s.gripper, 0.30, 0.38)
    closed = ramp(s.gripper, 1.0, 0.55)
    squeeze = 0.5 * (1.0 + s.action[:, 3])
    held = around * closed

    return {
        "reach": REACH * reach,
        "grip": GRIP * around * 0.5 * (closed + squeeze),
        "lift": LIFT * held * ramp(s.object_pos[:, 2], REST_Z, REST_Z + LIFT_HEIGHT),
        "carry": CARRY * held * np.exp(-s.goal_distance / 0.15),
    }
