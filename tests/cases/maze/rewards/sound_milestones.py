import numpy as np

KEY_BONUS = 1.0
DOOR_BONUS = 1.0
EXIT_BONUS = 5.0
LAVA_PENALTY = 0.5
GUIDE = 0.1


def reward(s, prev):
    """One-off bonuses for each subgoal, with a light pull along the route."""
    picked_up = (s.has_key == 1) & (prev.has_key == 0)
    unlocked = (s.door_open == 1) & (prev.door_open == 0)
    return {
        "key": KEY_BONUS * picked_up.astype(float),
        "door": DOOR_BONUS * unlocked.astype(float),
        "exit": EXIT_BONUS * s.success.astype(float),
        "lava": -LAVA_PENALTY * s.in_lava.astype(float),
        "guide": GUIDE * np.sign(prev.moves_left - s.moves_left),
    }
