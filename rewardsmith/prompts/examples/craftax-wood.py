"""Pay for wood, and for walking up to the nearest tree and facing it."""

import numpy as np

WOOD = 1.0
APPROACH = 0.05
FACE = 0.1
TREE = 5
OUT_OF_VIEW = 8


def promise(s):
    distance = np.where(s.tree_visible, np.abs(s.tree_offset).sum(axis=-1), OUT_OF_VIEW)
    return FACE * (s.ahead == TREE) - APPROACH * distance


def reward(s, prev):
    # Felling a tree makes the next one the nearest, which is no step back.
    felled = s.wood > prev.wood
    return {"wood": WOOD * (s.wood - prev.wood), "approach": np.where(felled, 0.0, promise(s) - promise(prev))}
