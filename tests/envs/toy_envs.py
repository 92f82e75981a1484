"""Envs with known answers, and functions for tasks to name."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces

MEMORY = {"total": 0}


class Counter(gym.Env):
    """Observes [steps so far, seed] in one array that it changes in place, and pays 1 for each step."""

    def __init__(self, ends_at=None, cuts_at=None, log=None):
        self.observation_space = spaces.Box(-np.inf, np.inf, (2,), np.float32)
        self.action_space = spaces.Box(-2.0, 2.0, (1,), np.float32)
        self.ends_at, self.cuts_at, self.log = ends_at, cuts_at, [] if log is None else log
        self.state = np.zeros(2, np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t, self.state[:] = 0, (0, seed or 0)
        return self.state, {}

    def step(self, action):
        self.t += 1
        self.state[0] = self.t
        self.log.append(self.t)
        end = self.state[1] if self.ends_at == "seed" else self.ends_at
        cut = self.np_random.integers(1, 6) if self.cuts_at == "random" else self.cuts_at
        info = {"third": self.t == 3, "pair": [self.t, -0.5], **({"late": 7} if self.t == 2 else {})}
        return self.state, 1.0, self.t == end, self.t == cut, info

    @property
    def coins(self):
        """Coin `a` is taken at step 1, and `c` appears at step 2."""
        return [{"a": (1, 1), "b": (2, 2)}, {"b": (2, 2)}, {"c": (3, 3), "b": (2, 2)}][min(self.t, 2)]


class Fixed(Counter):
    """Always gives the observation that goes with the space `kind`."""

    def __init__(self, kind):
        super().__init__()
        box = spaces.Box(-9, 9, ())
        self.observation_space, self.obs = {
            "scalar": (box, 2),
            "grid": (spaces.Box(0, 9, (2, 2), np.uint8), np.array([[1, 2], [3, 4]], np.uint8)),
            "image": (spaces.Box(0, 9, (80, 80), np.uint8), np.zeros((80, 80), np.uint8)),
            "tuple": (spaces.Tuple((spaces.Discrete(3, start=-1), box)), (1.0, 0.5)),
            "dict": (
                spaces.Dict(step=box, success=box, arm=spaces.Dict({"tip-x": box}), note=spaces.Text(3)),
                {"step": 1.5, "success": 2.5, "arm": {"tip-x": 3.5}, "note": "hi"},
            ),
            "outside": (spaces.Discrete(3), -1),
            "misshapen": (spaces.Box(0, 1, (3,)), np.zeros(4)),
            "none": (box, None),
            "nan": (box, np.nan),
        }[kind]

    def reset(self, **options):
        return self.obs, super().reset(**options)[1]

    def step(self, action):
        return self.obs, *super().step(action)[1:]


class Faulty(Counter):
    def __init__(self, fault):
        super().__init__()
        self.fault = fault
        if fault == "no-space":
            del self.action_space
        if fault == "no-seed":
            self.reset = self.Old().reset

    class Old:
        def reset(self):
            return np.zeros(2)

    def reset(self, **options):
        returned = super().reset(**options)
        return returned[0] if self.fault == "old-reset" else returned

    def step(self, action):
        obs, reward, terminated, truncated, info = super().step(action)
        if self.fault == "raises":
            raise RuntimeError("the motor is on fire")
        if self.fault == "exits":
            raise SystemExit
        return {
            "old-step": (obs, reward, terminated, info),
            "no-return": None,
            "sloppy": (list(obs), np.array([reward]), np.array([terminated]), 0, None),
            "no-reward": (obs, None, terminated, truncated, info),
        }.get(self.fault, (obs, reward, terminated, truncated, info))

    def close(self):
        raise RuntimeError("never opened")


class Rebuilt(Counter):
    """A ball that falls from the height of its seed, in a MuJoCo model that is made anew at each reset."""

    def __init__(self):
        super().__init__()
        self.reset()

    def reset(self, *, seed=None, options=None):
        import mujoco

        ball = f'<body name="ball" pos="0 0 {seed or 0}"><freejoint/><geom size="1"/></body>'
        self.model = mujoco.MjModel.from_xml_string(f"<mujoco><worldbody>{ball}</worldbody></mujoco>")
        self.data, self.fall = mujoco.MjData(self.model), mujoco.mj_step
        return super().reset(seed=seed)

    def step(self, action):
        self.fall(self.model, self.data, 100)
        return super().step(action)


SHARED = Counter()


def shared():
    return SHARED


def nothing():
    Counter()


def limited():
    return gym.wrappers.TimeLimit(Counter(), 4)


def by_name(env, scale=10):
    return env.t * scale


def by_position(observation, details):
    return observation[0] + len(details)


def muddled(env, observation):
    return 0


def running_total(s, prev, mem):
    mem.total += 0.5 * s.obs[:, 0]
    return mem.total


def terms(s):
    return {"count": s.step}


class WalkRules:
    """A walk from a random start, as `jax_batch.Rules`."""

    def start(self, rng):
        return {"x": rng.integers(5, size=1)}

    def step(self, states, actions):
        return {"x": states["x"] + actions}, 1.0 * actions, np.zeros(len(actions), bool)

    def read(self, states):
        return states["x"][:, None].astype(np.float32), states


class Walk(gym.Env):
    """With a `bonus`, it pays more than its rules do."""

    observation_space, action_space = gym.spaces.Box(0, np.inf, (1,)), gym.spaces.Discrete(2)

    def __init__(self, bonus=0.0):
        self.jax_batch, self.bonus = WalkRules(), bonus

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = self.jax_batch.start(self.np_random)
        return self.jax_batch.read(self.state)[0][0], {}

    def step(self, action):
        self.state, reward, terminated = self.jax_batch.step(self.state, np.array([action]))
        return self.jax_batch.read(self.state)[0][0], reward[0] + self.bonus, terminated[0], False, {}


class WalkToAGoal(Walk):
    """It differs from its rules only after more steps than a trial plays."""

    def step(self, action):
        obs, reward, _, truncated, info = super().step(action)
        return obs, reward, obs[0] > 100, truncated, info
