def reward(s):
    return {
        "reach": -2.0 * s.reach,
        "carry": -2.0 * s.carry,
        "step": -1.0,
        "grasp": 0.1 * s.held,
        "success": 2.0 * s.success,
        "broken": -10.0 * s.broken,
    }
