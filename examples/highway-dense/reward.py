import numpy as np

ALIVE = 0.2
SPEED = 0.9
CRASH = 4.0
DANGER = 0.6
STEER = 1.5         # signed: room in the chosen lane less room in the current one
BAD_MERGE = 1.2     # steering into a car
IGNORE = 0.8        # staying put while a clearly better lane is free
BRAKE = 0.6         # slowing when boxed in (speeding up there costs the same)
WASTED = 0.1        # steering towards a lane that does not exist

SAFE_TIME = 3.0     # s to collision below which danger starts
MARGIN = 3.0        # m of gap that does not count as room
LOOK_AHEAD = 1.5    # s
ROOM_RANGE = 45.0   # m
MERGE_GAP = 5.0     # m needed ahead one second into a lane change
DEAD_BAND = 0.15    # differences in room too small to be worth a move


def danger(state):
    gap = np.maximum(state.gap_ahead[:, 1] - MARGIN, 0.0)
    time_to_hit = gap / np.maximum(state.closing_ahead[:, 1], 0.5)
    return np.clip(1.0 - time_to_hit / SAFE_TIME, 0.0, 1.0)


def blocked(state):
    # (N, 3): 1 where a lane cannot be entered now, 0 where it is clear
    gap = state.gap_ahead - np.maximum(state.closing_ahead, 0.0)
    front = np.clip(1.0 - gap / MERGE_GAP, 0.0, 1.0)
    beside = np.where(state.gap_behind < 0.5, 0.7, 0.0)
    return np.maximum(front, beside)


def room(state):
    # (N, 3): the projected gap in each lane, 0..1, steepest where it is small
    gap = state.gap_ahead - LOOK_AHEAD * np.maximum(state.closing_ahead, 0.0)
    x = np.clip(gap / ROOM_RANGE, 0.0, 1.0)
    return x * (1.5 - 0.5 * x)


def reward(s, prev, mem):
    ok = np.where(s.crashed, 0.0, 1.0)
    pace = np.clip((s.speed - 20.0) / 10.0, 0.0, 1.0)
    risk = danger(s)

    # the options as they stood when the action was chosen
    block = blocked(prev)
    space = room(prev)
    own = space[:, 1]
    left = space[:, 0] * (1.0 - block[:, 0])
    right = space[:, 2] * (1.0 - block[:, 2])
    better = np.maximum(np.maximum(left, right) - own - DEAD_BAND, 0.0)

    go_left = (s.action == 1) & (prev.lane > 0)
    go_right = (s.action == 2) & (prev.lane < 3)
    moved = go_left | go_right
    wasted = ((s.action == 1) | (s.action == 2)) & ~moved

    gain = np.where(go_left, left - own, np.where(go_right, right - own, 0.0))
    merge = np.where(go_left, block[:, 0], np.where(go_right, block[:, 2], 0.0))

    # +1 for lowering the target speed and -1 for raising it, so a cycle earns little
    slowed = np.clip((prev.target_speed - s.target_speed) / 5.0, -1.0, 1.0)
    boxed_in = danger(prev) * np.clip(1.0 - 3.0 * better, 0.0, 1.0)

    return {
        "alive": ALIVE * ok,
        "speed": SPEED * pace * (1.0 - 0.7 * risk) * ok,
        "crash": -CRASH * (1.0 - ok),
        "danger": -DANGER * risk * ok,
        "steer": STEER * np.where(s.crashed, np.minimum(gain, 0.0), gain),
        "bad_merge": -BAD_MERGE * merge,
        "ignore": -IGNORE * np.where(moved, 0.0, better),
        "brake": BRAKE * slowed * boxed_in,
        "wasted": -WASTED * np.where(wasted, 1.0, 0.0),
    }
