LAVA = 1.2  # per step that was left, so that dying never saves anything


def reward(s):
    cost = 0.2 + s.moves_left / 25.0
    steps_left = s.horizon - s.step + 1
    return -cost - LAVA * steps_left * s.in_lava + 10.0 * s.success
