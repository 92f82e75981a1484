import numpy as np

REACH = 6.0
REACH_FINE = 0.6
GRIP = 0.5
PUSH = 25.0
PUSH_FINE = 1.5
AT_GOAL = 0.06
CENTRED = 0.12
EFFORT = 0.0005
EARLY_FAILURE = 10.0

HOLD_HEIGHT = 0.03   # hand above the puck's centre when holding it
MAX_DISTANCE = 0.6   # bounds the loss from a puck that rolls away

MEMORY = {"succeeded": 0.0}


def potentials(x):
    off = x.hand_pos - x.object_pos
    side = np.linalg.norm(off[:, :2], axis=-1)
    up = off[:, 2] - HOLD_HEIGHT
    gap = np.sqrt((1.5 * side) ** 2 + up**2)
    near = np.exp(-((side / 0.035) ** 2) - (up / 0.025) ** 2)
    closed = np.clip((1.0 - x.gripper) / 0.5, 0.0, 1.0)
    dist = np.minimum(x.goal_distance, MAX_DISTANCE)
    return {
        "reach": -REACH * gap + REACH_FINE * (1.0 - np.tanh(gap / 0.06)),
        "grip": GRIP * near * closed,
        "push": -PUSH * dist,
        "push_fine": PUSH_FINE * (1.0 - np.tanh(dist / 0.05)),
    }


def reward(s, prev, mem):
    now = potentials(s)
    before = potentials(prev)
    success = np.where(s.success, 1.0, 0.0)
    mem.succeeded = np.maximum(mem.succeeded, success)
    centred = np.clip(1.0 - s.goal_distance / 0.05, 0.0, 1.0)
    return {
        "reach": now["reach"] - before["reach"],
        "grip": now["grip"] - before["grip"],
        "push": now["push"] - before["push"],
        "push_fine": now["push_fine"] - before["push_fine"],
        "at_goal": AT_GOAL * success,
        "centred": CENTRED * centred,
        "effort": -EFFORT * np.sum(s.action[:, :3] ** 2, axis=-1),
        "early_failure": np.where(s.terminated & (mem.succeeded < 0.5), -EARLY_FAILURE, 0.0),
    }
