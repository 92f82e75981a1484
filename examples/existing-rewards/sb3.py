"""Train on an export with plain Stable-Baselines3, before and after: `python sb3.py EXPORT STEPS`.

"Before" pays the env's own reward, and "after" the export's. The last policy of each seed plays 100 new episodes.
"""

import json
import runpy
import sys

import gymnasium as gym
import numpy as np
import torch
from sb3_contrib import MaskablePPO
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

make_env = runpy.run_path(f"{sys.argv[1]}/wrapper.py")["make_env"]


class OwnReward(gym.Wrapper):
    def step(self, action):
        obs, _, terminated, truncated, info = self.env.step(action)
        return obs, info["native_reward"], terminated, truncated, info


def make(own_reward=False):
    env = gym.wrappers.FlattenObservation(make_env())
    return OwnReward(env) if own_reward else env


def train_and_play(own_reward, steps, seed):
    env = make()
    masked = env.has_wrapper_attr("action_masks")
    envs = VecNormalize(make_vec_env(lambda: make(own_reward), 8, seed=seed))
    model = (MaskablePPO if masked else PPO)("MlpPolicy", envs, 1e-3, n_steps=256, batch_size=256, seed=seed)
    model.learn(steps)
    outcomes = []
    for episode in range(100):
        obs, info = env.reset(seed=10_000 + episode)
        while "outcome" not in info:
            masks = {"action_masks": env.get_wrapper_attr("action_masks")()} if masked else {}
            action = model.predict(envs.normalize_obs(obs), deterministic=True, **masks)[0]
            obs, _, _, _, info = env.step(action if action.ndim else int(action))
        outcomes.append({"success": info["outcome"]["success"], **info["outcome"]["rules"]})
    return {name: round(float(np.mean([each[name] for each in outcomes])), 3) for name in outcomes[0]}


if __name__ == "__main__":
    torch.set_num_threads(1)
    for seed in range(3):
        for name, own_reward in (("before", True), ("after", False)):
            print(json.dumps({"reward": name, "seed": seed, **train_and_play(own_reward, int(sys.argv[2]), seed)}), flush=True)
