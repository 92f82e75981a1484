import numpy as np

REACH = 1.0
GRIP = 0.5
LIFT = 1.5
CARRY = 3.0
LOWER = 2.0
SUCCESS = 3.0

GRASP_HEIGHT = 0.03   # the hand is this far above the handle when holding it
REST_Z = 0.02
CLEAR_Z = 0.14        # the ring clears the peg at this height
SHUT_EMPTY = 0.35


def reward(s, prev, mem):
    offset = s.hand_pos - s.object_pos - np.array([0.0, 0.0, GRASP_HEIGHT])
    # The handle is long in x, so lining up in y matters most.
    gap = np.linalg.norm(offset * np.array([1.0, 2.0, 1.0]), axis=-1)
    reach = 1.0 - 0.5 * np.tanh(3.0 * gap) - 0.5 * np.tanh(12.0 * gap)

    near = np.exp(-(gap / 0.04) ** 2)
    closed = np.clip((1.0 - s.gripper) / 0.5, 0.0, 1.0) * (s.gripper > SHUT_EMPTY)
    in_hand = np.clip((0.12 - gap) / 0.06, 0.0, 1.0)

    d = s.goal_distance
    ring_z = s.ring_pos[:, 2]
    aligned = np.clip((0.04 - d) / 0.025, 0.0, 1.0)

    # Use the lower end of the wrench, so that tipping it up is not a lift.
    low_z = np.minimum(ring_z, s.object_pos[:, 2])
    height = in_hand * np.clip((low_z - REST_Z) / (CLEAR_Z - REST_Z), 0.0, 1.0)
    lifted = height + (1.0 - height) * aligned

    over_peg = 1.0 - 0.7 * np.tanh(5.0 * d) - 0.3 * np.tanh(25.0 * d)
    down = 1.0 - np.tanh(6.0 * np.maximum(ring_z - 0.04, 0.0))

    return {
        "reach": REACH * reach,
        "grip": GRIP * near * closed,
        "lift": LIFT * lifted,
        "carry": CARRY * lifted * over_peg,
        "lower": LOWER * aligned * down,
        "success": SUCCESS * s.success.astype(float),
    }
