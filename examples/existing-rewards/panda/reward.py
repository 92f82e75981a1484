import numpy as np

DISTANCE = 1.5         # per metre, per step
DISTANCE_CAP = 0.3     # m; keeps far excursions from dominating the returns
PROGRESS = 25.0        # per metre gained or lost
ARRIVAL = 3.0
GOAL_RADIUS = 0.05
SMOOTH = 0.35          # per (m/s)^2 of velocity change in one step
SMOOTH_CAP = 4.0       # bounds the cost of early random jolts


def reward(s, prev, mem):
    # Going deeper than the goal radius earns nothing, so a final lunge does not pay.
    before = np.maximum(prev.goal_distance, GOAL_RADIUS)
    after = np.maximum(s.goal_distance, GOAL_RADIUS)
    jolt = np.sum((s.gripper_velocity - prev.gripper_velocity) ** 2, axis=-1)

    return {
        "distance": -DISTANCE * np.minimum(s.goal_distance, DISTANCE_CAP),
        "progress": PROGRESS * (before - after),
        "arrival": np.where(s.goal_distance < GOAL_RADIUS, ARRIVAL, 0.0),
        "smooth": -SMOOTH * np.minimum(jolt, SMOOTH_CAP),
    }
