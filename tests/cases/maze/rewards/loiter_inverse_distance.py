import numpy as np


def reward(s, prev):
    closeness = 1.0 / (1.0 + s.moves_left)
    shaping = 0.1 * (prev.moves_left - s.moves_left)
    terminal = np.select([s.success, s.in_lava], [3.0, -1.0], default=0.0)
    return {"closeness": 2.0 * closeness, "shaping": shaping, "terminal": terminal}
