import numpy as np

REACH = 1.0
GRIP = 1.0
LIFT = 2.0
PLACE = 6.0
SUCCESS = 2.0

GRASP_OFFSET = np.array([0.0, 0.0, 0.02])   # hand relative to object_pos when holding
REACH_AXES = np.array([1.0, 2.0, 1.0])
REST_Z = 0.015


def ramp(x, zero, one):
    return np.clip((x - zero) / (one - zero), 0.0, 1.0)


def reward(s, prev, mem):
    rel = s.hand_pos - s.object_pos
    gap = np.linalg.norm((rel - GRASP_OFFSET) * REACH_AXES, axis=-1)
    reach = 1.0 - 0.5 * np.tanh(gap / 0.3) - 0.5 * np.tanh(gap / 0.06)

    # 1 with the peg between the fingers, 0 with the fingers on top of it or beside it
    between = (
        ramp(np.abs(rel[:, 0]), 0.08, 0.03)
        * ramp(np.abs(rel[:, 1]), 0.03, 0.012)
        * ramp(np.abs(rel[:, 2]), 0.047, 0.033)
    )
    closed = ramp(s.gripper, 1.0, 0.4)
    squeeze = 0.5 * (s.action[:, 3] + 1.0)
    held = between * closed

    lift = ramp(s.peg_head_pos[:, 2], REST_Z, 0.12)
    place = 1.0 - np.tanh(s.goal_distance / 0.2)

    return {
        "reach": REACH * reach,
        "grip": GRIP * between * 0.5 * (closed + squeeze),
        "lift": LIFT * held * lift,
        "place": PLACE * held * place,
        "success": SUCCESS * np.where(s.success, 1.0, 0.0),
    }
