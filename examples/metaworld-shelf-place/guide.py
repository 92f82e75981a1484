import numpy as np

GAIN = 15.0
HOVER = 0.11        # hand above the cube's centre before descending
GRASP = 0.03        # hand above the cube's centre when gripping
CLOSE_STEPS = 18
STANDOFF = 0.21     # the cube stays this far in front of the goal while rising
CLEARANCE = 0.025   # carrying height above the goal

# stages: 0 hover, 1 descend, 2 close, 3 lift and line up, 4 move in
MEMORY = {"stage": 0, "wait": 0}


def guide(s, mem):
    hand, cube, goal = s.hand_pos, s.object_pos, s.goal_pos
    off_xy = np.linalg.norm((cube - hand)[:, :2], axis=-1)
    height = hand[:, 2] - cube[:, 2]
    to_goal = goal - cube

    lost = (off_xy > 0.06) | (height > 0.09)
    lined_up = (np.abs(to_goal[:, 0]) < 0.02) & (to_goal[:, 2] < -0.005)
    too_low = (to_goal[:, 2] > 0.025) & (to_goal[:, 1] > 0.11)

    old = mem.stage
    mem.wait = np.where(old == 2, mem.wait + 1, 0)
    stage = np.where((old == 0) & (off_xy < 0.012) & (height < HOVER + 0.04) & (s.gripper > 0.85), 1, old)
    stage = np.where((old == 1) & (off_xy < 0.02) & (height < GRASP + 0.013), 2, stage)
    stage = np.where((old == 1) & (off_xy > 0.035), 0, stage)
    stage = np.where((old == 2) & (mem.wait >= CLOSE_STEPS), 3, stage)
    stage = np.where((old == 3) & lined_up, 4, stage)
    stage = np.where((old == 4) & too_low, 3, stage)
    stage = np.where((old >= 2) & lost, 0, stage)
    mem.stage = stage

    # Hover, rising first if the fingers are low enough to knock the cube.
    hover = cube + np.array([0.0, 0.0, HOVER]) - hand
    hover[:, :2] *= np.where(height < 0.07, 0.2, 1.0)[:, None]

    grasp = cube + np.array([0.0, 0.0, GRASP]) - hand

    # Lift in front of the bookcase, moving sideways once off the table.
    lift = np.stack([
        np.where(cube[:, 2] > 0.06, to_goal[:, 0], 0.0),
        np.where(cube[:, 2] > 0.06, to_goal[:, 1] - STANDOFF, np.minimum(to_goal[:, 1] - STANDOFF, 0.0)),
        to_goal[:, 2] + CLEARANCE,
    ], axis=-1)

    enter = to_goal + np.array([0.0, 0.0, CLEARANCE])

    k = stage[:, None]
    error = np.where(k == 0, hover, np.where(k <= 2, grasp, np.where(k == 3, lift, enter)))
    move = np.clip(GAIN * error, -1.0, 1.0)
    grip = np.where(stage >= 2, 1.0, -1.0)
    return np.concatenate([move, grip[:, None]], axis=-1)
