def reward(s, prev):
    picked_up = s.held & ~prev.held
    return {
        "reach": 10.0 * (prev.reach - s.reach),
        "pick_up": 1.5 * picked_up,
        "carry": 10.0 * (prev.carry - s.carry),
        "place": 15.0 * s.placed,
        "time": -0.01,
        "failure": -3.0 * (s.broken | s.tripped),
    }
