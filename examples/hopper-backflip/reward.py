import numpy as np

FULL_TURN = 2 * np.pi
JUMP = 12.0       # per m of record ballistic apex of the centre of mass
APEX_START = 0.6  # m, about the centre of mass when standing
APEX_CAP = 1.6
TURN = 1.0        # per rad of record whole-body rotation
AIR_TURN = 3.5    # extra per rad in flight, scaled by height
FLIGHT = 1.0      # per rad of the best single flight, up to pi
APPROACH = 15.0   # for the record quality of the landing pose
TOUCHDOWN = 5.0
STAND = 0.7       # per step, graded
HOLD = 0.7        # per step that runs the task's clock
SUCCESS = 20.0
MEMORY = {
    "apex": APEX_START, "turn": 0.0, "flight": 0.0, "best_flight": 0.0,
    "pose": 0.0, "landed": 0.0, "done": 0.0,
}

def centre(torso, hip, shin, foot):
    # Approximate vertical component for the centre of mass.
    return 0.23 * torso[:, 2] + 0.15 * hip[:, 2] + 0.29 * shin[:, 2] + 0.33 * foot[:, 2]

def reward(s, prev, mem):
    clean = ~s.fallen
    flying = s.airborne & prev.airborne

    # Stage 1: jump, preferably turning backward.
    z = centre(s.torso_pos, s.thigh_pos, s.leg_pos, s.foot_pos)
    vz = centre(s.torso_linvel, s.thigh_linvel, s.leg_linvel, s.foot_linvel)
    apex = np.maximum(mem.apex, np.minimum(z + np.maximum(vz, 0.0) ** 2 / 19.62, APEX_CAP))
    body_spin = s.spin + (2.0 * s.thigh_joint_qvel + s.leg_joint_qvel) / 3.0
    backward = np.clip(0.4 + 0.15 * body_spin, 0.1, 1.0)
    jump = JUMP * (apex - mem.apex) * backward * (mem.landed == 0)
    mem.apex = apex

    # Stage 2: rotate the whole body, not just the torso about the hip.
    body = s.turn + (2.0 * s.thigh_joint_qpos + s.leg_joint_qpos) / 3.0
    turn = np.maximum(mem.turn, np.minimum(body, FULL_TURN))
    gain = turn - mem.turn
    mem.turn = turn

    mem.flight = flying * (mem.flight + s.turn - prev.turn)
    best_flight = np.maximum(mem.best_flight, np.minimum(mem.flight, np.pi))
    flight = FLIGHT * (best_flight - mem.best_flight)
    mem.best_flight = best_flight
    flipped = clean & (best_flight >= np.pi) & (s.turn >= 1.5 * np.pi)

    # Stage 3: open out, torso upright and above the foot.
    tilt = np.abs(s.turn - FULL_TURN)
    above = np.clip((s.height - s.foot_pos[:, 2] + 0.2) / 1.3, 0.0, 1.0)
    quality = flipped * above * np.exp(-(tilt / 1.2) ** 2)
    pose = np.maximum(mem.pose, quality)
    approach = APPROACH * (pose - mem.pose)
    mem.pose = pose

    # Stage 4: touch down on the foot.
    standing = flipped & s.foot_geom_on_floor
    landed = np.maximum(mem.landed, standing)
    touchdown = TOUCHDOWN * (landed - mem.landed) * (0.3 + 0.7 * quality)
    mem.landed = landed

    # Stage 5: stay up.
    tall = np.clip(s.height / 1.1, 0.0, 1.0) ** 2
    calm = 1.0 / (1.0 + (s.spin / 5.0) ** 2 + (s.rootx_qvel / 2.0) ** 2)
    stand = STAND * landed * flipped * tall * np.exp(-(tilt / 0.9) ** 2) * (0.5 + 0.5 * calm)
    hold = HOLD * (standing & (tilt <= 0.5) & (s.height >= 0.7))
    done = np.maximum(mem.done, s.success)
    success = SUCCESS * (done - mem.done)
    mem.done = done

    return {
        "jump": jump,
        "turn": TURN * gain,
        "air_turn": AIR_TURN * gain * flying * np.clip(z / 0.8, 0.0, 1.3),
        "flight": flight,
        "approach": approach,
        "touchdown": touchdown,
        "stand": stand,
        "hold": hold,
        "success": success,
    }
