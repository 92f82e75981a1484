"""Reach the drawer's handle, then pull it to the goal."""

import numpy as np

REACH = 1.0
PULL = 2.0
REACH_SCALE = 0.1  # m
SIDEWAYS = 3.0  # Lining up first brings the fingers down into the handle, not against its front.
TRAVEL = 0.2  # m


def reward(s):
    gap = (s.object_pos - s.hand_pos) * np.array([SIDEWAYS, SIDEWAYS, 1.0])
    return {
        "reach": REACH / (1.0 + np.linalg.norm(gap, axis=-1) / REACH_SCALE),
        "pull": PULL * (1.0 - s.goal_distance / TRAVEL),
    }
