import numpy as np

MEMORY = {"closest": np.inf, "entered": False}


def reward(s, prev, mem):
    record = np.minimum(mem.closest, prev.distance)
    gained = np.maximum(record - s.distance, 0.0)
    mem.closest = np.minimum(record, s.distance)
    first_entry = s.in_harbour & ~mem.entered
    mem.entered = mem.entered | s.in_harbour
    return {
        "approach": 0.15 * gained,
        "harbour_entry": 2.0 * first_entry,
        "wash": -0.08 * (s.distance < 12.0) * np.maximum(s.speed - 1.0, 0.0),
        "moored": 12.0 * s.moored,
        "aground": -4.0 * s.aground,
    }
