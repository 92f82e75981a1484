import numpy as np

DOOR = np.array([3, 5])
EXIT = np.array([5, 8])


def reward(s, prev):
    # Pick the waypoint from the previous state, so that both distances are to the same cell.
    waypoint = np.where(prev.has_key[:, None] == 0, prev.key_cell, np.where(prev.door_open[:, None] == 0, DOOR, EXIT))
    before = np.abs(prev.cell - waypoint).sum(axis=1)
    after = np.abs(s.cell - waypoint).sum(axis=1)

    r_nav = 0.5 * (before - after)
    r_stage = 2.0 * (s.has_key - prev.has_key) + 2.0 * (s.door_open - prev.door_open)
    r_end = np.where(s.success, 10.0, np.where(s.in_lava, -3.0, 0.0))
    return {"navigation": r_nav, "stage": r_stage, "ending": r_end}
