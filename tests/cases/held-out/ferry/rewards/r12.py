def reward(s, prev):
    return {
        "time": -0.05,
        "distance": -0.002 * s.distance,
        "closing": 0.25 * (prev.distance - s.distance),
        "helm": -0.01 * (s.action >= 3),
        "arrival": 8.0 * s.moored,
        "wreck": -16.0 * s.aground,
    }
