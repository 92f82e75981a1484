W_BUMP = 100.0
W_ROUTE = 0.01


def reward(s, prev):
    return {
        "route": W_ROUTE * (prev.moves_left - s.moves_left),
        "collision": -W_BUMP * s.bumped,
        "exit": 1.0 * s.success,
        "lava": -1.0 * s.in_lava,
    }
