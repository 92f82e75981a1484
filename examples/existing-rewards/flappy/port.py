import numpy as np

ALIVE_REWARD = 0.1
PIPE_REWARD = 1.0
TOP_PENALTY = -0.5
CRASH_PENALTY = -1.0
SCREEN_TOP = 0


def reward(s, prev, mem):
    # The cases exclude each other: crash, then top of screen, then pipe, then alive.
    crashed = np.asarray(s.terminated, dtype=bool)
    above_top = ~crashed & (s.bird_y < SCREEN_TOP)
    flying = ~crashed & ~above_top
    passed = s.pipes_passed > prev.pipes_passed

    return {
        "alive": np.where(flying & ~passed, ALIVE_REWARD, 0.0),
        "pipe": np.where(flying & passed, PIPE_REWARD, 0.0),
        "touch_top": np.where(above_top, TOP_PENALTY, 0.0),
        "dead": np.where(crashed, CRASH_PENALTY, 0.0),
    }
