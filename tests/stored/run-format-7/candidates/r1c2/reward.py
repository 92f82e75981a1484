"""Pay for progress."""


def reward(s, prev):
    return {"gain": s.x - prev.x}
