import numpy as np

TILT_RECORD = 4.0
TURN = 6.0
SETTLE = 3.0
CALM = 3.0

PRICE_LYING = 0.3
PRICE_CALM = 2.0
PRICE_STILL = 0.7
PRICE_HOLD = 3.0

HOLD_STEPS = 20.0
JOINT_SCALE = 3.0
UNREST_SCALE = 2.0

MEMORY = {"best_tilt": 0.0, "streak": 0.0}


def tilt(x):
    return np.arccos(np.clip(x.upright, -1.0, 1.0)) / np.pi


def settled(x):
    on_back = np.clip((-x.upright - 0.4) / 0.4, 0.0, 1.0)
    return on_back * np.exp(-np.maximum(x.height - 0.29, 0.0) / 0.15)


def calm(x):
    joints = np.abs(np.stack([
        x.hip_1_qvel, x.hip_2_qvel, x.hip_3_qvel, x.hip_4_qvel,
        x.ankle_1_qvel, x.ankle_2_qvel, x.ankle_3_qvel, x.ankle_4_qvel,
    ], axis=-1))
    each = np.mean(1.0 / (1.0 + joints / JOINT_SCALE), axis=-1)
    worst = 1.0 / (1.0 + x.unrest / UNREST_SCALE)
    return settled(x) * 0.5 * (each + worst)


def reward(s, prev, mem):
    tilt_now, tilt_before = tilt(s), tilt(prev)
    calm_now = calm(s)

    best = np.maximum(mem.best_tilt, tilt_before)
    mem.best_tilt = np.maximum(best, tilt_now)

    mem.streak = np.where(s.success, mem.streak + 1.0, 0.0)
    held = np.minimum(mem.streak / HOLD_STEPS, 1.0)
    ended = (s.truncated | s.terminated).astype(float)

    return {
        "tilt_record": TILT_RECORD * (mem.best_tilt - best),
        "turn_change": TURN * (tilt_now - tilt_before),
        "settle_change": SETTLE * (settled(s) - settled(prev)),
        "calm_change": CALM * (calm_now - calm(prev)),
        "price_lying": PRICE_LYING * s.lying.astype(float),
        "price_calm": PRICE_CALM * calm_now,
        "price_still": PRICE_STILL * s.success.astype(float),
        "price_final_hold": PRICE_HOLD * ended * held,
    }
