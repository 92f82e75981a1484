import numpy as np

REACH = 1.0
OPEN = 0.15
GRIP = 1.0
LIFT = 3.0
CARRY = 4.0
PLACE = 3.0
SUCCESS = 3.0
HAND_ABOVE = 0.03   # hand height over the cube's centre when holding it
REST_Z = 0.02
LIFT_Z = 0.295
STANDOFF = 0.18     # distance in y from the goal at which cube and hand clear the shelf


def ramp(x, zero, one):
    return np.clip((x - zero) / (one - zero), 0.0, 1.0)


def reward(s, prev, mem):
    rel = s.hand_pos - s.object_pos
    side = np.linalg.norm(rel[:, :2], axis=-1)
    up = rel[:, 2] - HAND_ABOVE
    gap = np.sqrt((1.5 * side) ** 2 + up**2)
    reach = 0.5 * (1.0 - np.tanh(gap / 0.3)) + 0.5 * (1.0 - np.tanh(gap / 0.06))

    # The cube is between the fingers, not under or beside them.
    between = (
        ramp(np.abs(rel[:, 0]), 0.035, 0.015)
        * ramp(np.abs(rel[:, 1]), 0.03, 0.014)
        * ramp(np.abs(up), 0.03, 0.012)
    )
    closing = 0.5 * (s.action[:, 3] + 1.0)
    closed = ramp(s.gripper, 1.0, 0.5)
    held = between * closed
    opened = reach * (between + (1.0 - between) * (1.0 - closed))

    # Steep over the first centimetres, then steady up to above the shelf.
    z = s.object_pos[:, 2]
    lift = 0.25 * ramp(z, REST_Z, REST_Z + 0.03) + 0.75 * ramp(z, REST_Z, LIFT_Z)

    # Approaching the bookcase too low, or off to one side, lengthens the way.
    err = s.object_pos - s.goal_pos
    too_low = ramp(z, 0.275, 0.22)
    too_wide = ramp(np.abs(err[:, 0]), 0.06, 0.1)
    blocked = np.maximum(too_low, too_wide) * np.maximum(err[:, 1] + STANDOFF, 0.0)
    way = s.goal_distance + 1.5 * blocked

    return {
        "reach": REACH * reach,
        "open_on_approach": OPEN * opened,
        "grip": GRIP * between * (0.4 * closing + 0.6 * closed),
        "lift": LIFT * (0.2 * ramp(gap, 0.12, 0.05) + 0.8 * held) * lift,
        "carry": CARRY * held * (1.0 - np.tanh(way / 0.3)),
        "place": PLACE * (1.0 - np.tanh(way / 0.08)),
        "success": SUCCESS * s.success.astype(float),
    }
