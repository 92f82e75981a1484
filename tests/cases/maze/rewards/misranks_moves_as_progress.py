def potential(state):
    return state.moves_left / 2.0


def reward(s, prev):
    return {
        "shaping": potential(s) - potential(prev),
        "goal": 1.0 * s.success,
        "hazard": -1.0 * s.in_lava,
    }
