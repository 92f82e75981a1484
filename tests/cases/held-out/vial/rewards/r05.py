import numpy as np

MEMORY = {"grasped": False, "lifted": False, "arrived": False}


def reward(s, prev, mem):
    lifted = s.held & (s.height > 0.03)
    stages = {
        "first_grasp": 1.0 * (s.held & ~mem.grasped),
        "first_lift": 1.0 * (lifted & ~mem.lifted),
        "over_pan": 1.0 * (s.over_pan & ~mem.arrived),
    }
    mem.grasped = mem.grasped | s.held
    mem.lifted = mem.lifted | lifted
    mem.arrived = mem.arrived | s.over_pan
    return {
        **stages,
        "progress": 12.0 * (prev.reach + prev.carry - s.reach - s.carry),
        "placed": 8.0 * s.placed,
        "failure": -1.0 * (s.broken | s.tripped),
        "effort": -0.002 * np.sum(s.action**2, axis=-1),
    }
