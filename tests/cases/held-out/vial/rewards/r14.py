import numpy as np


def reward(s):
    reaching = 1.0 - np.tanh(8.0 * s.reach)
    lifting = s.held * np.minimum(s.height / 0.04, 1.0)
    placing = s.held * (1.0 - np.tanh(5.0 * s.carry))
    # On success, pay the best rate for the rest of the discounted future.
    return {
        "reaching": 0.1 * reaching,
        "grasping": 0.05 * s.held,
        "lifting": 0.05 * lifting,
        "placing": 0.2 * placing,
        "success": 60.0 * s.success,
    }
