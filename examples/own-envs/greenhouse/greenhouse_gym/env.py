import gymnasium as gym
import numpy as np

import config

from . import weather


class GreenhouseEnv(gym.Env):
    """One day of climate control. Actions: idle, heat low, heat high, vent.

    Observation: inside K, outside K, sun W/m2, air pressure Pa, CO2 ppm, seconds since midnight.
    """

    metadata = {"render_modes": []}
    HEAT = (0.0, 1.5, 3.5, 0.0)  # K per step

    def __init__(self):
        self.days = weather.list_days()
        self.action_space = gym.spaces.Discrete(4)
        self.observation_space = gym.spaces.Box(0, 2e5, (6,), np.float32)

    def _obs(self):
        hour = self.t * config.STEP_MINUTES / 60
        self.outside = 273.15 + np.interp(hour, self.day[:, 0], self.day[:, 1])
        self.sun = np.interp(hour, self.day[:, 0], self.day[:, 2])
        return np.array([self.temp, self.outside, self.sun, self.pressure, self.co2, hour * 3600], np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.day = weather.load_day(self.days[self.np_random.integers(len(self.days))])
        self.t, self.co2 = 0, 600.0
        self.temp = self.np_random.uniform(289, 295)
        self.pressure = self.np_random.normal(101325, 600)
        return self._obs(), {"temp_c": self.temp - 273.15, "energy_kwh": 0.0}

    def step(self, action):
        leak = 0.4 if action == 3 else 0.14
        self.temp += leak * (self.outside - self.temp) + 0.003 * self.sun + self.HEAT[action]
        self.temp += self.np_random.normal(0, 0.2)
        self.co2 += leak * (420 - self.co2) + 12 - 0.04 * self.sun
        self.t += 1
        info = {"temp_c": self.temp - 273.15, "energy_kwh": 2 * self.HEAT[action]}
        reward = -abs(self.temp - config.SETPOINT_K) - 10 * (self.temp < config.FROST_K)
        return self._obs(), reward, False, False, info


def make_env():
    return gym.wrappers.NormalizeObservation(GreenhouseEnv())
