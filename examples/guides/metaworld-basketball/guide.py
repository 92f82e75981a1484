import numpy as np

GAIN = 12.0           # action per metre of error
HOVER = 0.11          # hand above the ball's centre before descending
GRASP = 0.022         # hand above the ball's centre when grasping
MIN_HAND_Z = 0.052
ALIGNED = 0.012       # xy error at which the descent starts
MISALIGNED = 0.04     # xy error at which the descent is given up
CLOSE_STEPS = 16
STALL_STEPS = 50
LOST_XY = 0.05
LOST_Z = 0.095
STANDOFF = 0.16       # distance in front of the hoop during the lift
CARRY_ABOVE = 0.012   # ball above goal_pos during the carry
GOAL_SHORT = 0.015    # stop this far in front of goal_pos

MEMORY = {"stage": 0, "timer": 0}


def guide(s, mem):
    hand = s.hand_pos
    ball = s.object_pos
    goal = s.goal_pos
    hoop = s.hoop_pos

    xy_err = np.linalg.norm(ball[:, :2] - hand[:, :2], axis=-1)
    above = hand[:, 2] - ball[:, 2]
    lost = (xy_err > LOST_XY) | (above > LOST_Z)

    # Stage changes
    old = mem.stage
    timer = mem.timer + 1
    lined_up = (xy_err < ALIGNED) | ((timer > STALL_STEPS) & (xy_err < 2.0 * ALIGNED))
    down = (above < GRASP + 0.012) | ((timer > STALL_STEPS) & (above < 0.06))
    high = ball[:, 2] > goal[:, 2] - 0.008
    sagged = (ball[:, 2] < goal[:, 2] - 0.05) & (ball[:, 1] < hoop[:, 1] - 0.06)

    stage = np.where((old == 0) & lined_up & (above > 0.06) & (above < HOVER + 0.06), 1, old)
    stage = np.where((old == 1) & down & (xy_err < 0.025), 2, stage)
    stage = np.where((old == 1) & ((xy_err > MISALIGNED) | (timer > 2 * STALL_STEPS)), 0, stage)
    stage = np.where((old == 2) & (timer >= CLOSE_STEPS), 3, stage)
    stage = np.where((old == 3) & high, 4, stage)
    stage = np.where((old == 4) & sagged, 3, stage)
    stage = np.where((old >= 2) & lost, 0, stage)
    mem.timer = np.where(stage != old, 0, timer)
    mem.stage = stage

    # 0: hover, backing away first if the hand is over the hoop
    hover = np.stack([ball[:, 0], ball[:, 1], ball[:, 2] + HOVER], axis=-1)
    over_hoop = (
        (hand[:, 2] > 0.27)
        & (hand[:, 1] > hoop[:, 1] - 0.12)
        & (np.abs(hand[:, 0] - hoop[:, 0]) < 0.12)
    )
    retreat = np.stack(
        [hand[:, 0], hoop[:, 1] - STANDOFF - 0.02, np.maximum(hand[:, 2], 0.35)], axis=-1
    )
    hover = np.where(over_hoop[:, None], retreat, hover)

    # 1 and 2: descend and close, holding back while off centre
    grasp_z = np.maximum(ball[:, 2] + GRASP, MIN_HAND_Z)
    hold_back = np.where(stage == 1, np.clip(4.0 * (xy_err - ALIGNED), 0.0, 0.06), 0.0)
    grasp = np.stack([ball[:, 0], ball[:, 1], grasp_z + hold_back], axis=-1)

    # 3: lift in front of the hoop (a target for the ball)
    lift = np.stack(
        [
            np.where(ball[:, 2] > 0.08, goal[:, 0], ball[:, 0]),
            np.minimum(ball[:, 1], hoop[:, 1] - STANDOFF),
            goal[:, 2] + 0.025,
        ],
        axis=-1,
    )

    # 4: carry over the rim (a target for the ball)
    carry = goal + np.array([0.0, -GOAL_SHORT, CARRY_ABOVE])

    err = hover - hand
    err = np.where(((stage == 1) | (stage == 2))[:, None], grasp - hand, err)
    err = np.where((stage == 3)[:, None], lift - ball, err)
    err = np.where((stage == 4)[:, None], carry - ball, err)

    limit = np.where(stage >= 3, 0.8, 1.0)[:, None]
    move = np.clip(GAIN * err, -limit, limit)
    grip = np.where(stage >= 2, 1.0, -1.0)
    return np.concatenate([move, grip[:, None]], axis=-1)
