def reward(s, prev):
    """Classic gridworld reward: -1 a step, so the shortest path wins."""
    return {
        "step": -1.0,
        "key": 1.0 * (s.has_key > prev.has_key),
        "exit": 3.0 * s.success,
        "lava": -2.0 * s.in_lava,
    }
