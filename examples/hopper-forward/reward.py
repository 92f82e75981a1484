import numpy as np

UPRIGHT = 1.0
FORWARD = 0.6
PUSH = 0.3
FLIGHT = 0.5
LONG_FLIGHT = 0.4
GOAL = 0.3
FALL = 5.0

SPEED_CAP = 2.0
RISE_CAP = 1.5
PITCH_LIMIT = 0.2
FLIGHT_STEPS = 15.0

MEMORY = {"streak": 0.0}


def reward(s, prev, mem):
    failed = s.fallen | s.terminated
    up = np.where(failed, 0.0, 1.0)

    level = 1.0 - np.minimum((s.pitch / PITCH_LIMIT) ** 2, 1.0)
    tall = np.clip((s.height - 0.7) / 0.3, 0.0, 1.0)
    posture = level * tall
    gate = up * (0.4 + 0.6 * posture)

    speed = np.clip(s.speed, -SPEED_CAP, SPEED_CAP)
    moving = np.clip(s.speed, 0.0, 1.0)
    rise = np.clip(s.rootz_qvel / RISE_CAP, 0.0, 1.0)
    flying = s.airborne & prev.airborne

    mem.streak = np.where(s.airborne & (s.speed >= 1.0), mem.streak + 1.0, 0.0)
    held = np.minimum(mem.streak / FLIGHT_STEPS, 1.0)

    return {
        "upright": UPRIGHT * gate,
        "forward": FORWARD * speed * gate,
        "push_off": PUSH * rise * moving * gate * (~s.airborne),
        "flight": FLIGHT * speed * gate * flying,
        "long_flight": LONG_FLIGHT * held * gate,
        "goal": GOAL * held * gate * (s.distance > 3.0),
        "fall": -FALL * (1.0 - up),
    }
