import numpy as np

ALIVE = 0.1
PIPE = 1.0
CRASH = -2.0
CORRIDOR = 0.15
APPROACH = 0.005       # per px of corridor error removed
EARLY_FLAP = -0.1
MISSED_FLAP = -0.1

UPPER_LIMIT = -30.0    # the bird fits within +-38 px; these leave a margin
LOWER_LIMIT = 28.0
ERROR_SCALE = 15.0
FLAP_RISE = 45.0
HALF_BIRD = 12.0
MAX_FALL = 10.0


def corridor_error(offset, vy):
    # Too high is judged at the top of the climb that is already under way.
    up = np.maximum(-1.0 * vy, 0.0)
    apex = offset - 0.5 * up * np.maximum(up - 1.0, 0.0)
    return np.maximum(UPPER_LIMIT - apex, 0.0) + np.maximum(offset - LOWER_LIMIT, 0.0)


def reward(s, prev, mem):
    crashed = np.asarray(s.terminated, dtype=bool)
    flying = ~crashed
    flapped = s.action == 1
    passed = s.pipes_passed > prev.pipes_passed

    # Both errors use the same gap, so a change of target pays nothing.
    offset = s.bird_y + HALF_BIRD - prev.gap_y
    error = corridor_error(offset, s.bird_vy)
    prev_error = corridor_error(prev.gap_offset, prev.bird_vy)

    early = flapped & (prev.gap_offset - FLAP_RISE < UPPER_LIMIT)
    idle_offset = prev.gap_offset + np.minimum(prev.bird_vy + 1.0, MAX_FALL)
    missed = ~flapped & (idle_offset > LOWER_LIMIT)

    return {
        "alive": np.where(flying, ALIVE, 0.0),
        "pipe": np.where(flying & passed, PIPE, 0.0),
        "dead": np.where(crashed, CRASH, 0.0),
        "corridor": np.where(flying, CORRIDOR / (1.0 + error / ERROR_SCALE), 0.0),
        "approach": np.where(flying, APPROACH * (prev_error - error), 0.0),
        "early_flap": np.where(early, EARLY_FLAP, 0.0),
        "missed_flap": np.where(missed, MISSED_FLAP, 0.0),
    }
