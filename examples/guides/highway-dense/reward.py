import numpy as np

SPEED = 1.0       # per step at 30 m/s; half at 25 m/s, nothing at 20 m/s
CRASH = 4.0
DANGER = 0.6
SAFE_TIME = 3.0   # s: a shorter time to collision is penalised
MARGIN = 3.0      # m: taken off the gap, so that tailgating counts as danger


def reward(s, prev, mem):
    pace = np.clip((s.speed - 20.0) / 10.0, 0.0, 1.0)

    gap = np.maximum(s.gap_ahead[:, 1] - MARGIN, 0.0)
    time_to_collision = gap / np.maximum(s.closing_ahead[:, 1], 1.0)
    danger = np.clip(1.0 - time_to_collision / SAFE_TIME, 0.0, 1.0)

    return {
        "speed": np.where(s.crashed, 0.0, SPEED * pace),
        "danger": np.where(s.crashed, 0.0, -DANGER * danger),
        "crash": np.where(s.crashed, -CRASH, 0.0),
    }
