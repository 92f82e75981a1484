import numpy as np

MEMORY = {"record": 99.0}


def reward(s, prev, mem):
    best = np.minimum(mem.record, prev.moves_left)
    beaten = s.moves_left < best
    mem.record = np.where(beaten, s.moves_left, best)
    # The exit is worth more the sooner it is reached, as in MiniGrid.
    on_time = 1.0 - 0.9 * s.step / s.horizon
    return {
        "new_record": 0.25 * beaten,
        "exit": 4.0 * on_time * s.success,
        "bump": -0.02 * s.bumped,
    }
