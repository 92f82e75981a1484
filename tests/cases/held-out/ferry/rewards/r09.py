import numpy as np


def reward(s, prev):
    lined_up = np.abs(prev.bearing) - np.abs(s.bearing)
    return {
        "progress": 0.05 * (prev.distance - s.distance),
        "course_correction": 3.0 * np.where(lined_up > 0.0, lined_up, 0.2 * lined_up).clip(-0.3, 0.3),
        "time": -0.01,
        "docked": 5.0 * s.success,
        "aground": -5.0 * s.aground,
    }
