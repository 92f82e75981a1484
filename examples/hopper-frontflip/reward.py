import numpy as np

FULL_TURN = 2 * np.pi
HOLD_TIME = 0.3
MASS = np.array([3.66, 4.06, 2.78, 5.32])     # torso, thigh, shin, foot (approximate)
INERTIA = np.array([0.07, 0.09, 0.07, 0.10])

CROUCH = 5.0       # in all
LAUNCH = 21.0      # for 3 m/s upward with full forward momentum
TURN = 0.4         # per rad of the torso
AIR_TURN = 2.8     # per rad of the whole body, scaled by height and phase
TUCK = 4.5         # per rad turned while tucked
FLIGHT = 1.2       # per rad of the best single flight
POSE = 30.0
LAND = 8.0
SURVIVE = 1.4      # per step after landing
HOLD = 65.0
SUCCESS = 35.0

MEMORY = {
    "crouch": 0.0, "launch": 0.0, "turn": 0.0, "body": 0.0, "flight": 0.0,
    "best_flight": 0.0, "paid_flight": 0.0, "pose": 0.0, "landed": 0.0,
    "hold": 0.0, "best_hold": 0.0,
}


def beat(record, value):
    new = np.maximum(record, value)
    return new, new - record


def ramp(x, low, high):
    return np.clip((x - low) / (high - low), 0.0, 1.0)


def whole_body(s):
    """Centre of mass (x, z), its upward speed, and forward angular momentum about it."""
    a = s.turn - s.thigh_joint_qpos
    b = a - s.leg_joint_qpos
    c = b - s.foot_joint_qpos
    wa, wb, wc = s.thigh_angvel[:, 1], s.leg_angvel[:, 1], s.foot_angvel[:, 1]
    x = np.stack([
        s.torso_pos[:, 0], s.thigh_pos[:, 0] - 0.225 * np.sin(a), s.leg_pos[:, 0],
        s.leg_pos[:, 0] - 0.25 * np.sin(b) + 0.065 * np.cos(c)], axis=-1)
    z = np.stack([
        s.torso_pos[:, 2], s.thigh_pos[:, 2] - 0.225 * np.cos(a), s.leg_pos[:, 2],
        s.leg_pos[:, 2] - 0.25 * np.cos(b) - 0.065 * np.sin(c)], axis=-1)
    vx = np.stack([
        s.torso_linvel[:, 0], s.thigh_linvel[:, 0] - 0.225 * wa * np.cos(a), s.leg_linvel[:, 0],
        s.leg_linvel[:, 0] - 0.25 * wb * np.cos(b) - 0.065 * wc * np.sin(c)], axis=-1)
    vz = np.stack([
        s.torso_linvel[:, 2], s.thigh_linvel[:, 2] + 0.225 * wa * np.sin(a), s.leg_linvel[:, 2],
        s.leg_linvel[:, 2] + 0.25 * wb * np.sin(b) - 0.065 * wc * np.cos(c)], axis=-1)
    w = np.stack([s.spin, wa, wb, wc], axis=-1)
    share = MASS / np.sum(MASS)
    cx = np.sum(share * x, axis=-1)
    cz = np.sum(share * z, axis=-1)
    momentum = np.sum(INERTIA * w + MASS * ((z - cz[:, None]) * vx - (x - cx[:, None]) * vz), axis=-1)
    return cx, cz, np.sum(share * vz, axis=-1), momentum


def reward(s, prev, mem):
    clean = ~s.fallen
    flying = s.airborne & prev.airborne
    x, z, vz, momentum = whole_body(s)
    body = s.turn - 0.7 * s.thigh_joint_qpos - 0.5 * s.leg_joint_qpos
    off_foot = x - s.foot_pos[:, 0]

    # Crouch (the torso may lean back), then drive up with forward momentum.
    early = clean & (body < 2.2)
    foot_low = 1.0 - ramp(s.foot_pos[:, 2], 0.1, 0.3)
    balanced = np.exp(-(off_foot / 0.35) ** 2) * ramp(s.height, 0.4, 0.7)
    bent = ramp(-s.leg_joint_qpos, 0.0, 1.3)
    mem.crouch, crouch = beat(mem.crouch, early * foot_low * balanced * bent)
    up = np.clip(vz / 3.0, 0.0, 1.3) ** 1.3
    forward = 0.12 + 0.88 * ramp(momentum, -2.0, 15.0)
    mem.launch, launch = beat(mem.launch, early * up * forward * (0.3 + 0.7 * mem.crouch))

    # Get around, tucked through the middle.
    mem.turn, turn = beat(mem.turn, clean * np.minimum(s.turn, FULL_TURN))
    mem.body, gained = beat(mem.body, clean * np.minimum(body, FULL_TURN))
    lift = np.clip((z - 0.2) / 0.45, 0.15, 1.5)
    phase = 0.25 + 1.25 * ramp(body, 1.2, 3.2)
    tucked = ramp(-(s.thigh_joint_qpos + s.leg_joint_qpos), 0.0, 3.6)
    middle = ramp(body, 0.4, 1.2) * (1.0 - ramp(body, 4.2, 5.2))

    mem.flight = flying * (mem.flight + s.turn - prev.turn)
    mem.best_flight = np.maximum(mem.best_flight, mem.flight)
    useful = np.clip(np.minimum(mem.flight, s.turn), 0.0, 1.5 * np.pi)
    mem.paid_flight, flight = beat(mem.paid_flight, useful)

    # Open out over the foot, toe first. The slope starts well before the task's gate.
    tilt = np.abs(s.turn - FULL_TURN)
    extended = ramp(s.height - s.foot_pos[:, 2], -0.3, 0.95)
    under = np.exp(-(off_foot / 0.4) ** 2)
    foot_pitch = s.turn - s.thigh_joint_qpos - s.leg_joint_qpos - s.foot_joint_qpos - FULL_TURN
    toe_first = np.exp(-((foot_pitch - 0.5) / 0.8) ** 2)
    quality = np.exp(-(tilt / 1.5) ** 2) * extended * (0.4 + 0.3 * under + 0.3 * toe_first)
    mem.pose, pose = beat(mem.pose, clean * ramp(mem.best_flight, 2.0, np.pi) * quality)

    flipped = clean & (mem.best_flight >= np.pi) & (s.turn >= 1.5 * np.pi)
    standing = flipped & s.foot_geom_on_floor
    mem.landed, land = beat(mem.landed, 1.0 * standing)

    # Stay there: bouncing and swaying now lose a real share of the pay.
    calm = 1.0 / (1.0 + (momentum / 5.0) ** 2 + (vz / 1.3) ** 2)
    stance = np.exp(-(tilt / 0.65) ** 2) * ramp(s.height, 0.4, 1.0) * (0.3 + 0.4 * calm + 0.3 * under)
    upright = (tilt <= 0.5) & (s.height >= 0.7)
    mem.hold = upright * (mem.hold + standing * s.dt)
    mem.best_hold, hold = beat(mem.best_hold, np.minimum(mem.hold / HOLD_TIME, 1.0))

    return {
        "crouch": CROUCH * crouch,
        "launch": LAUNCH * launch,
        "turn": TURN * turn,
        "air_turn": AIR_TURN * gained * flying * lift * phase,
        "tuck": TUCK * gained * flying * lift * tucked * middle,
        "flight": FLIGHT * flight,
        "pose": POSE * pose,
        "land": LAND * land,
        "survive": SURVIVE * mem.landed * flipped * (0.12 + 0.88 * stance),
        "hold": HOLD * hold,
        "success": SUCCESS * (s.success & ~prev.success),
    }
