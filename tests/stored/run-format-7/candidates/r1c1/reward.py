"""Pay for nearness."""


def reward(s, prev):
    return {"near": s.x - 1.0}
