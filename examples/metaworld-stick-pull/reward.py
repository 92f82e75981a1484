import numpy as np

REACH = 1.5
OPEN = 0.1
SQUEEZE = 0.6
HOLD = 1.0
LIFT = 2.0
THREAD = 4.5
ALIGN = 1.2
ENTER = 1.5
INSERT = 1.5
PULL = 8.0
PLACE = 3.0
RIM = 3.0
SUCCESS = 5.0
PROGRESS = 7.5        # on the change in the stages up to the loop
HOOK_PROGRESS = 3.0   # on the change in the stages after it
ADVANCE = 130.0       # per metre that the carried stick gains on the loop
DRAG = 250.0          # per metre that the hooked handle gains on the goal
STEER = 2.0

GRASP_OFFSET = (-0.015, 0.0, 0.03)   # hand relative to the stick when holding it
REST_Z = 0.02
LIFT_Z = 0.115
DEPTH = 0.025        # how far the stick's end should pass the handle
EXTRA_DEPTH = 0.055  # further depth that costs nothing once lined up
STANDOFF = 0.035     # where it should wait until it is lined up
SLACK_Y = 0.01       # play in the loop, so that pressing on its side costs little
SLACK_Z = 0.012
THREAD_SCALE = 0.55
PULL_RANGE = 0.3
PULL_NEAR = 0.1
PLACE_SCALE = 0.045
RIM_OUT = 0.065      # success begins about 0.043 m from the goal in the plane
RIM_IN = 0.03
MAX_MOVE = 0.02


def ramp(x, zero, one):
    return np.clip((x - zero) / (one - zero), 0.0, 1.0)


def stages(s):
    off = s.hand_pos - s.object_pos - np.array(GRASP_OFFSET)
    gap = np.linalg.norm(off * np.array([1.0, 1.5, 1.0]), axis=-1)
    reach = 1.0 - 0.6 * np.tanh(gap / 0.35) - 0.4 * np.tanh(gap / 0.06)

    # 1 when the stick is between the fingers.
    between = (
        ramp(np.abs(off[:, 0]), 0.06, 0.03)
        * ramp(np.abs(off[:, 1]), 0.04, 0.018)
        * ramp(np.abs(off[:, 2]), 0.04, 0.018)
    )
    held = between * ramp(s.gripper, 0.85, 0.55) * ramp(s.gripper, 0.28, 0.325)

    z = s.object_pos[:, 2]
    raised = ramp(z, REST_Z + 0.002, 0.05)
    carrying = np.maximum(held, raised * ramp(gap, 0.09, 0.05))
    lift = 0.3 * raised + 0.7 * ramp(z, REST_Z, LIFT_Z)

    # Remaining path of the stick's end: line up before the loop, then go through.
    rel = s.stick_end_pos - s.handle_pos
    dx = rel[:, 0]
    dy = np.abs(rel[:, 1])
    dz = np.abs(rel[:, 2])
    side = np.hypot(1.5 * np.maximum(dy - SLACK_Y, 0.0), np.maximum(dz - SLACK_Z, 0.0))
    lined_up = ramp(dy, 0.06, 0.03) * ramp(dz, 0.075, 0.04)
    want_x = -STANDOFF + (STANDOFF + DEPTH) * lined_up
    short = np.maximum(want_x - dx, 0.0)
    beyond = np.maximum(dx - want_x - EXTRA_DEPTH * lined_up, 0.0)
    remaining = side + short + beyond + (DEPTH - want_x)
    thread = (
        0.7 * np.clip(1.0 - remaining / THREAD_SCALE, 0.0, 1.0)
        + 0.3 * (1.0 - np.tanh(remaining / 0.12))
    )
    align = 1.0 - np.tanh(side / 0.08)
    enter = lined_up * ramp(dx, -0.18, 0.015)

    # Softened form of `inserted`, so that pulling fades in rather than jumps.
    in_loop = ramp(dx, -0.025, 0.005) * ramp(dy, 0.055, 0.035) * ramp(dz, 0.075, 0.05)
    hooked = carrying * (0.7 * in_loop + 0.3 * s.inserted.astype(float))

    error = np.abs(s.handle_pos[:, :2] - s.goal_pos[:, :2])
    flat = np.linalg.norm(error, axis=-1)
    pull = 0.7 * ramp(flat, PULL_RANGE, 0.0) + 0.3 * (1.0 - np.tanh(flat / PULL_NEAR))

    # Each axis has its own sharp slope near the goal, and getting both right pays most.
    close = 1.0 - np.tanh(error / PLACE_SCALE)
    place = ramp(flat, 0.2, 0.08) * (
        0.25 * close[:, 0] + 0.45 * close[:, 1] + 0.3 * close[:, 0] * close[:, 1]
    )

    early = {
        "reach": REACH * reach,
        "hold": HOLD * carrying,
        "lift": LIFT * carrying * lift,
        "thread": THREAD * carrying * (0.2 + 0.8 * raised) * thread,
        "align": ALIGN * carrying * raised * align,
        "enter": ENTER * carrying * enter,
    }
    late = {
        "insert": INSERT * hooked,
        "pull": PULL * hooked * pull,
        "place": PLACE * hooked * place,
        "rim": RIM * hooked * ramp(flat, RIM_OUT, RIM_IN),
    }
    info = {
        "between": between,
        "aloft": carrying * raised,
        "path": side + np.maximum(DEPTH - dx, 0.0),
        "hooked": hooked,
        "flat": flat,
        "depth": dx,
    }
    return early, late, info


def reward(s, prev, mem):
    early, late, now = stages(s)
    early_before, late_before, was = stages(prev)

    terms = {}
    terms.update(early)
    terms.update(late)
    terms["progress"] = PROGRESS * (sum(early.values()) - sum(early_before.values()))
    terms["hook_progress"] = HOOK_PROGRESS * (sum(late.values()) - sum(late_before.values()))

    # Signed travel, so going back and forth nets nothing.
    aloft = np.minimum(now["aloft"], was["aloft"])
    hooked = np.minimum(now["hooked"], was["hooked"])
    terms["advance"] = ADVANCE * aloft * np.clip(was["path"] - now["path"], -MAX_MOVE, MAX_MOVE)
    terms["drag"] = DRAG * hooked * np.clip(was["flat"] - now["flat"], -MAX_MOVE, MAX_MOVE)

    # Once the stick is well through: ease back if the handle is past the goal in x,
    # and push on if it is short of it.
    over = prev.handle_pos[:, 0] - prev.goal_pos[:, 0]
    back = ramp(over, 0.005, 0.035) * ramp(was["depth"], 0.01, 0.03)
    forward = 0.5 * ramp(-over, 0.015, 0.04)
    terms["steer_x"] = STEER * was["hooked"] * (forward - back) * s.action[:, 0]

    closing = 0.5 * (s.action[:, 3] + 1.0)
    terms["open_on_approach"] = OPEN * (1.0 - now["between"]) * ramp(s.gripper, 0.4, 0.9)
    terms["squeeze"] = SQUEEZE * now["between"] * closing
    terms["success"] = SUCCESS * s.success.astype(float)
    return terms
