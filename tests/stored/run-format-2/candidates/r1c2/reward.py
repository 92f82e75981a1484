def reward(s, prev):
    return {"pace": -np.abs(s.action[:, 0] - 0.6)}
