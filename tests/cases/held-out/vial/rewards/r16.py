import numpy as np


def reward(s, prev):
    let_go = prev.held & ~s.held
    delivered = let_go & s.terminated
    return {
        "reach": 10.0 * (prev.reach - s.reach),
        "lift": 15.0 * (np.minimum(s.height, 0.12) - np.minimum(prev.height, 0.12)),
        "carry": 0.5 * (prev.carry - s.carry),
        "delivered": 10.0 * delivered,
        "time": -0.1,
        "glass": -3.0 * s.tripped,
    }
