STAGES = {"has_key": 0.2, "door_open": 0.5}
EXIT_BONUS = 5.0


def reward(s, prev):
    """Each stage reached raises the reward."""
    terms = {name: weight * flag for (name, weight), flag in zip(STAGES.items(), (s.has_key, s.door_open))}
    terms["route"] = 0.1 * (prev.moves_left - s.moves_left)
    terms["exit"] = EXIT_BONUS * s.success
    terms["lava"] = -1.0 * s.in_lava
    return terms
