import numpy as np

WOOD = 1.0
APPROACH = 0.05
SUCCESS = 5.0
NO_TREE_DISTANCE = 8.0


def distance(s):
    return np.where(s.tree_visible, np.sum(np.abs(s.tree_offset), axis=-1), NO_TREE_DISTANCE)


def reward(s, prev, mem):
    gained = s.wood - prev.wood
    return {
        "wood": WOOD * gained,
        "approach": APPROACH * np.where(gained > 0, 0.0, distance(prev) - distance(s)),
        "success": SUCCESS * s.success,
    }
