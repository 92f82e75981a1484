import numpy as np

SETPOINT = 82.0


def reward(s):
    return {
        "temperature": 0.3 * np.exp(-(((s.temperature - SETPOINT) / 12.0) ** 2)),
        "production": 6.0 * s.sold,
        "unreacted_loss": -3.0 * s.flow * s.reactant,
        "jacket": -0.03 * s.action[:, 1] ** 2,
        "relief": -5.0 * s.relief,
    }
