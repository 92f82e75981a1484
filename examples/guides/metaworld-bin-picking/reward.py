import numpy as np

REACH = 1.0
GRIP = 1.0
LIFT = 3.0
CARRY = 5.0
PLACE = 5.0
SUCCESS = 2.0

TIP_OFFSET = np.array([0.0, 0.0, 0.04])
REST_Z = 0.03
LIFT_HEIGHT = 0.07


def reward(s, prev, mem):
    gap = np.linalg.norm(s.hand_pos - TIP_OFFSET - s.object_pos, axis=-1)
    flat = np.linalg.norm((s.object_pos - s.goal_pos)[:, :2], axis=-1)

    reach = 1.0 - 0.5 * (np.tanh(3.0 * gap) + np.tanh(15.0 * gap))

    # Fingers closed at the cube, but not shut on nothing.
    closed = np.clip((1.0 - s.gripper) / 0.5, 0.0, 1.0)
    filled = np.clip((s.gripper - 0.31) / 0.08, 0.0, 1.0)
    grip = np.exp(-(gap / 0.03) ** 2) * closed * filled

    # Height counts until the cube is over the target bin.
    over_bin = np.clip((0.10 - flat) / 0.04, 0.0, 1.0)
    height = np.clip((s.object_pos[:, 2] - REST_Z) / LIFT_HEIGHT, 0.0, 1.0)
    lift = np.maximum(height, over_bin)

    return {
        "reach": REACH * reach,
        "grip": GRIP * grip,
        "lift": LIFT * lift,
        "carry": CARRY * lift * np.clip(1.0 - flat / 0.35, 0.0, 1.0),
        "place": PLACE * over_bin * (1.0 - np.tanh(6.0 * s.goal_distance)),
        "success": SUCCESS * s.success.astype(float),
    }
