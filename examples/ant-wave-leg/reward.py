import numpy as np

STAND = 0.3
LIFT = 1.0
POSE = 0.5
SWEEP = 3.0    # per rad towards the next side
SWING = 2.0    # per counted swing
CHAIN = 2.0    # extra per swing at a full run
FALL = 3.0

REACH = 0.3
CAP = 0.4
SWINGS = 8.0
MAX_PAUSE = 1.0
MEMORY = {"last_side": 0.0, "side": 0.0, "pause": 0.0, "swings": 0.0}


def reward(s, prev, mem):
    # Stage 1: level, near the origin, with the three support feet down.
    gaps = np.sum(np.maximum(s.foot_height[:, 1:] - 0.025, 0.0), axis=-1)
    down = 1.0 / (1.0 + gaps / 0.12)
    level = np.clip((s.upright - 0.5) / 0.42, 0.0, 1.0)
    near = 1.0 / (1.0 + (np.maximum(s.drift - 0.25, 0.0) / 0.4) ** 2)
    stand = down * level * near

    # Stage 2: raise foot 1, with a margin over the threshold.
    lifted = stand * np.clip(s.foot_height[:, 0] / 0.25, 0.0, 1.0)

    # Stage 3: the exact pose.
    posed = 1.0 * s.posed

    # Stage 4: signed hip travel away from the side last reached.
    hip = s.hip_1_qpos
    beyond = np.abs(hip) >= REACH
    now = np.clip(hip, -CAP, CAP)
    before = np.clip(prev.hip_1_qpos, -CAP, CAP)
    travel = np.where(mem.last_side == 0, np.abs(now) - np.abs(before), -mem.last_side * (now - before))
    mem.last_side = np.where(beyond, np.sign(hip), mem.last_side)

    # Stage 5: swings, counted as the task counts them.
    side = np.where(beyond, np.sign(hip), mem.side)
    swung = side * mem.side < 0
    mem.side = posed * side
    mem.pause = np.where(swung, 0.0, mem.pause + s.dt)
    mem.swings = np.where(s.posed & (mem.pause < MAX_PAUSE), mem.swings + swung, 0.0)
    counted = posed * swung

    failed = s.terminated | (s.upright < 0.5)
    return {
        "stand": STAND * stand,
        "lift": LIFT * lifted,
        "pose": POSE * posed,
        "sweep": SWEEP * lifted * travel,
        "swing": SWING * counted,
        "chain": CHAIN * counted * np.minimum(mem.swings / SWINGS, 1.0),
        "fall": -FALL * failed,
    }
