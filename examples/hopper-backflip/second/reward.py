import numpy as np

FULL_TURN = 2.0 * np.pi
AIR_TURN = np.pi
LANDING_TURN = 1.5 * np.pi
MAX_TILT = 0.5
MIN_HEIGHT = 0.7
HOLD_TIME = 0.3

FLIGHT_CAP = 5.0    # rad of one flight that are paid
COM_BASE = 0.45     # m, a little under the standing centre of mass
JUMP_CAP = 0.65     # m above COM_BASE that are paid

TURN_GROUND = 0.4   # per rad
TURN_AIR = 1.2      # per rad
FLIGHT = 1.2        # per rad
JUMP = 14.0         # per m
APPROACH = 14.0     # best landing pose
TOUCHDOWN = 5.0     # once
HOLD = 15.0         # over the whole hold
SUCCESS = 15.0      # once
SURVIVE = 0.1       # per step, after the flip
POSE = 0.4          # per step, after the flip
STAND = 0.5         # per step, after the flip
BALANCE = 0.3       # per step, after the flip
OVERSPIN = 1.0      # per rad beyond the upright band, capped
FALL = 1.0
EFFORT = 0.001

MEMORY = {
    "turn": 0.0,
    "flight": 0.0,
    "best_flight": 0.0,
    "jump": 0.0,
    "approach": 0.0,
    "landed": 0.0,
    "hold": 0.0,
    "best_hold": 0.0,
    "over": 0.0,
    "succeeded": 0.0,
}


def ramp(x, lo, hi):
    return np.clip((x - lo) / (hi - lo), 0.0, 1.0)


def bell(x, width):
    return 1.0 / (1.0 + (x / width) ** 2)


def mass_mean(torso, thigh, leg, foot):
    return 0.23 * torso + 0.18 * thigh + 0.26 * leg + 0.33 * foot


def reward(s, prev, mem):
    clean = np.where(s.fallen, 0.0, 1.0)
    foot = np.where(s.foot_geom_on_floor, 1.0, 0.0)
    air = np.where(s.airborne, 1.0, 0.0)
    flying = clean * (1.0 - foot) * np.where(prev.foot_geom_on_floor, 0.0, 1.0)
    com = mass_mean(s.torso_pos, s.thigh_pos, s.leg_pos, s.foot_pos)
    com_vel = mass_mean(s.torso_linvel, s.thigh_linvel, s.leg_linvel, s.foot_linvel)
    error = np.abs(s.turn - FULL_TURN)

    # Stage 1: jump high while turning backward.
    lift = air * clean * np.clip(com[:, 2] - COM_BASE, 0.0, JUMP_CAP) * ramp(s.turn, 0.2, 2.0)
    jump_gain = np.maximum(lift - mem.jump, 0.0)
    mem.jump = mem.jump + jump_gain

    # Stage 2: turn a full circle, in one flight if possible.
    turn_gain = np.maximum(clean * np.clip(s.turn, 0.0, FULL_TURN) - mem.turn, 0.0)
    mem.turn = mem.turn + turn_gain

    mem.flight = flying * (mem.flight + s.turn - prev.turn)
    best_flight = np.maximum(mem.best_flight, mem.flight)
    flight_gain = np.minimum(best_flight, FLIGHT_CAP) - np.minimum(mem.best_flight, FLIGHT_CAP)
    mem.best_flight = best_flight
    flown = np.where(best_flight >= AIR_TURN, 1.0, 0.4 * ramp(best_flight, 1.5, AIR_TURN))
    flipped = clean * flown * ramp(s.turn, 3.8, 5.2)

    # Stage 3: come round upright and high, with the foot lowest and the spin slowed.
    level = bell(error, 0.8)
    tall = ramp(s.height, 0.3, 1.05)
    foot_below = ramp(s.height - s.foot_pos[:, 2], -0.2, 0.9)
    shin_clear = ramp(s.leg_pos[:, 2] - s.foot_pos[:, 2], -0.1, 0.3)
    shape = 0.35 * tall + 0.35 * foot_below + 0.3 * shin_clear
    pose = flipped * level * shape * (0.6 + 0.4 * bell(s.spin, 8.0))
    approach_gain = np.maximum(pose - mem.approach, 0.0)
    mem.approach = mem.approach + approach_gain

    over = np.clip(s.turn - FULL_TURN - MAX_TILT, 0.0, 2.0)
    over_gain = np.maximum(over - mem.over, 0.0)
    mem.over = mem.over + over_gain

    # Stage 4: touch down on the foot.
    standing = clean * foot * np.where((best_flight >= AIR_TURN) & (s.turn >= LANDING_TURN), 1.0, 0.0)
    landed_gain = np.maximum(standing - mem.landed, 0.0)
    mem.landed = mem.landed + landed_gain

    # Stage 5: hold it, on the same clock as the success test.
    upright = np.where((error <= MAX_TILT) & (s.height >= MIN_HEIGHT), 1.0, 0.0)
    mem.hold = upright * (mem.hold + standing * s.dt)
    hold_gain = np.maximum(np.minimum(mem.hold / HOLD_TIME, 1.0) - mem.best_hold, 0.0)
    mem.best_hold = mem.best_hold + hold_gain

    offset = com[:, 0] + 0.2 * com_vel[:, 0] - s.foot_pos[:, 0]
    steady = bell(offset, 0.3) * bell(com_vel[:, 2], 1.5) * bell(s.spin, 5.0)

    success_gain = np.maximum(np.where(s.success, 1.0, 0.0) - mem.succeeded, 0.0)
    mem.succeeded = mem.succeeded + success_gain

    return {
        "jump": JUMP * jump_gain,
        "turn": (TURN_GROUND + (TURN_AIR - TURN_GROUND) * air) * turn_gain,
        "flight": FLIGHT * flight_gain,
        "approach": APPROACH * approach_gain,
        "overspin": -OVERSPIN * over_gain * (1.0 - mem.succeeded),
        "touchdown": TOUCHDOWN * landed_gain * (0.5 + 0.5 * shape),
        "survive": SURVIVE * flipped * bell(error, 2.0),
        "pose": POSE * pose,
        "stand": STAND * standing * upright,
        "balance": BALANCE * standing * level * tall * steady,
        "hold": HOLD * hold_gain,
        "success": SUCCESS * success_gain,
        "fall": -FALL * (1.0 - clean) * (1.0 - mem.succeeded),
        "effort": -EFFORT * np.sum(s.action ** 2, axis=-1),
    }
