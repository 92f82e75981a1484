import numpy as np

SPEED = 1.0
CRUISE = 2.5        # m/s; 10 m needs a mean of 1.33
EXTRA_SPEED = 0.35  # share of the pay kept above CRUISE
LOW = 20.0          # per metre of height, at full pace
LOW_AT_REST = 0.25  # share of LOW that applies without moving
NEUTRAL_Z = 0.59
MIN_Z = 0.40
MAX_Z = 0.75
FULL_PACE = 1.8
SMOOTH = 0.12
UPRIGHT = 0.3
TILT = 8.0
FREE_TILT = 0.25
DRAG = 1.5
FALL = 40.0
MEMORY = {"pace": 0.0}


def reward(s, prev, mem):
    speed = (s.distance - prev.distance) / np.maximum(s.dt, 1e-6)
    mem.pace = (1.0 - SMOOTH) * mem.pace + SMOOTH * speed
    moving = np.clip(mem.pace / FULL_PACE, 0.0, 1.0)

    tilt = np.abs(s.pitch)
    fell = tilt > 1.0
    dragging = s.head_on_floor | s.torso_on_floor

    depth = NEUTRAL_Z - np.clip(s.torso_pos[:, 2], MIN_Z, MAX_Z)
    # Getting low by diving or dragging earns nothing.
    depth = np.where(dragging | fell, np.minimum(depth, 0.0), depth)

    return {
        "speed": SPEED * (np.minimum(speed, CRUISE) + EXTRA_SPEED * np.maximum(speed - CRUISE, 0.0)),
        "low": LOW * depth * (LOW_AT_REST + (1.0 - LOW_AT_REST) * moving),
        "upright": UPRIGHT * (~fell),
        "tilt": -TILT * np.maximum(tilt - FREE_TILT, 0.0) ** 2,
        "drag": -DRAG * dragging,
        "fall": -FALL * fell,
    }
