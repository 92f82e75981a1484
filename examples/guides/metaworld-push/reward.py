import numpy as np

REACH = 1.0
REACH_SCALE = 0.1
PLACE = 5.0
PLACE_SCALE = 0.15
SUCCESS = 2.0
HAND_HEIGHT = 0.03   # hand above the puck's centre when the fingers are level with it


def reward(s, prev, mem):
    target = s.object_pos + np.array([0.0, 0.0, HAND_HEIGHT])
    gap = np.linalg.norm(s.hand_pos - target, axis=-1)
    return {
        "reach": REACH * REACH_SCALE / (REACH_SCALE + gap),
        "place": PLACE * (1.0 - np.tanh(s.goal_distance / PLACE_SCALE)),
        "success": SUCCESS * np.where(s.success, 1.0, 0.0),
    }
