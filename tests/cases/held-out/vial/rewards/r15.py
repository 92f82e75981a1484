import numpy as np

MEMORY = {"best": -1.0}


def completion(s):
    reached = 1.0 - np.minimum(s.reach / 0.25, 1.0)
    raised = np.minimum(s.height / 0.03, 1.0)
    carried = 1.0 - np.minimum(s.carry / 0.3, 1.0)
    return 0.3 * reached + s.held * (0.1 + 0.15 * raised + 0.45 * carried)


def reward(s, prev, mem):
    best = np.maximum(mem.best, completion(prev))
    mem.best = np.maximum(best, completion(s))
    return {
        "new_best": 8.0 * (mem.best - best),
        "finish": s.placed * (6.0 + 3.0 * (1.0 - s.step / s.horizon)),
        "time": -0.005,
        "mishap": -1.0 * (s.broken | s.tripped),
    }
