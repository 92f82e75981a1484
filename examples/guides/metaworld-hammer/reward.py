import numpy as np

REACH = 1.0
GRIP = 0.5
CARRY = 4.0
DRIVE = 5.0
SUCCESS = 2.0

GRASP_OFFSET = np.array([0.0, 0.0, 0.025])   # hand relative to the handle when holding it
STRIKE_OFFSET = np.array([0.0, -0.08, 0.0])  # hammer head relative to the nail at contact
AIM_AXES = np.array([1.5, 1.0, 2.0])


def reward(s, prev, mem):
    hand_gap = np.linalg.norm(s.hand_pos - s.object_pos - GRASP_OFFSET, axis=-1)
    head_error = s.hammer_head_pos - s.nail_pos - STRIKE_OFFSET
    aim_gap = np.linalg.norm(head_error * AIM_AXES, axis=-1)

    at_handle = np.clip((0.06 - hand_gap) / 0.035, 0.0, 1.0)
    at_nail = np.clip((0.16 - np.linalg.norm(head_error, axis=-1)) / 0.1, 0.0, 1.0)
    closing = 0.5 * (s.action[:, 3] + 1.0)
    not_empty = np.clip((s.gripper - 0.32) / 0.1, 0.0, 1.0)

    return {
        "reach": REACH * (1.0 - np.tanh(hand_gap / 0.15)),
        "grip": GRIP * at_handle * closing * not_empty,
        "carry": CARRY * at_handle * (1.0 - np.tanh(aim_gap / 0.2)),
        "drive": DRIVE * at_nail * np.clip(s.nail_travel / 0.1, 0.0, 1.0),
        "success": SUCCESS * at_nail * s.success,
    }
