def reward(s, prev, mem):
    return {"right": s.x - prev.x}
