"""The baselines: Stable-Baselines3's own PPO on Gymnasium's own envs, normalised.

Usage: stock_ppo.py ENV STEPS SEED EVERY [SETTINGS], where SETTINGS is our plan as JSON. Prints the return, and the CPU
time so far, after each EVERY steps. Evaluation is not charged to the baseline.
"""

import json
import sys
import time

import gymnasium as gym
import numpy as np
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

EPISODES = 10


class Checkpoints(BaseCallback):
    def __init__(self, name: str, every: int) -> None:
        super().__init__()
        self.envs, self.every = DummyVecEnv([lambda: gym.make(name)] * EPISODES), every
        self.points: list[dict[str, float]] = []
        self.uncharged = 0.0

    def _on_step(self) -> bool:
        return True

    def _on_rollout_start(self) -> None:
        if self.num_timesteps >= self.every * (len(self.points) + 1):
            self._on_training_end()

    def _on_training_end(self) -> None:
        began = time.process_time()
        self.envs.seed(10_000)
        obs, returns, live = self.envs.reset(), np.zeros(EPISODES), np.ones(EPISODES, bool)
        while live.any():
            actions = self.model.predict(self.training_env.normalize_obs(obs), deterministic=True)[0]
            obs, rewards, dones, _ = self.envs.step(actions)
            returns, live = returns + live * rewards, live & ~dones
        self.points.append({"steps": self.num_timesteps, "cpu": began - self.uncharged, "return": returns.mean()})
        self.uncharged += time.process_time() - began


def main() -> None:
    name, (steps, seed, every) = sys.argv[1], map(int, sys.argv[2:5])
    torch.set_num_threads(1)
    count, settings = 1, {}
    if len(sys.argv) > 5:
        plan = json.loads(sys.argv[5])
        count = plan["envs"]
        settings = {
            "n_steps": plan["rollout"],
            "batch_size": plan["minibatch"],
            "n_epochs": plan["epochs"],
            "learning_rate": lambda left: plan["final_rate"] + left * (plan["learning_rate"] - plan["final_rate"]),
            "gae_lambda": plan["gae_lambda"],
            "ent_coef": plan["entropy"],
            "policy_kwargs": {"net_arch": plan["net"], "log_std_init": plan["log_std"]},
        }
    envs, checkpoints = VecNormalize(DummyVecEnv([lambda: gym.make(name)] * count)), Checkpoints(name, every)
    PPO("MlpPolicy", envs, seed=seed, device="cpu", **settings).learn(steps, checkpoints)
    print(json.dumps({"points": checkpoints.points}))


if __name__ == "__main__":
    main()
