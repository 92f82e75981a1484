import numpy as np

WARMER = 1.0
COLDER = 0.2  # mild, so that exploring is not punished too much


def reward(s, prev):
    change = s.moves_left - prev.moves_left
    hint = np.where(change < 0, WARMER, np.where(change > 0, -COLDER, 0.0))
    return {"hint": hint, "escape": 3.0 * s.success, "lava": -3.0 * s.in_lava}
