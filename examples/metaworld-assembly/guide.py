import numpy as np

GAIN = 15.0
TIP = 0.045            # fingertips below the hand
GRIP_INSET = 0.02      # grip this far from object_pos, towards the ring
HOVER = 0.12           # hand above the handle before descending
GRIP_HEIGHT = 0.03     # hand above the handle when gripping
CLOSE_STEPS = 18
CARRY_Z = 0.18         # ring height while carrying
CLEAR_Z = 0.135        # ring height at which it may move sideways
DOWN_Z = 0.04
MAX_HAND_Z = 0.40
LOST = 0.08

# stages: 0 hover, 1 descend, 2 close, 3 lift and carry, 4 lower
MEMORY = {"stage": 0, "timer": 0}


def norm(v):
    return np.linalg.norm(v, axis=-1)


def guide(s, mem):
    hand, ring, goal = s.hand_pos, s.ring_pos, s.goal_pos
    along = ring - s.object_pos
    grip = s.object_pos + GRIP_INSET * along / np.maximum(norm(along), 1e-6)[:, None]

    to_grip = grip[:, :2] - hand[:, :2]
    to_peg = goal[:, :2] - ring[:, :2]
    off = norm(to_grip)
    height = hand[:, 2] - grip[:, 2]
    dist = s.goal_distance
    lost = np.hypot(off, height - TIP) > LOST

    old, t = mem.stage, mem.timer
    low = (height < GRIP_HEIGHT + 0.012) | ((t > 45) & (height < 0.065))
    aligned = (dist < 0.008) | ((t > 90) & (dist < 0.016))
    jammed = (t > 70) & (ring[:, 2] >= goal[:, 2])

    stage = np.where((old == 0) & (off < 0.015), 1, old)
    stage = np.where((old == 1) & low & (off < 0.025), 2, stage)
    stage = np.where((old == 1) & ((off > 0.04) | (t > 80)), 0, stage)
    stage = np.where((old == 2) & (t >= CLOSE_STEPS), 3, stage)
    stage = np.where((old == 3) & aligned, 4, stage)
    stage = np.where((old == 4) & ((dist > 0.03) | jammed), 3, stage)
    stage = np.where((old >= 3) & lost, 0, stage)
    # After a jam, rise clear of the peg before lowering again.
    stage = np.where((old == 3) & (stage == 4) & (ring[:, 2] < CLEAR_Z), 3, stage)
    mem.timer = np.where(stage == old, t + 1, 0)
    mem.stage = stage

    # Sideways: move only when high enough not to hit anything.
    free = (height > 0.08) | (off < 0.03)
    clear = (ring[:, 2] > CLEAR_Z) | (dist < 0.03)
    xy = np.where(((stage > 0) | free)[:, None], to_grip, 0.0)
    xy = np.where((stage == 3)[:, None], to_peg * clear[:, None], xy)
    xy = np.where((stage == 4)[:, None], to_peg, xy)

    # Up and down.
    z = np.where(stage == 0, HOVER - height, GRIP_HEIGHT - height)
    lift = np.minimum(CARRY_Z - ring[:, 2], MAX_HAND_Z - hand[:, 2])
    z = np.where(stage == 3, lift, z)
    rate = np.where(dist < 0.012, 0.035, 0.008)
    z = np.where(stage == 4, np.maximum(DOWN_Z - ring[:, 2], -rate), z)

    action = np.zeros((hand.shape[0], 4))
    action[:, :2] = np.clip(GAIN * xy, -0.7, 0.7)
    action[:, 2] = np.clip(GAIN * z, -0.8, 0.8)
    action[:, 3] = np.where(stage >= 2, 1.0, -1.0)
    return action
