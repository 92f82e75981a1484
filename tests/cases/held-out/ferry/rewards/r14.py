import numpy as np

MEMORY = {"start": 0.0}
CRUISE = 2.0


def reward(s, prev, mem):
    mem.start = np.where(s.step == 1, prev.distance, mem.start)
    left = s.distance / mem.start
    wanted = np.minimum(CRUISE, 0.12 * s.distance)
    return {
        "passage_left": -0.4 * np.sqrt(left),
        "speed_error": -0.05 * np.abs(s.surge - wanted),
        "timetable": -0.8,
        "on_berth": 4.0 * s.moored,
        "damage": -(1.0 + s.speed) * s.aground,
    }
