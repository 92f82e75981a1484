import numpy as np

GAIN = 12.0
HOVER_Z = 0.13        # hand height before descending
GRASP_DX = 0.01       # grasp this far toward the head from the handle's middle
GRASP_DZ = 0.025      # hand height above the handle when grasping
MIN_Z = 0.05
DESCEND_STEPS = 50
CLOSE_STEPS = 18
STANDOFF = 0.12       # head centre to nail centre along y, while lining up
ALIGN_TOL = 0.015
ALIGN_LOOSE = 0.035
ALIGN_STEPS = 70
OFF_NAIL = 0.06
PUSH = 0.8
PUSH_STEPS = 90
LOST = 0.085
DONE_TRAVEL = 0.096

# Stages: 0 hover, 1 descend, 2 close, 3 lift and line up, 4 push
MEMORY = {"stage": 0, "timer": 0}


def guide(s, mem):
    hand = s.hand_pos
    obj = s.object_pos
    head = s.hammer_head_pos
    nail = s.nail_pos
    stage = mem.stage
    timer = mem.timer + 1

    # Where to take hold of the handle.
    grasp = obj + np.array([GRASP_DX, 0.0, GRASP_DZ])
    grasp[:, 2] = np.maximum(grasp[:, 2], MIN_Z)
    hover = grasp.copy()
    hover[:, 2] = np.maximum(HOVER_Z, obj[:, 2] + 0.09)
    to_grasp = grasp - hand
    xy_err = np.linalg.norm(to_grasp[:, :2], axis=-1)

    # Where the head should be before the push.
    to_ready = nail - np.array([0.0, STANDOFF, 0.0]) - head
    xz_err = np.hypot(to_ready[:, 0], to_ready[:, 2])

    over = (xy_err < 0.015) & (s.gripper > 0.8)
    down = ((to_grasp[:, 2] > -0.012) & (xy_err < 0.02)) | (timer > DESCEND_STEPS)
    lined_up = (xz_err < ALIGN_TOL) | ((timer > ALIGN_STEPS) & (xz_err < ALIGN_LOOSE))
    lined_up = lined_up & (to_ready[:, 1] > -0.03)
    driven = s.nail_travel > DONE_TRAVEL
    retry = ((xz_err > OFF_NAIL) | (timer > PUSH_STEPS)) & ~driven
    lost = np.linalg.norm(hand - np.array([0.0, 0.0, 0.035]) - obj, axis=-1) > LOST

    new = np.where((stage == 0) & over, 1, stage)
    new = np.where((stage == 1) & down, 2, new)
    new = np.where((stage == 1) & (xy_err > 0.05), 0, new)
    new = np.where((stage == 2) & (timer >= CLOSE_STEPS), 3, new)
    new = np.where((stage == 3) & lined_up, 4, new)
    new = np.where((stage == 4) & retry, 3, new)
    new = np.where((stage >= 3) & lost, 0, new)
    mem.timer = np.where(new != stage, 0, timer)
    mem.stage = new

    # Hover: rise before moving sideways if the fingers are low.
    a_hover = GAIN * (hover - hand)
    low = hand[:, 2] < 0.095
    a_hover[:, :2] = a_hover[:, :2] * np.where(low, 0.2, 1.0)[:, None]

    # Descend and close.
    a_grasp = GAIN * to_grasp

    # Line up: leave the table first, and back off first if beside the nail.
    a_align = np.clip(GAIN * to_ready, -0.8, 0.8)
    on_table = (head[:, 2] < 0.055) & (hand[:, 2] < 0.10)
    too_near = to_ready[:, 1] < -0.04
    a_align[:, 0] = a_align[:, 0] * np.where(on_table | too_near, 0.3, 1.0)
    a_align[:, 1] = a_align[:, 1] * np.where(on_table & ~too_near, 0.3, 1.0)
    a_align[:, 2] = a_align[:, 2] * np.where(too_near, 0.3, 1.0)

    # Push: keep the head on the nail's axis, and stop once the nail is in.
    a_push = np.clip(GAIN * to_ready, -0.5, 0.5)
    a_push[:, 1] = np.where(xz_err < ALIGN_LOOSE, PUSH, 0.4 * PUSH)
    a_push = np.where(driven[:, None], 0.0, a_push)

    k = new[:, None]
    move = np.where(k == 0, a_hover,
                    np.where(k <= 2, a_grasp,
                             np.where(k == 3, a_align, a_push)))
    grip = np.where(new >= 2, 1.0, -1.0)
    return np.clip(np.concatenate([move, grip[:, None]], axis=-1), -1.0, 1.0)
