import numpy as np


def reward(s, prev):
    joints = np.stack([s.bthigh_qvel, s.bshin_qvel, s.bfoot_qvel, s.fthigh_qvel, s.fshin_qvel, s.ffoot_qvel], axis=-1)
    return {
        "forward": s.x - prev.x,
        "joint_speed": -0.1 * np.sum(joints**2, axis=-1),
        "finish": 5.0 * s.success,
        "tipped": -2.0 * (s.terminated & ~s.success),
    }
