import numpy as np

REACH = 1.0
CENTRE = 0.5
OPEN = 0.1
SQUEEZE = 0.5
HOLD = 1.0
LIFT = 1.5
CARRY = 4.0
PRECISE = 2.0
SUCCESS = 2.0

GRASP_HEIGHT = 0.03   # hand above the puck's centre when holding it
REST_Z = 0.022
LIFT_HEIGHT = 0.04


def ramp(x, zero, one):
    return np.clip((x - zero) / (one - zero), 0.0, 1.0)


def reward(s, prev, mem):
    off = s.hand_pos - s.object_pos
    xy = np.linalg.norm(off[:, :2], axis=-1)
    dz = np.abs(off[:, 2] - GRASP_HEIGHT)
    # Sideways error counts more, so the hand lines up before it comes down.
    gap = np.sqrt((1.5 * xy) ** 2 + dz ** 2)

    between = ramp(xy, 0.04, 0.02) * ramp(dz, 0.033, 0.018)
    closing = 0.5 * (1.0 + s.action[:, 3])
    # The fingers stop at about 0.45 to 0.5 on the puck, and 0.3 on nothing.
    width = ramp(s.gripper, 0.85, 0.58) * ramp(s.gripper, 0.31, 0.38)
    airborne = ramp(s.object_pos[:, 2], 0.03, 0.045) * ramp(gap, 0.08, 0.05)
    held = np.maximum(between * width, airborne)

    height = ramp(s.object_pos[:, 2], REST_Z, REST_Z + LIFT_HEIGHT)
    d = s.goal_distance

    return {
        "reach": REACH * (1.0 - np.tanh(gap / 0.25)),
        "centre": CENTRE * (1.0 - np.tanh(gap / 0.05)),
        "open": OPEN * np.maximum(ramp(s.gripper, 0.4, 0.9), np.maximum(between, held)),
        "squeeze": SQUEEZE * np.maximum(between, held) * closing,
        "hold": HOLD * held,
        "lift": LIFT * held * height,
        "carry": CARRY * held * (0.3 + 0.7 * height) * (1.0 - np.tanh(d / 0.25)),
        "precise": PRECISE * held * (1.0 - np.tanh(d / 0.05)),
        "success": SUCCESS * s.success.astype(float) * (0.25 + 0.75 * held),
    }
