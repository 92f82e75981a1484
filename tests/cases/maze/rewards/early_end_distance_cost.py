import numpy as np

SCALE = 10.0


def reward(s):
    remaining = -np.tanh(s.moves_left / SCALE)
    no_key = -0.25 * (1 - s.has_key)
    return {"remaining": remaining, "no_key": no_key, "done": s.success * 1.0, "burnt": s.in_lava * -1.0}
