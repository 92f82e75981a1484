OVERHEAD = 0.9


def reward(s):
    return {
        "margin": s.profit,
        "overhead": -OVERHEAD,
        "impurity": -0.2 * (1.0 - s.product),
        "relief": -5.0 * s.relief,
    }
