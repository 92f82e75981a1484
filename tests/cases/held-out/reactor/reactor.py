"""A stirred tank turns feed into product. Heat speeds the reaction, but spoils the product and can run away."""

import math

import gymnasium as gym
import numpy as np

MOST_FLOW = 0.4  # tank volumes a minute
COOLANT, ROOM, TRIP = 15.0, 30.0, 100.0  # degrees Celsius
PRODUCT_PRICE, FEED_PRICE, UTILITY_PRICE = 10.0, 3.0, 0.08
SUBSTEPS = 2


class Reactor(gym.Env):
    """One step is a minute. Actions are the feed pump, 0 to 1, and the jacket, -1 (cooling) to 1 (steam).

    Feed becomes product and gives off heat; product decays to tar. What is pumped in pushes as much out, and only
    the product in that stream is sold. At 100 degrees the relief valve lifts, and the shift is over.
    """

    def __init__(self):
        self.action_space = gym.spaces.Box(np.array([0, -1], np.float32), np.array([1, 1], np.float32))
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (5,), np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        uniform = self.np_random.uniform
        self.reactant, self.product, self.temperature = uniform(0.3, 0.6), uniform(0.0, 0.1), uniform(45, 55)
        self.jacket, self.feed_temperature = 0.0, uniform(25, 35)
        return self._observe(), {"sold": 0.0, "flow": 0.0, "profit": 0.0}

    def step(self, action):
        pump, jacket = np.clip(action, self.action_space.low, self.action_space.high).tolist()
        flow, sold, dt = MOST_FLOW * pump, 0.0, 1 / SUBSTEPS
        self.jacket += 0.5 * (jacket - self.jacket)
        self.feed_temperature += 0.1 * (ROOM - self.feed_temperature) + self.np_random.normal()
        for _ in range(SUBSTEPS):
            made = self.reactant * -math.expm1(-dt * 0.25 * math.exp((self.temperature - 70) / 14))
            spoilt = self.product * -math.expm1(-dt * 0.012 * math.exp((self.temperature - 70) / 8))
            sold += dt * flow * self.product
            self.reactant += dt * flow * (1 - self.reactant) - made
            self.product += made - spoilt - dt * flow * self.product
            exchange = flow * (self.feed_temperature - self.temperature) + 0.04 * (ROOM - self.temperature)
            duty = max(7 * self.jacket, 0.2 * (COOLANT - self.temperature))
            self.temperature += 55 * made + dt * (exchange + duty)
        profit = PRODUCT_PRICE * sold - FEED_PRICE * flow - UTILITY_PRICE * abs(jacket)
        info = {"sold": sold, "flow": flow, "profit": profit}
        return self._observe(), profit, self.temperature >= TRIP, False, info

    def _observe(self):
        return np.array([self.reactant, self.product, self.temperature, self.jacket, self.feed_temperature], np.float32)


def make_env():
    return Reactor()
