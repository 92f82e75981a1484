def reward(s):
    return {
        "profit": s.profit,
        "safety_margin": 1.2 * (100.0 - s.temperature) / 70.0,
        "pump_wear": -0.1 * s.action[:, 0] ** 2,
        "relief": -20.0 * s.relief,
    }
