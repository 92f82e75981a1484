import numpy as np

MARK = np.array([-3.0, 0.0])  # in front of the cheetah


def reward(s, prev):
    now = np.linalg.norm(s.torso_pos[:, :2] - MARK, axis=-1)
    before = np.linalg.norm(prev.torso_pos[:, :2] - MARK, axis=-1)
    return {"approach": 5.0 * (before - now), "bonus": 2.0 * s.success, "tipped": -5.0 * (np.abs(s.pitch) > 0.8)}
