import numpy as np

FORWARD = 1.0
CRUISE = 2.6           # m/s
OVERSPEED_SHARE = 0.2

HEADING = 0.35
LANE = 0.8
LANE_SOFTNESS = 0.8
SIDE_SPEED = 0.05
DRIFT = 0.4            # on smoothed sideways velocity, so stride sway is cheap
DRIFT_RATE = 0.2
DRIFT_CAP = 1.5

BOUNCE = 0.06
BOUNCE_CAP = 3.0
LEAP = 3.0
LEAP_HEIGHT = 0.72
TILT = 1.0
EFFORT = 0.02

ALIVE = 0.3
FAIL_BASE = 8.0
FAIL_PER_METRE = 2.0
GOAL_DISTANCE = 5.0
SUCCESS = 10.0

MEMORY = {"drift": 0.0}


def lane_cost(y):
    # Nearly flat on the axis, and linear far from it.
    return np.sqrt(y**2 + LANE_SOFTNESS**2)


def reward(s, prev, mem):
    failed = s.fallen | s.terminated
    won = s.truncated & s.success & ~failed
    alive = np.where(failed, 0.0, 1.0)
    fail_price = FAIL_BASE + FAIL_PER_METRE * np.clip(s.distance, 0.0, GOAL_DISTANCE)

    # x component of the torso's forward axis: 1 when facing +x.
    facing = np.clip(1.0 - 2.0 * (s.torso_quat[:, 2] ** 2 + s.torso_quat[:, 3] ** 2), -1.0, 1.0)
    paid_speed = np.minimum(s.speed, CRUISE) + OVERSPEED_SHARE * np.maximum(s.speed - CRUISE, 0.0)
    vy = (s.sideways - prev.sideways) / s.dt
    vz = np.clip((s.height - prev.height) / s.dt, -BOUNCE_CAP, BOUNCE_CAP)
    outward = (lane_cost(s.sideways) - lane_cost(prev.sideways)) / s.dt
    mem.drift = (1.0 - DRIFT_RATE) * mem.drift + DRIFT_RATE * vy

    return {
        "forward": FORWARD * paid_speed,
        "heading": HEADING * facing * alive,
        "lane": -LANE * outward,
        "side_speed": -SIDE_SPEED * np.abs(vy),
        "drift": -DRIFT * np.minimum(np.abs(mem.drift), DRIFT_CAP) ** 2,
        "bounce": -BOUNCE * vz**2,
        "leap": -LEAP * np.maximum(s.height - LEAP_HEIGHT, 0.0),
        "tilt": -TILT * (1.0 - np.clip(s.upright, 0.0, 1.0)),
        "effort": -EFFORT * np.sum(s.action**2, axis=-1),
        "alive": ALIVE * alive,
        "failure": np.where(failed, -fail_price, 0.0),
        "success": np.where(won, SUCCESS, 0.0),
    }
