import numpy as np

FULL_TURN = 2 * np.pi
AIR_TURN = np.pi
LANDING_TURN = 1.5 * np.pi
MAX_TILT = 0.5
MIN_HEIGHT = 0.7
HOLD_TIME = 0.3

# Approximate build of the hopper: torso, thigh, leg, foot.
MASSES = (3.67, 4.06, 2.78, 5.32)
INERTIAS = (0.07, 0.09, 0.07, 0.10)
GRAVITY = 9.81
REST_COM = 0.6
LOW_COM = 0.35      # a flight is over when the centre of mass sinks to here
GOOD_LAUNCH = 7.0   # angular momentum times air time that is enough for a flip
MAX_LAUNCH = 1.35   # in units of GOOD_LAUNCH

CROUCH = 6.0      # best wind-up
DRIVE = 10.0      # best launch state, counted during the push too
LAUNCH = 22.0     # best launch state really taken into the air
JUMP = 30.0       # per metre of record apex, with forward momentum
TUCK = 6.0        # best tuck while spinning in the air
TURN = 3.0        # per radian of record whole-body turn, rising with the angle
FLIGHT = 2.0      # per radian of torso turn in one flight, once the body follows
POSE = 30.0       # best landing pose reached
TOUCHDOWN = 15.0  # once
RECOVER = 1.0     # per step after the flip
STAND = 1.2       # per step in the success pose
HOLD = 25.0       # record of the hold clock
SUCCESS = 25.0    # once
FALL = 1.5
EFFORT = 0.001

MEMORY = {
    "crouch": 0.0,
    "drive": 0.0,
    "launch": 0.0,
    "jump": 0.0,
    "tuck": 0.0,
    "turn": 0.0,
    "flight": 0.0,
    "best_flight": 0.0,
    "paid_flight": 0.0,
    "pose": 0.0,
    "landed": 0.0,
    "hold": 0.0,
    "best_hold": 0.0,
    "succeeded": 0.0,
}


def ramp(x, low, high):
    return np.clip((x - low) / (high - low), 0.0, 1.0)


def whole_body(s, thigh, leg, foot):
    """Centre of mass, forward angular momentum and inertia about it, and the foot's centre."""
    w = [s.spin, s.thigh_angvel[:, 1], s.leg_angvel[:, 1], s.foot_angvel[:, 1]]
    x = [
        s.torso_pos[:, 0],
        s.thigh_pos[:, 0] - 0.225 * np.sin(thigh),
        s.leg_pos[:, 0],
        s.leg_pos[:, 0] - 0.25 * np.sin(leg) + 0.065 * np.cos(foot),
    ]
    z = [
        s.torso_pos[:, 2],
        s.thigh_pos[:, 2] - 0.225 * np.cos(thigh),
        s.leg_pos[:, 2],
        s.leg_pos[:, 2] - 0.25 * np.cos(leg) - 0.065 * np.sin(foot),
    ]
    vx = [
        s.torso_linvel[:, 0],
        s.thigh_linvel[:, 0] - 0.225 * w[1] * np.cos(thigh),
        s.leg_linvel[:, 0],
        s.leg_linvel[:, 0] - 0.25 * w[2] * np.cos(leg) - 0.065 * w[3] * np.sin(foot),
    ]
    vz = [
        s.torso_linvel[:, 2],
        s.thigh_linvel[:, 2] + 0.225 * w[1] * np.sin(thigh),
        s.leg_linvel[:, 2],
        s.leg_linvel[:, 2] + 0.25 * w[2] * np.sin(leg) - 0.065 * w[3] * np.cos(foot),
    ]
    total = sum(MASSES)
    com_x = sum([MASSES[i] * x[i] for i in range(4)]) / total
    com_z = sum([MASSES[i] * z[i] for i in range(4)]) / total
    com_vz = sum([MASSES[i] * vz[i] for i in range(4)]) / total
    momentum = sum([
        INERTIAS[i] * w[i] + MASSES[i] * ((z[i] - com_z) * vx[i] - (x[i] - com_x) * vz[i])
        for i in range(4)
    ])
    inertia = sum([
        INERTIAS[i] + MASSES[i] * ((z[i] - com_z) ** 2 + (x[i] - com_x) ** 2)
        for i in range(4)
    ])
    return com_x, com_z, com_vz, momentum, inertia, x[3], z[3]


def launch_value(x):
    """Convex, so one strong launch is worth far more than a quick weak one."""
    return 0.35 * x + 0.65 * x**2


def turn_value(angle):
    """Convex, so later radians pay more than those that toppling gives for free."""
    return 0.4 * angle + 0.2 * angle**2


def reward(s, prev, mem):
    clean = ~s.fallen
    thigh = s.turn - s.thigh_joint_qpos
    leg = thigh - s.leg_joint_qpos
    foot = leg - s.foot_joint_qpos
    body = 0.35 * s.turn + 0.3 * thigh + 0.35 * leg  # a whip of the torso hardly moves this
    com_x, com_z, com_vz, momentum, inertia, foot_x, foot_z = whole_body(s, thigh, leg, foot)
    flying = clean & ~s.foot_geom_on_floor & ~prev.foot_geom_on_floor

    # 1. Wind up: bend knee and hip, with the weight over the foot and the shin off the floor.
    bend = ramp(-s.leg_joint_qpos, 0.0, 1.2) * (0.6 + 0.4 * ramp(-s.thigh_joint_qpos, 0.0, 1.3))
    balanced = np.exp(-(((com_x - foot_x - 0.08) / 0.4) ** 2))
    foot_low = 1.0 - ramp(foot_z, 0.2, 0.45)
    shin_clear = 1.0 - ramp(np.abs(leg), 1.15, 1.7)
    crouch = np.maximum(mem.crouch, clean * bend * balanced * foot_low * shin_clear)
    crouch_gain = crouch - mem.crouch
    mem.crouch = crouch
    wound = 0.5 + 0.5 * ramp(crouch, 0.0, 0.7)

    # 2. Push off with both forward angular momentum and air time.
    fall_speed = np.sqrt(com_vz**2 + 2 * GRAVITY * np.maximum(com_z - LOW_COM, 0.0))
    air_time = np.maximum(com_vz + fall_speed, 0.0) / GRAVITY
    promise = np.minimum(np.clip(momentum, 0.0, 19.0) * air_time / GOOD_LAUNCH, MAX_LAUNCH)

    drive = np.maximum(mem.drive, clean * promise)
    drive_gain = (launch_value(drive) - launch_value(mem.drive)) * wound
    mem.drive = drive

    launch = np.maximum(mem.launch, flying * promise)
    launch_gain = (launch_value(launch) - launch_value(mem.launch)) * wound
    mem.launch = launch
    launched = ramp(launch, 0.15, 0.8)

    apex = com_z + np.maximum(com_vz, 0.0) ** 2 / (2 * GRAVITY)
    lift = np.clip(apex - REST_COM, 0.0, 0.5) * (0.15 + 0.85 * ramp(momentum, 0.0, 12.0))
    jump = np.maximum(mem.jump, flying * lift)
    jump_gain = jump - mem.jump
    mem.jump = jump

    # 3. Tuck and carry the whole body round.
    compact = 1.0 - ramp(inertia, 0.9, 3.2)
    tucked = flying * compact * ramp(momentum, 3.0, 12.0) * ramp(body, 0.6, 2.0) * launched
    tuck = np.maximum(mem.tuck, tucked)
    tuck_gain = tuck - mem.tuck
    mem.tuck = tuck

    turn = np.maximum(mem.turn, clean * np.clip(body, 0.0, FULL_TURN))
    turn_gain = (turn_value(turn) - turn_value(mem.turn)) * (0.15 + 0.85 * launched)
    mem.turn = turn

    mem.flight = flying * (mem.flight + s.turn - prev.turn)
    best_flight = np.maximum(mem.best_flight, mem.flight)
    mem.best_flight = best_flight
    flown = ramp(best_flight, 0.0, AIR_TURN)

    real_flight = np.clip(mem.flight, 0.0, LANDING_TURN) * ramp(body, 1.8, 3.8)
    paid_flight = np.maximum(mem.paid_flight, real_flight)
    flight_gain = paid_flight - mem.paid_flight
    mem.paid_flight = paid_flight

    # 4. Open out, with the foot under the body and the shin clear of the floor.
    error = np.abs(s.turn - FULL_TURN)
    leg_error = np.abs(leg - FULL_TURN)
    qualified = 0.5 * flown**2 + 0.5 * (best_flight >= AIR_TURN)
    gate = clean * qualified * ramp(body, 2.8, 5.0) * ramp(s.turn, 1.5, LANDING_TURN)
    torso_up = np.exp(-error / 1.2)
    shin_up = np.exp(-leg_error / 1.2)
    tall = ramp(s.height - foot_z, 0.0, 1.0)
    slow = 1.0 / (1.0 + (momentum / 10.0) ** 2)
    over_foot = np.exp(-(((com_x - foot_x) / 0.3) ** 2))
    quality = 0.25 * torso_up + 0.2 * shin_up + 0.2 * tall + 0.35 * torso_up * shin_up * tall
    pose = np.maximum(mem.pose, gate * quality)
    pose_gain = pose - mem.pose
    mem.pose = pose

    # 5. Touch down and hold, as the task measures it.
    standing = clean & s.foot_geom_on_floor & (best_flight >= AIR_TURN) & (s.turn >= LANDING_TURN)
    landed = np.maximum(mem.landed, standing * 1.0)
    touchdown = (landed - mem.landed) * (0.4 + 0.6 * quality)
    mem.landed = landed

    upright = (error <= MAX_TILT) & (s.height >= MIN_HEIGHT)
    mem.hold = upright * (mem.hold + standing * s.dt)
    best_hold = np.maximum(mem.best_hold, np.minimum(mem.hold, HOLD_TIME))
    hold_gain = (best_hold - mem.best_hold) / HOLD_TIME
    mem.best_hold = best_hold

    succeeded = np.maximum(mem.succeeded, s.success * 1.0)
    success_gain = succeeded - mem.succeeded
    mem.succeeded = succeeded

    calm = 1.0 / (1.0 + (s.spin / 6.0) ** 2 + (s.rootx_qvel / 2.5) ** 2)

    return {
        "crouch": CROUCH * crouch_gain,
        "drive": DRIVE * drive_gain,
        "launch": LAUNCH * launch_gain,
        "jump": JUMP * jump_gain,
        "tuck": TUCK * tuck_gain,
        "body_turn": TURN * turn_gain,
        "flight": FLIGHT * flight_gain,
        "landing_pose": POSE * pose_gain,
        "touchdown": TOUCHDOWN * touchdown,
        "recover": RECOVER * gate * (0.15 + 0.85 * quality) * (0.4 + 0.3 * slow + 0.3 * over_foot),
        "stand": STAND * (standing & upright) * (0.5 + 0.5 * calm),
        "hold": HOLD * hold_gain,
        "success": SUCCESS * success_gain,
        "fall": -FALL * s.fallen * (1.0 - succeeded),
        "effort": -EFFORT * np.sum(s.action**2, axis=-1),
    }
