def reward(s, prev):
    return {"far": s.x, "done": 1.0 * s.success}
