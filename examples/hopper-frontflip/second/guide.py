import numpy as np

G = 9.81
FULL_TURN = 2 * np.pi
MASS = (3.665, 4.058, 2.781, 5.316)      # torso, thigh, shin, foot
INERTIA = (0.069, 0.093, 0.072, 0.104)
TOTAL = 15.82
HEEL, TOE, RADIUS = -0.13, 0.26, 0.06
KP, KD = 4.0, 0.2

WAIT = 46             # steps spent standing and tuning
DT = 0.016            # model time step
LOOK = 116            # most model steps in a rollout
WIDE = 448            # options per step while standing
ELITE = 44
NARROW = 20           # options per correction while moving
SIZE = 30

# First guess, spread, lowest, highest.
TABLE = (
    (-0.15, 0.35, -1.5, 0.2),    # 0-2: half-way crouch (hip, knee, ankle)
    (-0.50, 0.35, -1.8, 0.1),
    (0.50, 0.22, -0.3, 1.0),
    (-0.70, 0.55, -2.2, 0.1),    # 3-5: full crouch
    (-1.60, 0.45, -2.6, -0.5),
    (0.70, 0.30, -0.5, 1.1),
    (0.46, 0.09, 0.24, 0.68),    # 6: time of the knee's push
    (0.02, 0.06, -0.15, 0.2),    # 7: delay of the hip's push
    (0.05, 0.06, -0.15, 0.25),   # 8: delay of the ankle's push
    (0.50, 0.45, -1.0, 1.3),     # 9-11: push targets
    (0.70, 0.35, -0.5, 1.4),
    (-1.10, 0.45, -1.9, 0.5),
    (0.20, 0.04, 0.1, 0.36),     # 12: length of the push
    (0.00, 0.05, -0.14, 0.2),    # 13: delay of the hip's tuck
    (-0.80, 0.40, -2.0, 0.0),    # 14-16: tuck
    (-2.35, 0.20, -2.6, -1.4),
    (0.10, 0.40, -0.78, 0.78),
    (5.30, 0.45, 3.8, 6.8),      # 17: predicted landing pitch at which to open
    (-0.20, 0.30, -1.5, 0.3),    # 18-20: landing pose
    (-0.70, 0.35, -2.0, 0.0),
    (-0.55, 0.30, -0.9, 0.78),
    (0.00, 0.20, -0.5, 0.6),     # 21: torso lean when standing
    (-0.55, 0.35, -1.8, 0.1),    # 22: knee when standing
    (0.20, 0.30, -0.8, 0.9),     # 23: ankle when standing
    (1.00, 0.50, 0.15, 4.0),     # 24: knee stiffness
    (1.20, 0.60, 0.15, 4.0),     # 25: ankle stiffness
    (0.60, 0.70, -1.5, 3.0),     # 26: knee balance gain
    (0.80, 0.60, -1.0, 3.0),     # 27: ankle balance gain
    (0.12, 0.05, 0.01, 0.3),     # 28: knee damping
    (0.16, 0.06, 0.01, 0.3),     # 29: ankle damping
)

MEMORY = {"plan": np.zeros(30), "mean": np.zeros(30), "cov": np.zeros(900), "landed": 0.0}


def f32(x):
    return np.asarray(x, dtype=np.float32)


def lim(x, low, high):
    return np.minimum(np.maximum(x, low), high)


def ramp(x):
    return lim(x, 0.0, 1.0)


def model():
    """Link centres from the ankle, as multiples of each link's direction."""
    p = np.array([[0.2, 0.45, 0.5, 0], [0, 0.225, 0.5, 0], [0, 0, 0.25, 0], [0, 0, 0, 0.065]])
    m = np.array(MASS)
    c = np.dot(m, p) / TOTAL
    d = p - c
    joint = np.eye(4)[:3] - np.eye(4)[1:]
    fixed = np.diag(INERTIA) + np.dot(joint.T, joint)   # armature is 1
    return f32(c), f32(d[0]), f32(np.dot(d.T * m, d)), f32(fixed), f32(joint)


def weigh(c, x):
    return c[0] * x[0] + c[1] * x[1] + c[2] * x[2] + c[3] * x[3]


def body_pitch(b):
    return 0.22 * b[0] + 0.33 * b[1] + 0.45 * b[2]


def observe(s, q, dq):
    """Rows: 4 link pitches, 4 rates, the centre of mass's z, vx, vz, and angular momentum."""
    c, torso, a, fixed, joint = model()
    zero = np.zeros((1, q.shape[1]))
    b = s.turn - np.concatenate([zero, np.cumsum(q, axis=0)])
    w = s.spin - np.concatenate([zero, np.cumsum(dq, axis=0)])
    b[3] += np.pi / 2
    sn, cs = np.sin(b), np.cos(b)
    mass = a[:, :, None] * (cs[:, None] * cs + sn[:, None] * sn) + fixed[:, :, None]
    whole = np.stack([
        s.height - weigh(torso, cs),
        s.rootx_qvel - weigh(torso, cs * w),
        s.rootz_qvel + weigh(torso, sn * w),
        (mass.sum(axis=0) * w).sum(axis=0),
    ])
    return f32(np.concatenate([b, w, whole]))


def bound(x):
    table = np.array(TABLE)
    return lim(x, (table[:, 2] - table[:, 0]) / table[:, 1], (table[:, 3] - table[:, 0]) / table[:, 1])


def decode(x):
    """Scaled options (B, SIZE) give parameters (SIZE, B)."""
    table = np.array(TABLE)
    return f32(np.ascontiguousarray((table[:, 0] + table[:, 1] * x).T))


def schedule(p, t):
    """Joint targets for the crouch, the push and the tuck."""
    zero = 0.0 * p[6]
    u = 2.0 * t / p[6]
    target = p[0:3] * ramp(u) + (p[3:6] - p[0:3]) * ramp(u - 1.0)
    push_at = p[6] + np.stack([p[7], zero, p[8]])
    tuck_at = p[6] + p[12] + np.stack([p[13], zero, zero + 0.04])
    target = target + (p[9:12] - target) * ramp((t - push_at) / 0.04 + 0.5)
    tuck = np.stack([np.maximum(p[14], -5.25 - 1.8 * p[15]), p[15], p[16]])
    return target + (tuck - target) * ramp((t - tuck_at) / 0.04 + 0.5)


def control(p, target, b, w, q, dq, x, z, vx, vz, momentum, pitch, landed):
    """The staged controller, used both in the model and on the hopper. Gives (3, B)."""
    fall = np.maximum(vz + np.sqrt(np.maximum(vz * vz + 2.0 * G * (z - 0.65), 0.0)), 0.0) / G
    predicted = pitch + momentum * fall / 2.6
    opening = ramp((predicted - p[17]) / 0.5 + 0.5) * (pitch > 2.0)
    act = KP * (target + (p[18:21] - target) * opening - q) - KD * dq
    if landed.any():
        capture = lim(x - 0.06 + 0.22 * vx + 0.022 * momentum, -0.5, 0.5)
        stand = np.empty_like(act)
        stand[0] = 3.0 * (FULL_TURN + p[21] - b[0]) - 0.15 * w[0] - 0.05 * dq[0]
        stand[1:] = p[24:26] * (p[22:24] - p[26:28] * capture - q[1:]) - p[28:30] * dq[1:]
        act = np.where(landed, stand, act)
    return lim(act, -1.0, 1.0)


def simulate(state, landed, p, start, count):
    """Play the controller in the model. Gives a path (12, count, B), with rows as in observe."""
    c, torso, a, fixed, joint = model()
    n = state.shape[1]
    b, w = state[:4], state[4:8]
    z, vx, vz, momentum = state[8], state[9], state[10], state[11]
    targets = schedule(p, f32(start + DT * np.arange(count))[:, None, None])
    offset = f32([[0], [0], [np.pi / 2]])
    ends = f32([[HEEL], [TOE]])
    soft = (0.055, 0.055, 0.03, 0.02)
    path = np.zeros((12, count, n), dtype=np.float32)
    push = np.zeros((4, n), dtype=np.float32)
    jac = np.zeros((4, 4, n), dtype=np.float32)
    aug = np.zeros((4, 9, n), dtype=np.float32)
    arm = c[:, None]
    for t in range(count):
        h = 0.5 * DT if t == 0 else DT     # leapfrog start
        sn, cs = np.sin(b), np.cos(b)
        mass = a[:, :, None] * (cs[:, None] * cs + sn[:, None] * sn) + fixed[:, :, None]
        column = mass.sum(axis=0)
        w = w + (momentum - (column * w).sum(axis=0)) / column.sum(axis=0)

        q, dq = b[:3] - b[1:] + offset, w[:3] - w[1:]
        pitch = body_pitch(b)
        landed = landed | ((pitch > 4.5) & (push[0] + push[1] > 0.0))
        act = control(p, targets[t], b, w, q, dq, np.dot(c, sn), z, vx, vz, momentum, pitch, landed)
        torque = 200.0 * act - dq

        # Hip and knee limits.
        rate = dq[:2] + (h / 1.2) * torque[:2]
        above, below = -q[:2], -2.62 - q[:2]
        allowed = lim(rate, np.minimum(below / DT, 18.0 * below), np.maximum(above / DT, 18.0 * above))
        torque[:2] += (1.2 / h) * (allowed - rate)

        w2 = w * w
        force = np.dot(joint.T, torque) - sn * np.dot(a, cs * w2) + cs * np.dot(a, sn * w2)

        # Constraint rows: heel up, toe up, friction at the lower end, and the ankle's limit.
        rise = ends * cs[3]
        side = np.sign(q[2])
        jac[:2] = arm * sn
        jac[:2, 3] -= ends * sn[3]
        jac[2] = -arm * cs
        jac[2, 3] += np.minimum(rise[0], rise[1]) - RADIUS
        jac[3, 2] = -side
        jac[3, 3] = side

        aug[:, :4] = mass
        aug[:, 4] = force
        aug[:, 5:] = jac.transpose(1, 0, 2)
        for i in range(4):
            row = aug[i, i + 1:] / aug[i, i]
            aug[:, i + 1:] -= aug[:, i, None] * row
            aug[i, i + 1:] = row
        w = w + h * aug[:, 4]
        vz = vz - G * h
        response = aug[:, 5:]

        gap = z - np.dot(c, cs) - RADIUS + rise
        room = 0.785 - np.abs(q[2])
        free = (jac * w).sum(axis=1)
        free[:2] += vz + np.maximum(gap / DT, 18.0 * gap)
        free[2] += vx
        free[3] += np.maximum(room / DT, 18.0 * room)
        k = np.einsum("kib,ilb->klb", jac, response)
        k[:2, :2] += 1.0 / TOTAL
        k[2, 2] += 1.0 / TOTAL
        for i in range(4):
            k[i, i] += soft[i] * DT / h
        for sweep in range(4 if t == 0 else 2):
            for i in range(4):
                value = push[i] - (free[i] + (k[i] * push).sum(axis=0)) / k[i, i]
                if i == 2:
                    grip = 1.8 * (push[0] + push[1])
                    push[i] = lim(value, -grip, grip)
                else:
                    push[i] = np.maximum(value, 0.0)

        w = lim(w + (response * push).sum(axis=1), -45.0, 45.0)
        momentum = momentum + (jac.sum(axis=1) * push).sum(axis=0)
        vx = vx + push[2] / TOTAL
        vz = vz + (push[0] + push[1]) / TOTAL
        b, z = b + DT * w, z + DT * vz
        path[:4, t], path[4:8, t] = b, w
        path[8, t], path[9, t], path[10, t], path[11, t] = z, vx, vz, momentum
    return path


def merit(path):
    c = model()[0]
    b, w = path[:4], path[4:8]
    z, vx, vz, momentum = path[8], path[9], path[10], path[11]
    sn, cs = np.sin(b), np.cos(b)
    ankle = z - weigh(c, cs)
    knee = ankle + 0.5 * cs[2]
    hip = knee + 0.45 * cs[1]
    head = hip + 0.4 * cs[0]
    pitch = body_pitch(b)
    clearance = ankle + np.minimum(HEEL * cs[3], TOE * cs[3]) - RADIUS
    down = (np.minimum(np.minimum(knee, hip), head) < 0.08) | (ankle < 0.028)
    down = down | ((clearance < 0.0) & (pitch > 2.2) & (pitch < 4.5))
    alive = np.cumsum(down, axis=0) == 0
    recent = np.concatenate([np.ones_like(alive[:1]), alive[:-1]])   # includes the step of the fall

    # Getting round: flight time multiplied by angular momentum, and the turn made.
    flying = alive & (clearance > 0.03) & (pitch < 3.0)
    apex = z + np.maximum(vz, 0.0) ** 2 / (2.0 * G)
    quality = np.sqrt(lim(apex - 0.5, 0.0, 1.0)) * (0.25 + lim(momentum / 15.0, -0.25, 1.1))
    launch = (flying * quality).max(axis=0)
    turned = (alive * np.minimum(pitch, 5.9)).max(axis=0)

    # Landing: time spent upright on the foot after the turn.
    after = alive & (pitch > 4.5)
    tilt = np.abs(b[0] - FULL_TURN)
    height = hip + 0.2 * cs[0]
    tall = ramp((height - 0.3) / 0.55)
    grounded = lim(1.0 - clearance / 0.02, 0.15, 1.0)
    capture = weigh(c, sn) - 0.06 + 0.22 * vx + 0.022 * momentum
    steady = 1.0 / (1.0 + (capture / 0.25) ** 2)
    held = ramp((0.52 - tilt) / 0.17) * (height > 0.73)
    stand = after * grounded * (0.3 + tall * (1.0 / (1.0 + tilt**2) + steady) + 2.0 * held)

    # Keep the shin off the soft floor, and the heel off the torso.
    sinking = -(vz + weigh(c, sn * w))
    impact = (recent * (ankle < 0.075) * lim(sinking - 1.1, 0.0, 3.0)).max(axis=0)
    sunk = (recent * lim(0.05 - ankle, 0.0, 0.022)).max(axis=0)
    curl = (b[0] - b[1]) + 1.8 * (b[1] - b[2])
    clash = (alive * np.maximum(-5.45 - curl, 0.0)).max(axis=0)

    total = 24.0 * launch + 3.0 * turned + 16.0 * DT * stand.sum(axis=0)
    total = total - 1.0 * impact - 220.0 * sunk - 4.0 * clash
    return np.where(np.isfinite(total), total, -1e9)


def evaluate(states, landed, options, step):
    count = int(min(LOOK, max((300 - step) // 2, 4)))
    return merit(simulate(states, landed, decode(options), 0.008 * (step - WAIT), count))


def pattern(step, count):
    """A fixed table of evenly spread values in [0, 1), of shape (count, SIZE)."""
    i = step * count + np.arange(count) + 17.0
    j = np.arange(1, SIZE + 1)
    v = np.mod(i[:, None] * np.sqrt(2.0 * j + 0.37) + j * j * 0.6180339887, 1.0)
    return np.mod(v * (v + 1.0) * 997.0, 1.0)


def search(plan, mean, cov, step):
    """One round of search from the nominal standing pose. It uses no env's state."""
    if step == 0:
        plan, mean, cov = np.zeros(SIZE), np.zeros(SIZE), np.eye(SIZE)
    least = 0.03 + 0.17 * (1.0 - step / WAIT)
    root = np.linalg.cholesky(cov + least**2 * np.eye(SIZE))
    change = np.dot(3.464 * (pattern(step, WIDE) - 0.5), root.T)
    options = mean + change
    options[:40] = plan + 0.4 * change[:40]
    options[0] = plan
    options[1] = mean
    options = bound(options)

    c = model()[0]
    state = np.zeros((12, WIDE), dtype=np.float32)
    state[3] = np.pi / 2
    state[8] = RADIUS - 0.004 + c[0] + c[1] + c[2]
    order = np.argsort(-evaluate(state, np.zeros(WIDE, dtype=bool), options, WAIT))
    elite = options[order[:ELITE]]
    weight = np.log(ELITE + 1.0) - np.log(np.arange(ELITE) + 1.0)
    weight = weight / weight.sum()
    moved = elite - mean
    cov = 0.7 * cov + 0.3 * np.dot(moved.T * weight, moved)
    return elite[0], np.dot(weight, elite), cov


def correct(state, landed, plan, step):
    """Improve each env's parameters from its own measured state."""
    n = plan.shape[0]
    number = np.arange(NARROW)
    index = np.arange(SIZE)
    size = np.array([0.12, 0.25, 0.5, 1.0])[number % 4]
    change = 3.464 * (pattern(step, NARROW) - 0.5) * size[:, None]
    change = change * (pattern(step + 400, NARROW) < 0.4)
    change[:, :14] *= 0.5
    change[number % 3 == 0, :14] = 0.0     # some options change only the flight and the landing
    change[0] = 0.0

    # Vary only the parameters whose stage is not over.
    p = decode(plan)
    launched = 0.008 * (step - WAIT) > p[6] + p[12] + 0.12
    first = np.where(landed, 21, np.where(launched, 14, 0))
    live = index[None, :] >= first[:, None]
    options = bound(plan[:, None] + change[None] * live[:, None])

    scores = evaluate(
        np.repeat(state, NARROW, axis=1), np.repeat(landed, NARROW), options.reshape(-1, SIZE), step
    ).reshape(n, NARROW)
    scores[:, 0] += 0.02
    return options[np.arange(n), np.argmax(scores, axis=1)]


def guide(s, mem):
    q = np.stack([s.thigh_joint_qpos, s.leg_joint_qpos, s.foot_joint_qpos])
    dq = np.stack([s.thigh_joint_qvel, s.leg_joint_qvel, s.foot_joint_qvel])
    n = q.shape[1]
    plan = np.array(mem.plan, dtype=float).reshape(n, SIZE)
    mean = np.array(mem.mean, dtype=float).reshape(n, SIZE)
    cov = np.array(mem.cov, dtype=float).reshape(n, SIZE, SIZE)

    state = observe(s, q, dq)
    b, w = state[:4], state[4:8]
    pitch = body_pitch(b)
    landed = (mem.landed > 0) | ((pitch > 4.5) & s.foot_geom_on_floor)

    for value in np.unique(s.step):
        step = int(value)
        group = np.nonzero(s.step == step)[0]
        if step < WAIT:
            # The search depends only on the step, so its result is the same for all these envs.
            i = group[0]
            plan[group], mean[group], cov[group] = search(plan[i], mean[i], cov[i], step)
        elif step < 292 and (step % 2 == 0 or step > 150):
            plan[group] = correct(state[:, group], landed[group], plan[group], step)

    mem.plan = plan
    mem.mean = mean
    mem.cov = cov.reshape(n, -1)
    mem.landed = landed.astype(float)

    p = decode(plan)
    target = schedule(p, 0.008 * (s.step - WAIT + 0.5))
    x = weigh(model()[0], np.sin(b))
    act = control(p, target, b, w, q, dq, x, state[8], state[9], state[10], state[11], pitch, landed)
    stand = -KP * q - 0.25 * dq
    return np.clip(np.where(s.step < WAIT, stand, act), -1.0, 1.0).T
