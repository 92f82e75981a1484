def reward(s):
    return {"place": 0.1 * s.x, "goal": 5.0 * s.success}
