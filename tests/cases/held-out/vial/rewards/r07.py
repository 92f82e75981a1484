def reward(s):
    return {
        "reach": -0.5 * s.reach,
        "carry": -0.5 * s.carry,
        "step": -1.0,
        "grasp": 0.1 * s.held,
        "success": 1.0 * s.success,
        "broken": -10.0 * s.broken,
    }
