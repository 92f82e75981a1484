def reward(s, prev):
    ready = ~s.held & (s.reach < 0.06)
    return {
        "reach": 8.0 * (prev.reach - s.reach),
        "pregrasp": 0.3 * ready * s.opening,
        "carry": 15.0 * (prev.carry - s.carry),
        "time": -0.02,
        "placed": 10.0 * s.placed,
        "accident": -2.0 * (s.broken | s.tripped),
    }
