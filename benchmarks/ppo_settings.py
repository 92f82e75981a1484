"""Our PPO's defaults on envs that had no part in choosing them: `ppo_settings.py [ENV ...]`.

The control is our own learner with the settings of Stable-Baselines3, but in 4 envs, which costs a sixth of SB3's time.
"""

import os
import sys
from dataclasses import replace
from statistics import fmean

from measuring import ONE_THREAD, QUICK, spread, table

os.environ.update(ONE_THREAD)

from ppo_curve import mean_return, ours

from rewardsmith.rl.hyperparameters import TrainConfig

ENVS = ["Swimmer-v5", "Humanoid-v5", "BipedalWalker-v3", "Pusher-v5", "Reacher-v5", "Acrobot-v1"]
STEPS, SEEDS = 4096 if QUICK else 100_000, range(3)


def like_sb3(config: TrainConfig) -> TrainConfig:
    sizes = {"envs": 4, "rollout": 512, "iterations": STEPS // 2048, "minibatch": 64, "epochs": 10}
    return replace(config, **sizes, learning_rate=3e-4, final_rate=3e-4, gae_lambda=0.95, entropy=0.0, log_std=0.0)


if __name__ == "__main__":
    rows = []
    for name in [word for word in sys.argv[1:] if word[0] != "-"] or ENVS:
        sides = [
            [mean_return(name, act) for seed in SEEDS for _, act in ours(name, range(STEPS, STEPS + 1), seed, change)]
            for change in (like_sb3, replace)
        ]
        rows.append([name, *(spread(side, int(abs(fmean(sides[0])) < 50)) for side in sides)])
    table(["Env", "SB3's settings", "Our defaults"], rows)
