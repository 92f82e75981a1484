import numpy as np

GAIN = 15.0
HEAD_GAIN = 12.0
HOVER = 0.11        # hand above the holding place before descending
GRASP = 0.022       # hand above the holding place when gripping
CLOSE_STEPS = 20
STANDOFF = 0.13     # head's x from the goal while lining up (the tip meets the face at 0.086)
PUSH_SPEED = 0.6

# stages: 0 hover, 1 descend, 2 close, 3 lift and line up, 4 insert
MEMORY = {"stage": 0, "wait": 0}


def guide(s, mem):
    hand, peg = s.hand_pos, s.object_pos
    head, goal = s.peg_head_pos, s.goal_pos
    off = peg - hand
    off_xy = np.linalg.norm(off[:, :2], axis=-1)
    height = -off[:, 2]
    to_goal = goal - head
    ahead = -to_goal[:, 0]
    off_axis = np.max(np.abs(to_goal[:, 1:]), axis=-1)

    lost = (np.abs(off[:, 0]) > 0.09) | (np.abs(off[:, 1]) > 0.05) | (height > 0.09)
    lined_up = (off_axis < 0.01) & (ahead < STANDOFF + 0.03)
    strayed = (off_axis > 0.02) & (ahead > 0.075)

    old = mem.stage
    mem.wait = np.where(old == 2, mem.wait + 1, 0)
    stage = np.where((old == 0) & (off_xy < 0.015) & (height < HOVER + 0.04) & (s.gripper > 0.85), 1, old)
    stage = np.where((old == 1) & (off_xy < 0.02) & (height < GRASP + 0.016), 2, stage)
    stage = np.where((old == 1) & (off_xy > 0.04), 0, stage)
    stage = np.where((old == 2) & (mem.wait >= CLOSE_STEPS), 3, stage)
    stage = np.where((old == 3) & lined_up, 4, stage)
    stage = np.where((old == 4) & strayed, 3, stage)
    stage = np.where((old >= 2) & lost, 0, stage)
    mem.stage = stage

    # Hover, rising first if the fingers are low enough to knock the peg.
    hover = GAIN * (off + np.array([0.0, 0.0, HOVER]))
    hover[:, :2] *= np.where(height < 0.065, 0.2, 1.0)[:, None]

    grasp = GAIN * (off + np.array([0.0, 0.0, GRASP]))

    # Line up in front of the hole. Until the head is off the table, only rise or back away.
    align = HEAD_GAIN * (to_goal + np.array([STANDOFF, 0.0, 0.0]))
    low = head[:, 2] < 0.05
    align[:, 0] = np.where(low, np.maximum(align[:, 0], 0.0), align[:, 0])
    align[:, 1] = np.where(low, 0.0, align[:, 1])
    align = np.clip(align, -0.8, 0.8)

    insert = HEAD_GAIN * to_goal
    insert[:, 0] = np.clip(insert[:, 0], -PUSH_SPEED, PUSH_SPEED)

    k = stage[:, None]
    move = np.where(k == 0, hover, np.where(k <= 2, grasp, np.where(k == 3, align, insert)))
    grip = np.where(stage >= 2, 1.0, -1.0)
    return np.concatenate([np.clip(move, -1.0, 1.0), grip[:, None]], axis=-1)
