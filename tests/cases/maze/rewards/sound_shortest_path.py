def reward(s, prev):
    # +1 for a move along a shortest route, -1 for a move against it.
    route = prev.moves_left - s.moves_left
    return {"route": 0.2 * route, "exit": 3.0 * s.success, "lava": -1.0 * s.in_lava, "tick": -0.01}
