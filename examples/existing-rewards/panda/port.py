import numpy as np


def reward(s, prev, mem):
    return {"distance": -s.goal_distance}
