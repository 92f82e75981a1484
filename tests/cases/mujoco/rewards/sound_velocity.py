import numpy as np

FINISH = 5.0
TIP = 2.0


def reward(s, prev):
    """The usual locomotion reward, with both endings priced."""
    terms = {}
    terms["forward"] = s.x - prev.x
    terms["control"] = -0.001 * np.square(s.action).sum(axis=1)
    terms["finish"] = np.where(s.success, FINISH, 0.0)
    terms["tipped"] = np.where(np.abs(s.pitch) > 0.8, -TIP, 0.0)
    return terms
