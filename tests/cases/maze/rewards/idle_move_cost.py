MOVE_COST = 0.5
WAIT = 0


def reward(s, prev):
    moved = s.action != WAIT
    return {
        "fuel": -MOVE_COST * moved,  # discourage wandering
        "closer": 0.1 * (prev.moves_left - s.moves_left),
        "outcome": 3.0 * s.success - 3.0 * s.in_lava,
    }
