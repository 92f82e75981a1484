import numpy as np

GAIN = 10.0
HOVER_Z = 0.11       # hand height above the puck's centre when lining up
GRASP_Z = 0.03       # hand height above the puck's centre when gripping
CLOSE_STEPS = 18
CARRY_SPEED = 0.6

# 0 hover, 1 descend, 2 close, 3 carry
MEMORY = {"stage": 0, "wait": 0}


def guide(s, mem):
    hand = s.hand_pos
    puck = s.object_pos
    xy_err = np.linalg.norm((puck - hand)[:, :2], axis=-1)
    height = hand[:, 2] - puck[:, 2]
    lost = (xy_err > 0.05) | (height > 0.09)

    # Stage changes
    old = mem.stage
    wait = np.where(old == 2, mem.wait + 1, 0)
    stage = np.where((old == 0) & (xy_err < 0.012) & (s.gripper > 0.85), 1, old)
    stage = np.where((old == 1) & (xy_err < 0.015) & (height < 0.042), 2, stage)
    stage = np.where((old == 1) & (xy_err > 0.035), 0, stage)
    stage = np.where((old == 2) & (wait >= CLOSE_STEPS), 3, stage)
    stage = np.where((old >= 2) & lost, 0, stage)
    mem.stage = stage
    mem.wait = wait

    # Hover, rising first if the hand is low and off to the side
    a_hover = GAIN * (puck + np.array([0.0, 0.0, HOVER_Z]) - hand)
    low = (height < 0.075) & (xy_err > 0.02)
    a_hover[:, :2] *= np.where(low, 0.2, 1.0)[:, None]

    # Descend and close
    a_grasp = GAIN * (puck + np.array([0.0, 0.0, GRASP_Z]) - hand)
    a_grasp[:, 2] = np.clip(a_grasp[:, 2], -0.7, 0.7)

    # Carry, mostly upwards until the puck is off the table
    target = s.goal_pos + np.array([0.0, 0.0, 0.01])
    a_carry = np.clip(GAIN * (target - puck), -CARRY_SPEED, CARRY_SPEED)
    a_carry[:, :2] *= np.where(puck[:, 2] < 0.04, 0.2, 1.0)[:, None]

    st = stage[:, None]
    move = np.where(st == 0, a_hover, np.where(st == 3, a_carry, a_grasp))
    grip = np.where(st >= 2, 1.0, -1.0)
    return np.clip(np.concatenate([move, grip], axis=-1), -1.0, 1.0)
