import numpy as np

GAIN = 12.0
X_OFFSET = -0.005      # hand x relative to the puck when grasping
HOVER_Z = 0.12         # hand height while lining up
CLEAR_Z = 0.095        # above this the fingertips clear the puck
GRASP_Z = 0.05         # hand height while grasping and sliding
DESCEND_Z = 0.045      # aim a little low so that the descent finishes
LOW_Z = 0.062          # low enough to start closing
ALIGN_TOL = 0.014
CLOSE_TOL = 0.022
DRIFT_TOL = 0.035
LOST_TOL = 0.045
CLOSE_STEPS = 15
DESCEND_STEPS = 70     # close anyway if the descent stalls
GRIP = 0.7
SLIDE_SPEED = 0.6

MEMORY = {"stage": 0, "timer": 0}


def guide(s, mem):
    hand = s.hand_pos
    puck = s.object_pos
    z = hand[:, 2]

    to_puck = puck[:, :2] + np.array([X_OFFSET, 0.0]) - hand[:, :2]
    dist = np.linalg.norm(to_puck, axis=-1)

    # Stages: 0 hover, 1 descend, 2 close, 3 slide.
    old = mem.stage
    down = ((z < LOW_Z) & (dist < CLOSE_TOL)) | (mem.timer > DESCEND_STEPS)
    empty = s.gripper < 0.33
    stage = np.where((old == 0) & (dist < ALIGN_TOL), 1, old)
    stage = np.where((old == 1) & down, 2, stage)
    stage = np.where((old == 2) & (mem.timer >= CLOSE_STEPS), 3, stage)
    stage = np.where((old == 1) & (dist > DRIFT_TOL), 0, stage)
    stage = np.where((old >= 2) & (dist > LOST_TOL), 0, stage)
    stage = np.where((old == 3) & empty & (dist > DRIFT_TOL), 0, stage)
    mem.timer = np.where(stage == old, mem.timer + 1, 0)
    mem.stage = stage

    # Horizontal motion: centre on the puck, or carry it to the goal.
    xy = GAIN * to_puck
    rise_first = (stage == 0) & (z < CLEAR_Z)
    xy = np.where(rise_first[:, None], 0.0, xy)

    slide = GAIN * (s.goal_pos[:, :2] - puck[:, :2])
    speed = np.linalg.norm(slide, axis=-1)
    slide = slide * np.minimum(1.0, SLIDE_SPEED / np.maximum(speed, 1e-6))[:, None]
    xy = np.where((stage == 3)[:, None], slide, xy)

    # Height and gripper.
    target_z = np.where(stage == 0, HOVER_Z, np.where(stage == 1, DESCEND_Z, GRASP_Z))
    dz = GAIN * (target_z - z)
    grip = np.where(stage >= 2, GRIP, -1.0)

    action = np.stack([xy[:, 0], xy[:, 1], dz, grip], axis=-1)
    return np.clip(action, -1.0, 1.0)
