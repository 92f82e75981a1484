import numpy as np

STEER = 2.6
HEIGHT = 1.6
FINGERS = 1.0
ENGAGED = 0.45
NEARNESS = 0.6
BLOCK_MOTION = 170.0
SUCCESS = 1.1
CENTRED = 0.4

REACH_GAIN = 28.0
TRACK_GAIN = 15.0
GOAL_GAIN = 20.0
HEIGHT_GAIN = 28.0
SWEEP_SPEED = 0.85
SWEEP_HEIGHT = 0.1
HOVER = 0.055
DISTANCE_LIMIT = 0.35
STEP_LIMIT = 0.012

LOW_START = 0.14
LOW_FULL = 0.11
ENGAGE_START = 0.046
ENGAGE_FULL = 0.023
HOVER_START = 0.026
HOVER_FULL = 0.062
CLOSE_START = 0.048
CLOSE_FULL = 0.025


def ramp(value, zero, one):
    return np.clip((value - zero) / (one - zero), 0.0, 1.0)


def limit(vector, size):
    length = np.linalg.norm(vector, axis=-1)
    return vector * (size / np.maximum(length, size))[:, None]


def geometry(x):
    to_block = x.object_pos[:, :2] - x.hand_pos[:, :2]
    gap = np.linalg.norm(to_block, axis=-1)
    low = ramp(x.hand_pos[:, 2], LOW_START, LOW_FULL)
    engaged = low * ramp(gap, ENGAGE_START, ENGAGE_FULL)
    return to_block, gap, low, engaged


def teacher(x):
    to_block, gap, low, engaged = geometry(x)
    to_goal = x.goal_pos[:, :2] - x.object_pos[:, :2]

    reach = limit(REACH_GAIN * to_block, 1.0)
    sweep = limit(GOAL_GAIN * to_goal, SWEEP_SPEED) + TRACK_GAIN * to_block
    blend = engaged[:, None]
    move_xy = np.clip((1.0 - blend) * reach + blend * sweep, -1.0, 1.0)

    height = SWEEP_HEIGHT + HOVER * ramp(gap, HOVER_START, HOVER_FULL)
    move_z = np.clip(HEIGHT_GAIN * (height - x.hand_pos[:, 2]), -1.0, 1.0)

    fingers = 2.0 * low * ramp(gap, CLOSE_START, CLOSE_FULL) - 1.0
    return move_xy, move_z, fingers


def reward(s, prev, mem):
    # The action was chosen in `prev`, so it is graded against the advice for `prev`.
    move_xy, move_z, fingers = teacher(prev)
    error_xy = np.sum((s.action[:, :2] - move_xy) ** 2, axis=-1)
    error_z = (s.action[:, 2] - move_z) ** 2
    error_fingers = (s.action[:, 3] - fingers) ** 2

    to_block, gap, low, engaged = geometry(s)
    hand_gap = np.sqrt(gap**2 + (s.hand_pos[:, 2] - SWEEP_HEIGHT) ** 2)
    inside = s.success.astype(float)
    advance = np.minimum(prev.goal_distance, DISTANCE_LIMIT) - np.minimum(s.goal_distance, DISTANCE_LIMIT)

    return {
        "steer": STEER * 0.5 * (0.7 - error_xy),
        "height": HEIGHT * 0.5 * (0.35 - error_z),
        "fingers": FINGERS * 0.5 * (0.5 - error_fingers),
        "nearness": NEARNESS * (1.0 - np.tanh(hand_gap / 0.15)),
        "engaged": ENGAGED * np.maximum(engaged, inside),
        "block_motion": BLOCK_MOTION * np.clip(advance, -STEP_LIMIT, STEP_LIMIT),
        "success": SUCCESS * inside,
        "centred": CENTRED * np.clip(1.0 - s.goal_distance / 0.05, 0.0, 1.0),
    }
