import numpy as np

GAIN = 10.0
PULL_GAIN = 15.0
GRASP_X = -0.02      # grip behind the stick's centre
GRASP_Z = 0.028      # hand height above the stick's centre
HOVER_Z = 0.11
CLOSE_STEPS = 18
STANDOFF = 0.06      # gap between the stick's end and the handle when lining up
DEPTH = 0.02         # how far the end should be through the loop
LEAD_Y = 0.035       # most that the end's target leads the handle in y

# 0 hover, 1 descend, 2 close, 3 lift and line up, 4 insert, 5 pull
MEMORY = {"stage": 0, "wait": 0}


def guide(s, mem):
    hand = s.hand_pos
    stick = s.object_pos
    end = s.stick_end_pos
    handle = s.handle_pos

    grasp = stick + np.array([GRASP_X, 0.0, GRASP_Z])
    hover = stick + np.array([GRASP_X, 0.0, HOVER_Z])
    xy_err = np.linalg.norm((grasp - hand)[:, :2], axis=-1)
    height = hand[:, 2] - stick[:, 2]
    rel = end - handle
    off_y = np.abs(rel[:, 1])
    off_z = np.abs(rel[:, 2])
    lost = (height > 0.09) | (xy_err > 0.07) | (s.gripper < 0.32)

    # Stage changes
    old = mem.stage
    wait = np.where(old == 2, mem.wait + 1, 0)
    stage = np.where((old == 0) & (xy_err < 0.012) & (s.gripper > 0.85), 1, old)
    stage = np.where((old == 1) & (xy_err < 0.018) & (height < 0.04), 2, stage)
    stage = np.where((old == 1) & (xy_err > 0.035), 0, stage)
    stage = np.where((old == 2) & (wait >= CLOSE_STEPS), 3, stage)
    stage = np.where((old == 3) & (off_y < 0.01) & (off_z < 0.02), 4, stage)
    stage = np.where((old == 4) & s.inserted & (rel[:, 0] > 0.005), 5, stage)
    stage = np.where((old == 4) & ((off_y > 0.045) | (off_z > 0.065)), 3, stage)
    out = (rel[:, 0] < -0.02) | (off_y > 0.065) | (off_z > 0.08)
    stage = np.where((old == 5) & out, 3, stage)
    stage = np.where((old >= 3) & lost, 0, stage)
    mem.stage = stage
    mem.wait = wait

    # Hover, rising first if the hand is low and off to the side
    a_hover = GAIN * (hover - hand)
    low = (height < 0.075) & (xy_err > 0.02)
    a_hover[:, :2] *= np.where(low, 0.2, 1.0)[:, None]

    # Descend and close
    a_grasp = GAIN * (grasp - hand)
    a_grasp[:, 2] = np.clip(a_grasp[:, 2], -0.7, 0.7)

    # Lift and line up in front of the loop
    a_align = np.clip(GAIN * (np.array([-STANDOFF, 0.0, 0.0]) - rel), -0.6, 0.6)
    a_align[:, 1] *= np.where(rel[:, 0] > -0.015, 0.2, 1.0)
    a_align[:, :2] *= np.where(stick[:, 2] < 0.045, 0.2, 1.0)[:, None]

    # Insert, slowing down while off centre
    a_insert = np.clip(-GAIN * rel, -0.5, 0.5)
    a_insert[:, 0] = np.where((off_y < 0.014) & (off_z < 0.035), 0.35, 0.08)

    # Bring the handle over the goal
    to_goal = s.goal_pos - handle
    push = np.clip(8.0 * to_goal[:, 0], -0.1, 0.3)
    push = np.where((np.abs(to_goal[:, 1]) > to_goal[:, 0] + 0.02), 0.4 * push, push)
    deepen = np.clip(GAIN * (DEPTH - rel[:, 0]), 0.0, 0.3)
    deepen = np.where((to_goal[:, 0] < -0.015) & s.inserted, 0.0, deepen)
    lead = np.clip(2.0 * to_goal[:, 1], -LEAD_Y, LEAD_Y)
    a_pull = np.stack([
        np.clip(push + deepen, -0.1, 0.4),
        np.clip(PULL_GAIN * (lead - rel[:, 1]), -0.4, 0.4),
        np.clip(-GAIN * rel[:, 2], -0.4, 0.4),
    ], axis=-1)

    st = stage[:, None]
    move = np.where(st == 0, a_hover, a_grasp)
    move = np.where(st == 3, a_align, move)
    move = np.where(st == 4, a_insert, move)
    move = np.where(st == 5, a_pull, move)
    grip = np.where(st >= 2, 1.0, -1.0)
    return np.clip(np.concatenate([move, grip], axis=-1), -1.0, 1.0)
