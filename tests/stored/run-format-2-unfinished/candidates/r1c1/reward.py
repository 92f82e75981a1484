def reward(s, prev):
    return {"right": s.x - prev.x, "done": 1.0 * s.success}
