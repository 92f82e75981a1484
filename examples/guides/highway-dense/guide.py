import numpy as np

DEPTH = 8            # seconds planned ahead
BEAM = 40            # plans kept per env
SUB = 4              # collision checks per second
GOAL = 524.0         # distance aimed for, with a little to spare
SPEED_TAU = 0.56
LAT_LEFT = (0.77, 0.47, 0.26, 0.13)   # share of the lateral error left at each check
CRASH_COST = 1500.0
CRASH_DECAY = 0.68
NEAR_COST = 30.0
NEAR_DECAY = 0.8
NEAR_RANGE = 3.5
HARD_CLEAR = 0.3
SIDE_CLEAR = 2.4
CHANGE_COST = 1.5
SHIFT_COST = 0.2
CRUISE = 22.3        # assumed desired speed of the other cars
BIG = 1.0e6


def predict(s):
    """Other cars' x (from our present position) and y, each (N, cars, DEPTH * SUB)."""
    cars = np.asarray(s.cars, dtype=float)
    present = np.asarray(s.cars_present, dtype=bool)
    ego_y = 4.0 * s.lane + s.lane_offset

    x = cars[:, :, 0]
    y = cars[:, :, 1] + ego_y[:, None]
    v = cars[:, :, 2] + s.speed[:, None]
    # Most cars drive straight, so the median removes our own sideways speed.
    vy = cars[:, :, 3] - np.median(cars[:, :, 3], axis=1)[:, None]
    lean = np.where(np.abs(vy) > 0.4, 1.95 * np.sign(vy), 0.0)
    ty = 4.0 * np.clip(np.round((y + lean) / 4.0), 0, 3)

    # Add lane leaders that are too far away to be in the list.
    reach = np.max(np.where(present, np.abs(x), 0.0), axis=1)
    ex = s.gap_ahead + 5.0
    ey = 4.0 * (s.lane[:, None] + np.array([-1, 0, 1]))
    ev = s.speed[:, None] - s.closing_ahead
    ep = (s.gap_ahead > 0) & (s.gap_ahead < 99.9) & (ex > reach[:, None] + 0.5)

    present = np.concatenate([present, ep], axis=1)
    x = np.where(present, np.concatenate([x, ex], axis=1), -5000.0)
    y = np.concatenate([y, ey], axis=1)
    ty = np.concatenate([ty, ey], axis=1)
    v = np.clip(np.concatenate([v, ev], axis=1), 0.0, 30.0)
    v0 = np.maximum(v, CRUISE)

    h = 1.0 / SUB
    xs, ys = [], []
    for k in range(DEPTH * SUB):
        d = x[:, None, :] - x[:, :, None]
        same = (np.abs(y[:, None, :] - y[:, :, None]) < 2.8) | (
            np.abs(y[:, None, :] - ty[:, :, None]) < 2.8)
        d = np.where(same & (d > 0.1) & present[:, None, :], d, 1.0e4)
        lead = np.argmin(d, axis=2)
        gap = np.maximum(np.min(d, axis=2), 1.0)
        vl = np.take_along_axis(v, lead, axis=1)
        want = np.maximum(10.0 + 1.5 * v + v * (v - vl) / 7.75, 0.0)
        a = 3.0 * (1.0 - (v / v0) ** 4) - 3.0 * (want / gap) ** 2
        a = np.clip(a, -6.0, 3.0)
        a = np.where(a > 0, 0.5 * a, a)   # unseen leaders may hold them back
        x = x + v * h
        v = np.maximum(v + a * h, 0.0)
        y = ty + (y - ty) * 0.62
        xs.append(x)
        ys.append(y)
    return np.stack(xs, axis=2), np.stack(ys, axis=2)


def guide(s):
    n = s.speed.shape[0]
    px, py = predict(s)
    px = px.astype(np.float32)
    py = py.astype(np.float32)

    left = s.horizon - s.step
    need = (GOAL - s.distance) / np.maximum(left, 1)
    weight = np.interp(need, [19.5, 22.0, 25.0, 28.0], [0.03, 0.4, 1.0, 1.6])[:, None]

    t = (np.arange(SUB) + 1.0) / SUB
    decay = np.exp(-t / SPEED_TAU)
    lag = 0.6 * (1.0 - decay)
    lat = np.array(LAT_LEFT)
    rows = np.arange(n)[:, None]

    x = np.zeros((n, 1))
    v = np.asarray(s.speed, dtype=float)[:, None]
    y = np.asarray(4.0 * s.lane + s.lane_offset, dtype=float)[:, None]
    lane = np.asarray(s.lane).astype(int)[:, None]
    gear = np.round((s.target_speed - 20.0) / 5.0).astype(int)[:, None]
    cost = np.zeros((n, 1))
    first = np.zeros((n, 1), dtype=int)

    for depth in range(DEPTH):
        # Extend every plan by every action.
        act = np.tile(np.arange(5), x.shape[1])
        x = np.repeat(x, 5, axis=1)
        v = np.repeat(v, 5, axis=1)
        y = np.repeat(y, 5, axis=1)
        cost = np.repeat(cost, 5, axis=1)
        first = np.repeat(first, 5, axis=1)
        if depth == 0:
            first = first + act
        dl = np.array([0, -1, 1, 0, 0])[act]
        dg = np.array([0, 0, 0, 1, -1])[act]
        lane = np.repeat(lane, 5, axis=1) + dl
        gear = np.repeat(gear, 5, axis=1) + dg
        bad = (lane < 0) | (lane > 3) | (gear < 0) | (gear > 2)
        lane = np.clip(lane, 0, 3)
        gear = np.clip(gear, 0, 2)
        vt = 20.0 + 5.0 * gear
        yt = 4.0 * lane

        # Smallest clearance to any car during this second.
        clear = np.full(x.shape, 100.0)
        nx, ny = x, y
        for k in range(SUB):
            nx = x + vt * t[k] + (v - vt) * lag[k] - 0.25 * np.abs(dl) * t[k]
            ny = yt + (y - yt) * lat[k]
            j = depth * SUB + k
            cx = np.abs(px[:, :, j, None] - nx.astype(np.float32)[:, None, :]) - 5.0
            cy = 2.5 * (np.abs(py[:, :, j, None] - ny.astype(np.float32)[:, None, :]) - SIDE_CLEAR)
            clear = np.minimum(clear, np.maximum(cx, cy).min(axis=1))

        hit = (clear < HARD_CLEAR) * (0.5 + 0.25 * np.clip(HARD_CLEAR - clear, 0.0, 4.0))
        near = np.clip(1.0 - clear / NEAR_RANGE, 0.0, 1.0) ** 2
        stage = (CRASH_COST * CRASH_DECAY ** depth * hit
                 + NEAR_COST * NEAR_DECAY ** depth * near
                 - weight * 0.96 ** depth * (nx - x - 20.0))
        live = (depth < left)[:, None]
        cost = (cost + live * stage + BIG * bad
                + CHANGE_COST * np.abs(dl) + SHIFT_COST * np.abs(dg))
        x, y = nx, ny
        v = vt + (v - vt) * decay[-1]

        # Keep the best plan per (position, lane, target speed), then the best of those.
        key = (np.round(x / 4.0).astype(int) * 4 + lane) * 3 + gear
        order = np.argsort(key * (100.0 * BIG) + cost, axis=1, kind="stable")
        skey = key[rows, order]
        dup = np.zeros(skey.shape, dtype=bool)
        dup[:, 1:] = skey[:, 1:] == skey[:, :-1]
        rank = np.argsort(cost[rows, order] + 0.1 * BIG * dup, axis=1, kind="stable")[:, :BEAM]
        keep = order[rows, rank]
        x, y, v = x[rows, keep], y[rows, keep], v[rows, keep]
        lane, gear = lane[rows, keep], gear[rows, keep]
        cost, first = cost[rows, keep], first[rows, keep]

    return first[np.arange(n), np.argmin(cost, axis=1)].astype(int)
