import numpy as np

GAIN = 18.0          # action per metre of error
DAMP = 30.0          # action per (metre per step) of hand velocity
HOVER = 0.10         # hand above the holding point, before descending
GRASP = 0.02         # hand above the holding point, when gripping
CLOSE_STEPS = 18     # wait for the grip
STANDOFF = 0.13      # head's x from the goal while lining up
MOUTH = 0.066        # the mouth's x from the goal
ALIGN_TOL = 0.010
DRIFT_TOL = 0.028
JAM_STEPS = 60

MEMORY = {"stage": 0, "timer": 0}


def guide(s, mem):
    hand = s.hand_pos
    obj = s.object_pos
    head = s.peg_head_pos
    goal = s.goal_pos
    vel = np.where((s.step > 0)[:, None], hand - s.obs[:, 18:21], 0.0)

    rel = hand - obj
    off_xy = np.linalg.norm(rel[:, :2], axis=-1)
    off_y = np.abs(rel[:, 1])
    height = rel[:, 2]
    ahead = head[:, 0] - goal[:, 0]
    off_axis = np.linalg.norm((head - goal)[:, 1:], axis=-1)

    # Stage changes.
    old = mem.stage
    timer = mem.timer + 1

    above = (off_xy < 0.015) | ((timer > 60) & (off_xy < 0.03))
    down = ((height < 0.034) & (off_xy < 0.02)) | ((timer > 50) & (height < 0.055))
    missed = (off_xy > 0.05) | ((timer > 80) & ~down)
    lost = (height > 0.085) | (off_y > 0.05) | (off_xy > 0.11)
    aligned = (off_axis < ALIGN_TOL) | ((timer > 80) & (off_axis < 2.0 * ALIGN_TOL))
    ready = aligned & (ahead > MOUTH + 0.03) & (ahead < STANDOFF + 0.04)
    drifted = (off_axis > DRIFT_TOL) & (ahead > MOUTH + 0.01)
    jammed = (timer > JAM_STEPS) & (s.goal_distance > 0.07)

    stage = np.where((old == 0) & above, 1, old)
    stage = np.where((old == 1) & down, 2, stage)
    stage = np.where((old == 1) & missed, 0, stage)
    stage = np.where((old == 2) & (timer >= CLOSE_STEPS), 3, stage)
    stage = np.where((old == 3) & ready, 4, stage)
    stage = np.where((old == 4) & (drifted | jammed), 3, stage)
    stage = np.where((old >= 3) & lost, 0, stage)

    mem.timer = np.where(stage != old, 0, timer)
    mem.stage = stage

    # Position error for each stage.
    err_hover = obj + np.array([0.0, 0.0, HOVER]) - hand
    err_grasp = obj + np.array([0.0, 0.0, GRASP]) - hand

    err_align = goal + np.array([STANDOFF, 0.0, 0.0]) - head
    # Move sideways only slowly until the peg is clear of the table.
    clear = np.clip((head[:, 2] - 0.02) / 0.04, 0.15, 1.0)
    err_align[:, :2] = np.clip(err_align[:, :2], -0.07, 0.07) * clear[:, None]

    err_insert = goal - head
    # Push more gently when off the axis.
    push = 0.04 * np.clip(1.3 - off_axis / 0.02, 0.3, 1.0)
    err_insert[:, 0] = np.maximum(err_insert[:, 0], -push)

    st = stage[:, None]
    err = np.where(st == 0, err_hover,
                   np.where(st <= 2, err_grasp,
                            np.where(st == 3, err_align, err_insert)))

    move = np.clip(GAIN * err - DAMP * vel, -1.0, 1.0)
    grip = np.where(stage >= 2, 1.0, -1.0)
    return np.concatenate([move, grip[:, None]], axis=-1)
