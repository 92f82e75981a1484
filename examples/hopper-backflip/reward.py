import numpy as np

LAUNCH = 8.0      # per metre of record ballistic apex
TURN = 0.3        # per radian of signed approach to a full circle
HIGH_SPIN = 1.6   # per new radian in flight, scaled by height
OPEN_OUT = 8.0    # signed change in the landing pose
BALANCE = 0.6     # per step after touchdown
HOLD = 0.5        # per step that meets the standing test
SUCCESS = 10.0    # once

FULL_TURN = 2 * np.pi
GRAVITY = 9.81
REST_COM = 0.6
MAX_APEX = 1.5
KEEP_ON_FALL = 0.7   # share of the pose's pay that a fall leaves

MEMORY = {
    "apex": REST_COM, "turn": 0.0, "flight": 0.0, "best_flight": 0.0,
    "pose": 0.0, "landed": 0.0, "won": 0.0,
}


def centre(torso, hip, leg, foot):
    """Rough mass-weighted mean over the body."""
    return 0.23 * torso + 0.17 * hip + 0.26 * leg + 0.34 * foot


def reward(s, prev, mem):
    alive = ~s.fallen
    flying = s.airborne & prev.airborne
    com = centre(s.torso_pos, s.thigh_pos, s.leg_pos, s.foot_pos)
    vel = centre(s.torso_linvel, s.thigh_linvel, s.leg_linvel, s.foot_linvel)

    # Push off: pays during the push itself, as the predicted apex grows.
    reach = com[:, 2] + np.maximum(vel[:, 2], 0.0) ** 2 / (2 * GRAVITY)
    launching = alive & (mem.landed == 0) & (s.turn > -0.7)
    apex = np.maximum(mem.apex, launching * np.minimum(reach, MAX_APEX))
    launch = (apex - mem.apex) * (0.5 + 0.5 * np.clip(s.spin / 6.0, 0.0, 1.0))
    mem.apex = apex

    # Turn toward one full circle, best of all high in the air.
    tilt = np.abs(s.turn - FULL_TURN)
    approach = np.abs(prev.turn - FULL_TURN) - tilt
    record = np.maximum(mem.turn, np.minimum(s.turn, FULL_TURN))
    gain = record - mem.turn
    mem.turn = record
    room = np.clip((com[:, 2] - 0.2) / 0.6, 0.1, 1.6)

    mem.flight = flying * (mem.flight + s.turn - prev.turn)
    mem.best_flight = np.maximum(mem.best_flight, mem.flight)
    flown = mem.best_flight >= np.pi

    # Open out: upright, foot below and under the weight, toe slightly down, spin checked.
    upright = np.exp(-(tilt / 1.3) ** 2)
    below = np.clip((s.height - s.foot_pos[:, 2]) / 0.95, 0.0, 1.0)
    under = np.exp(-((com[:, 0] - s.foot_pos[:, 0]) / 0.4) ** 2)
    foot_pitch = s.turn + s.thigh_joint_qpos + s.leg_joint_qpos + s.foot_joint_qpos - FULL_TURN
    toe_first = np.exp(-((foot_pitch + 0.35) / 0.9) ** 2)
    calm = 1.0 / (1.0 + (s.spin / 6.0) ** 2 + (vel[:, 0] / 2.5) ** 2)
    stance = upright * below * (0.4 + 0.6 * under)
    pose = flown * stance * (0.5 + 0.25 * toe_first + 0.25 * calm) * np.where(alive, 1.0, KEEP_ON_FALL)
    open_out = pose - mem.pose
    mem.pose = pose

    # Absorb the landing and stay up.
    standing = alive & flown & s.foot_geom_on_floor & (s.turn >= 1.5 * np.pi)
    mem.landed = np.maximum(mem.landed, standing)
    contact = np.where(s.foot_geom_on_floor, 1.0, 0.5)
    holding = standing & (tilt <= 0.5) & (s.height >= 0.7)
    first_win = s.success & (mem.won == 0)
    mem.won = np.maximum(mem.won, s.success)

    return {
        "launch": LAUNCH * launch,
        "turn": TURN * approach,
        "high_spin": HIGH_SPIN * gain * flying * room,
        "open_out": OPEN_OUT * open_out,
        "balance": BALANCE * mem.landed * alive * contact * (0.2 + 0.8 * stance * (0.5 + 0.5 * calm)),
        "hold": HOLD * holding,
        "success": SUCCESS * first_win,
    }
