import numpy as np

REACH = 1.0
GRIP = 1.0
LIFT = 4.0
GOAL = 5.0
SUCCESS = 1.0

GRASP_OFFSET = np.array([0.0, 0.0, 0.02])  # hand relative to a held ball
REST_Z = 0.03
LIFT_HEIGHT = 0.27


def reward(s, prev, mem):
    gap = np.linalg.norm(s.hand_pos - s.object_pos - GRASP_OFFSET, axis=-1)
    reach = 1.0 - 0.5 * np.tanh(gap / 0.3) - 0.5 * np.tanh(gap / 0.06)

    # 1 with the ball between the fingers, fading to 0 just outside them
    around = np.clip((0.055 - gap) / 0.03, 0.0, 1.0)
    squeeze = 0.5 * (1.0 + s.action[:, 3])
    not_empty = np.clip((s.gripper - 0.35) / 0.15, 0.0, 1.0)

    height = np.clip((s.object_pos[:, 2] - REST_Z) / LIFT_HEIGHT, 0.0, 1.0)
    lift = 0.75 * height + 0.25 * np.tanh(8.0 * height)

    return {
        "reach": REACH * reach,
        "grip": GRIP * around * squeeze * not_empty,
        "lift": LIFT * around * lift,
        "goal": GOAL * height * (1.0 - np.tanh(s.goal_distance / 0.2)),
        "success": SUCCESS * s.success.astype(float),
    }
