import numpy as np

GAIN_XY = 12.0
GAIN_Z = 12.0
CARRY_GAIN = 10.0
X_OFFSET = -0.004       # small offset of the hand from the puck's centre
HOVER_HEIGHT = 0.11     # hand above the puck's centre while lining up
GRASP_HEIGHT = 0.03     # hand above the puck's centre while gripping
ALIGN_TOL = 0.015
DRIFT_TOL = 0.04
GRASP_XY_TOL = 0.02
GRASP_Z_TOL = 0.012
STALL_Z_TOL = 0.03
STALL_STEPS = 50
DESCEND_TIMEOUT = 90
CLOSE_STEPS = 20
OPEN_ENOUGH = 0.85
LOST_XY = 0.055
LOST_Z = 0.09
LOW_HAND = 0.085
CLEAR_Z = 0.04

MEMORY = {"stage": 0, "timer": 0}


def guide(s, mem):
    hand = s.hand_pos
    puck = s.object_pos

    grasp = puck + np.array([X_OFFSET, 0.0, GRASP_HEIGHT])
    hover = puck + np.array([X_OFFSET, 0.0, HOVER_HEIGHT])
    xy_err = np.linalg.norm(grasp[:, :2] - hand[:, :2], axis=-1)
    z_err = hand[:, 2] - grasp[:, 2]
    height = hand[:, 2] - puck[:, 2]

    # Stage changes: 0 hover, 1 descend, 2 close, 3 carry.
    old = mem.stage
    timer = mem.timer + 1

    aligned = (xy_err < ALIGN_TOL) & (s.gripper > OPEN_ENOUGH) & (z_err > STALL_Z_TOL)
    down = (xy_err < GRASP_XY_TOL) & (
        (z_err < GRASP_Z_TOL) | ((timer > STALL_STEPS) & (z_err < STALL_Z_TOL))
    )
    missed = (xy_err > DRIFT_TOL) | (timer > DESCEND_TIMEOUT)
    lost = (xy_err > LOST_XY) | (height > LOST_Z)

    stage = np.where((old == 0) & aligned, 1, old)
    stage = np.where((old == 1) & missed, 0, stage)
    stage = np.where((old == 1) & down, 2, stage)
    stage = np.where((old == 2) & (timer >= CLOSE_STEPS), 3, stage)
    stage = np.where((old >= 2) & lost, 0, stage)

    mem.timer = np.where(stage != old, 0, timer)
    mem.stage = stage

    # Reach for the puck.
    gains = np.array([GAIN_XY, GAIN_XY, GAIN_Z])
    target = np.where((stage == 0)[:, None], hover, grasp)
    reach = np.clip(gains * (target - hand), -1.0, 1.0)

    # On a retry, rise before moving sideways at full speed.
    low = (stage == 0) & (height < LOW_HAND)
    reach = np.where(low[:, None], reach * np.array([0.2, 0.2, 1.0]), reach)

    # Carry: clear the table, then steer the puck itself to the goal.
    carry = CARRY_GAIN * (s.goal_pos - puck)
    largest = np.max(np.abs(carry), axis=-1)
    carry = carry / np.maximum(largest, 1.0)[:, None]
    lift = carry * np.array([0.2, 0.2, 0.0]) + np.array([0.0, 0.0, 0.6])
    carry = np.where((puck[:, 2] < CLEAR_Z)[:, None], lift, carry)

    move = np.where((stage == 3)[:, None], carry, reach)
    grip = np.where(stage >= 2, 1.0, -1.0)
    return np.clip(np.concatenate([move, grip[:, None]], axis=-1), -1.0, 1.0)
