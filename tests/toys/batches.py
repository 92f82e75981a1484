"""A vector env for each way of resetting, in NumPy or torch. It writes to the arrays that it has returned."""

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

LIMIT = 12


class Lines(VectorEnv):
    """The observation is x and the steps of the episode. An episode ends at x = 1, and `speed` is in a step's info."""

    max_episode_steps = LIMIT

    def __init__(self, num_envs, mode="NextStep", masks=True, library="numpy", final=("obs", "info"), device="cpu"):
        self.num_envs, self.metadata = num_envs, {"autoreset_mode": AutoresetMode(mode)} if mode else {}
        self.single_observation_space = gym.spaces.Box(-np.inf, np.inf, (2,))
        self.single_action_space = gym.spaces.Box(-1.0, 1.0, (1,))
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self.mode, self.masks, self.final, self.xp = mode, masks, final, __import__(library)
        self.place = {"device": device} if library == "torch" else {}
        self.state = self.array(np.zeros((num_envs, 2), np.float32))
        self.ended = self.array(np.zeros(num_envs, bool))

    def array(self, values):
        return self.xp.asarray(values, **self.place)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        every = np.ones(self.num_envs, bool)
        self.restart(self.array((options or {}).get("reset_mask", every) if self.masks else every))
        return self.state, {}

    def restart(self, mask):
        start = np.float32(self.np_random.uniform(0, [0.1, 0], (self.num_envs, 2)))
        self.state[:] = self.xp.where(mask[:, None], self.array(start), self.state)
        self.ended = self.ended & ~mask

    def step(self, actions):
        assert type(actions) is type(self.state) and actions.dtype == self.state.dtype
        waiting, speed = self.ended, 0.3 * actions[:, 0]
        self.state[:, 0] += speed
        self.state[:, 1] += 1
        if self.mode == "NextStep":
            self.restart(waiting)
        terminated, truncated, info = self.state[:, 0] >= 1, self.state[:, 1] >= LIMIT, {"speed": speed}
        self.ended = terminated | truncated
        if self.mode == "SameStep":
            last = {"obs": self.state + 0, "info": info}
            info = {"speed": speed * ~self.ended, **{f"final_{key}": last[key] for key in self.final}}
            self.restart(self.ended)
        return self.state, speed, terminated, truncated, info


class Parts(gym.Env):
    """One such line, with spaces that are dicts."""

    observation_space = gym.spaces.Dict(x=gym.spaces.Box(-9.0, 9.0, (1,)), steps=gym.spaces.Discrete(LIMIT + 1))
    action_space = gym.spaces.Dict(push=gym.spaces.Discrete(3, start=-1))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.steps = self.np_random.uniform(0, 0.1), 0
        return {"x": np.float32([self.x]), "steps": 0}, {}

    def step(self, action):
        self.x, self.steps = self.x + (speed := 0.3 * action["push"]), self.steps + 1
        return (
            {"x": np.float32([self.x]), "steps": self.steps},
            speed,
            self.x >= 1,
            self.steps >= LIMIT,
            {"speed": speed},
        )


def synchronous(num_envs, mode):
    return gym.vector.SyncVectorEnv([Parts] * num_envs, autoreset_mode=mode)


def normalised(num_envs):
    return gym.wrappers.vector.RecordEpisodeStatistics(gym.wrappers.vector.NormalizeObservation(Lines(num_envs)))


def fixed_size(num_envs):
    return Lines(4)


def listed(num_envs):
    return [Parts()] * num_envs


def single(num_envs=1):
    return gym.wrappers.TimeLimit(Parts(), LIMIT)
