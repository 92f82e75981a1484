import numpy as np


def reward(s):
    # One unit of cost for each stage that is still to do.
    to_do = 1.0 * (~s.held & ~s.placed) + 1.0 * ~s.over_pan + 1.0 * ~s.placed
    return {
        "stages_left": -0.2 * to_do,
        "gap": -0.5 * (s.reach + s.carry),
        "glass_in_air": -0.5 * s.held,
        "effort": -0.005 * np.sum(s.action**2, axis=-1),
        "e_stop": -0.5 * s.tripped,
        "breakage": -3.0 * s.broken,
    }
