import numpy as np

DOOR = (3, 5)


def at(state, cell):
    return np.all(state.cell == np.array(cell), axis=-1)


def reward(s, prev):
    entered_door = at(s, DOOR) & ~at(prev, DOOR)
    return {
        "route": 0.2 * (prev.moves_left - s.moves_left),
        "through_door": 2.0 * entered_door,
        "exit": 5.0 * s.success,
        "lava": -1.0 * s.in_lava,
    }
