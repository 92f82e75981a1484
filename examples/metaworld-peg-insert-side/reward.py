import numpy as np

REACH = 6.0
REACH_FINE = 1.0
GRIP = 1.0
LIFT = 3.0
LIFT_OFF = 0.7
ALIGN = 2.0
ROUTE = 12.0
SEAT = 2.0
AT_GOAL = 0.12
CENTRED = 0.15
EFFORT = 0.0003
EARLY_FAILURE = 15.0

HOLD_HEIGHT = 0.02   # hand above object_pos when holding the peg
REST_Z = 0.02        # height of the head on the table
STAND_OFF = 0.12     # head's x distance from the goal at which the tip clears the box

MEMORY = {"succeeded": 0.0}


def smooth(x):
    x = np.clip(x, 0.0, 1.0)
    return x * x * (3.0 - 2.0 * x)


def potentials(x):
    off = x.hand_pos - x.object_pos
    up = off[:, 2] - HOLD_HEIGHT
    gap = np.sqrt((1.2 * off[:, 0]) ** 2 + (1.6 * off[:, 1]) ** 2 + up**2)
    near = np.exp(-((off[:, 0] / 0.045) ** 2) - (off[:, 1] / 0.025) ** 2 - (up / 0.025) ** 2)
    closed = np.clip((1.0 - x.gripper) / 0.65, 0.0, 1.0)

    head_z = x.peg_head_pos[:, 2]
    height = np.clip((head_z - REST_Z) / 0.10, 0.0, 1.0)
    off_table = np.clip((head_z - REST_Z) / 0.02, 0.0, 1.0)

    err = x.peg_head_pos - x.goal_pos
    lateral = np.linalg.norm(err[:, 1:], axis=-1)
    misaligned = smooth((lateral - 0.015) / 0.04)
    along = np.abs(err[:, 0]) + 1.3 * misaligned * np.maximum(STAND_OFF - err[:, 0], 0.0)
    route = np.minimum(np.sqrt(along**2 + (2.0 * lateral) ** 2), 1.0)

    return {
        "reach": -REACH * gap + REACH_FINE * (1.0 - np.tanh(gap / 0.05)),
        "grip": GRIP * near * closed,
        "lift": LIFT * height + LIFT_OFF * off_table,
        "align": ALIGN * (1.0 - np.tanh(lateral / 0.04)),
        "route": -ROUTE * route,
        "seat": SEAT * (1.0 - np.tanh(x.goal_distance / 0.08)),
    }


def reward(s, prev, mem):
    now = potentials(s)
    before = potentials(prev)
    success = np.where(s.success, 1.0, 0.0)
    mem.succeeded = np.maximum(mem.succeeded, success)
    centred = np.clip(1.0 - s.goal_distance / 0.07, 0.0, 1.0)
    return {
        "reach": now["reach"] - before["reach"],
        "grip": now["grip"] - before["grip"],
        "lift": now["lift"] - before["lift"],
        "align": now["align"] - before["align"],
        "route": now["route"] - before["route"],
        "seat": now["seat"] - before["seat"],
        "at_goal": AT_GOAL * success,
        "centred": CENTRED * centred,
        "effort": -EFFORT * np.sum(s.action[:, :3] ** 2, axis=-1),
        "early_failure": np.where(s.terminated & (mem.succeeded < 0.5), -EARLY_FAILURE, 0.0),
    }
