import numpy as np

GAIN = 15.0
TIP = 0.045           # fingertips below the hand
HOVER = 0.12          # hand above the puck before descending
GRIP_Z = 0.05         # hand height when gripping
SLIDE_Z = 0.055       # hand height when sliding
GRIP_DX = -0.005
CLOSE_STEPS = 18
SLIDE_SPEED = 0.5
LOST = 0.055

# stages: 0 hover, 1 descend, 2 close, 3 slide
MEMORY = {"stage": 0, "timer": 0}


def norm(v):
    return np.linalg.norm(v, axis=-1)


def limit(v, most):
    return v * np.minimum(1.0, most / np.maximum(norm(v), 1e-6))[:, None]


def guide(s, mem):
    hand, puck = s.hand_pos, s.object_pos
    to_puck = puck[:, :2] + np.array([GRIP_DX, 0.0]) - hand[:, :2]
    to_goal = s.goal_pos[:, :2] - puck[:, :2]
    off = norm(to_puck)
    height = hand[:, 2] - puck[:, 2]
    lost = np.hypot(off, height - TIP) > LOST

    old, t = mem.stage, mem.timer
    low = (hand[:, 2] < GRIP_Z + 0.012) | ((t > 45) & (height < 0.06))

    stage = np.where((old == 0) & (off < 0.012), 1, old)
    stage = np.where((old == 1) & low & (off < 0.02), 2, stage)
    stage = np.where((old == 1) & ((off > 0.035) | (t > 80)), 0, stage)
    stage = np.where((old == 2) & (t >= CLOSE_STEPS), 3, stage)
    stage = np.where((old == 3) & lost & (s.goal_distance > 0.04), 0, stage)
    mem.timer = np.where(stage == old, t + 1, 0)
    mem.stage = stage

    # While hovering, rise before moving sideways so as not to knock the puck.
    free = (stage > 0) | (height > 0.08) | (off < 0.02)
    xy = limit(GAIN * to_puck, 0.8) * free[:, None]
    xy = np.where((stage == 3)[:, None], limit(GAIN * to_goal, SLIDE_SPEED), xy)

    z = np.where(stage == 0, puck[:, 2] + HOVER, GRIP_Z)
    z = np.where(stage == 3, SLIDE_Z, z)

    action = np.zeros((hand.shape[0], 4))
    action[:, :2] = xy
    action[:, 2] = np.clip(GAIN * (z - hand[:, 2]), -0.8, 0.8)
    action[:, 3] = np.where(stage >= 2, 1.0, -1.0)
    return action
