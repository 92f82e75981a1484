import numpy as np

GAIN = 20.0
DAMP = 3.0            # steps of look-ahead on the hand's velocity
TIP = 0.045           # the fingertips are this far below the hand
BIN_X = 0.12
BIN_Y = 0.7
REACH_X = 0.07        # the grasp point stays this near to the bin's centre
REACH_Y = 0.03
HOVER_Z = 0.15
SAFE_Z = 0.125        # the empty fingers clear the walls
CARRY_Z = 0.19
CLEAR_Z = 0.10        # the cube clears the walls
GRASP_DZ = 0.028      # the hand aims this far above the cube's centre
PLACE_Z = 0.055
ALIGN_TOL = 0.01
GOAL_TOL = 0.02
LOST_DIST = 0.06
CLOSE_STEPS = 20
GRIP = 0.8

MEMORY = {"stage": 0, "timer": 0}


def guide(s, mem):
    hand = s.hand_pos
    cube = s.object_pos
    goal = s.goal_pos
    n = hand.shape[0]
    vel = hand - s.obs[:, 18:21]

    # Grasp point, kept away from the walls of the bin that holds the cube.
    centre_x = np.where(cube[:, 0] > 0.0, BIN_X, -BIN_X)
    gx = np.clip(cube[:, 0], centre_x - REACH_X, centre_x + REACH_X)
    gy = np.clip(cube[:, 1], BIN_Y - REACH_Y, BIN_Y + REACH_Y)
    in_bins = (
        (np.abs(cube[:, 0]) < 0.22)
        & (np.abs(cube[:, 1] - BIN_Y) < 0.1)
        & (cube[:, 2] < 0.06)
    )
    grasp_xy = np.where(in_bins[:, None], np.stack([gx, gy], axis=-1), cube[:, :2])

    grasp_err = np.linalg.norm(grasp_xy - hand[:, :2], axis=-1)
    goal_err = np.linalg.norm(goal[:, :2] - cube[:, :2], axis=-1)
    height = hand[:, 2] - cube[:, 2]
    tips = hand - np.array([0.0, 0.0, TIP])
    lost = np.linalg.norm(tips - cube, axis=-1) > LOST_DIST

    # Stage changes.
    old = mem.stage
    timer = mem.timer + 1
    aligned = (grasp_err < ALIGN_TOL) | ((timer > 70) & (grasp_err < 2 * ALIGN_TOL))
    ready = aligned & (s.gripper > 0.85) & (hand[:, 2] < HOVER_Z + 0.04)
    down = (height < 0.046) | ((timer > 45) & (height < 0.058))
    blocked = (timer > 70) | (grasp_err > 0.04)

    stage = np.where((old == 0) & ready, 1, old)
    stage = np.where((old == 1) & blocked, 0, stage)
    stage = np.where((old == 1) & down & (grasp_err < 0.025), 2, stage)
    stage = np.where((old == 2) & (timer >= CLOSE_STEPS), 3, stage)
    stage = np.where((old == 3) & (goal_err < GOAL_TOL), 4, stage)
    stage = np.where((old == 4) & (goal_err > 0.06), 3, stage)
    stage = np.where((old >= 3) & lost, 0, stage)
    # After a blocked descent, rise before trying again.
    stage = np.where((old == 0) & (hand[:, 2] < SAFE_Z), 0, stage)
    mem.timer = np.where(stage != old, 0, timer)
    mem.stage = stage

    # Horizontal target.
    low = (hand[:, 2] < SAFE_Z) & (grasp_err > 0.03)
    hover_xy = np.where(low[:, None], hand[:, :2], grasp_xy)
    over_goal = goal[:, :2] + hand[:, :2] - cube[:, :2]
    clear = (cube[:, 2] > CLEAR_Z) | (cube[:, 0] > 0.05)
    carry_xy = np.where(clear[:, None], over_goal, hand[:, :2])

    xy = np.where((stage == 0)[:, None], hover_xy, grasp_xy)
    xy = np.where((stage == 3)[:, None], carry_xy, xy)
    xy = np.where((stage == 4)[:, None], over_goal, xy)

    # Vertical target.
    z = np.where(stage == 0, HOVER_Z, cube[:, 2] + GRASP_DZ)
    z = np.where(stage == 3, CARRY_Z, z)
    z = np.where(stage == 4, PLACE_Z, z)

    target = np.concatenate([xy, z[:, None]], axis=-1)
    action = np.zeros((n, 4))
    action[:, :3] = GAIN * (target - hand - DAMP * vel)
    action[:, 3] = np.where(stage >= 2, GRIP, -1.0)
    return np.clip(action, -1.0, 1.0)
