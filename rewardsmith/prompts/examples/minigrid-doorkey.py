"""Key, then door, then goal: pay for progress along that route, and take it back for going the other way."""

import numpy as np

APPROACH = 0.1
STAGE = 2.0
ARRIVE = 5.0


def stage(s):
    return np.where(s.door_open, 2, np.where(s.carrying, 1, 0))


def distance(s):
    door_to_goal = np.abs(s.goal_pos - s.door_pos).sum(axis=-1)
    through = s.agent_pos[:, 0] >= s.door_pos[:, 0]
    to_goal = np.where(through, s.goal_distance, s.door_distance + door_to_goal)
    return np.where(s.door_open, to_goal, np.where(s.carrying, s.door_distance, s.key_distance))


def reward(s, prev):
    return {
        "approach": APPROACH * (distance(prev) - distance(s)),
        "stage": STAGE * (stage(s) - stage(prev)),
        "arrive": ARRIVE * s.success,
    }
