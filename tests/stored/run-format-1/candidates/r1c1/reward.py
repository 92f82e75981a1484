def reward(s, prev):
    return {"right": s.x - prev.x}
