import numpy as np

MARK = 3.0
POSTURE = 1.0


def phi(state) -> np.ndarray:
    """Higher when nearer the mark and more level."""
    return -np.maximum(MARK - state.x, 0.0) + POSTURE * np.cos(state.pitch)


def reward(s, prev) -> dict:
    jerk = np.mean(np.abs(s.action - prev.action), axis=-1)
    ending = np.where(s.success, 3.0, -2.0) * s.terminated
    return {"shaping": phi(s) - phi(prev), "smooth": -0.005 * jerk, "ending": ending}
