def reward(s, prev):
    # The level is complete when the episode ends with the key in hand.
    complete = s.terminated & (s.has_key == 1)
    return {
        "key": 1.0 * (s.has_key - prev.has_key),
        "complete": 10.0 * complete,
        "time": -0.1,
    }
