"""The CPU time of one SAC update, ours beside SB3's and SBX's: `sac_update.py [--quick]`. SBX needs `sbx-rl`.

Each side runs in a process of its own on one core, on a replay of random steps with Meta-World's sizes. An update
includes drawing its minibatch. Ours and SBX's move the actor at every second update, and SB3's at each, as it has no
such setting. Compilation is not timed, and SBX makes 32 updates in each compiled call.
"""

import importlib
import importlib.util
import os
import sys
import time
from collections.abc import Callable
from statistics import median

import gymnasium as gym
import numpy as np
from measuring import QUICK, describe, measure, table

UPDATES, REPEATS, STEPS = 32, 2 if QUICK else 15, 2048
# Ours by default, and then the others'.
SIZES = ((128, 128), (256, 256))
SIDES = {"rewardsmith": "rewardsmith", "Stable-Baselines3": "stable_baselines3", "SBX": "sbx"}


class Noise(gym.Env):
    observation_space, action_space = gym.spaces.Box(-1.0, 1.0, (39,)), gym.spaces.Box(-1.0, 1.0, (4,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.step(None)[0], {}

    def step(self, action):
        obs = self.np_random.uniform(-1, 1, 39).astype(np.float32)
        return obs, float(obs[0]), False, False, {}


def ours(width: int, minibatch: int) -> Callable[[], None]:
    from rewardsmith.reward.spec import RewardSpec
    from rewardsmith.rl.config import resolve_config
    from rewardsmith.rl.reward_manager import RewardManager
    from rewardsmith.rl.runner import open_vec_env
    from rewardsmith.rl.sac import SAC

    task = {"goal": "Nothing.", "env": f"{__file__}:Noise", "horizon": 50}
    env = describe(task, {"algo": "sac", "steps": STEPS, "net": [width, width], "minibatch": minibatch})
    config, rngs = resolve_config(env), [np.random.default_rng(0)]
    with open_vec_env(env.task, [RewardManager(RewardSpec("native"), env.names, config)], [0]) as vec_env:
        learner = SAC(vec_env, config, env.task.train, [0])
        learner.collect(list(range(STEPS // config.envs)), rngs)

    def update() -> None:
        whitening = learner.whitening(rngs)
        for _ in range(UPDATES):
            learner.update(rngs, whitening)

    return update


def theirs(package: str, width: int, minibatch: int) -> Callable[[], None]:
    policy = {"net_arch": [width, width]} | ({} if package == "sbx" else {"optimizer_kwargs": {"fused": True}})
    delay = {"policy_delay": 2} if package == "sbx" else {}
    algorithm = importlib.import_module(package).SAC
    model = algorithm("MlpPolicy", Noise(), learning_starts=STEPS, policy_kwargs=policy, device="cpu", **delay)
    model.learn(STEPS)
    return lambda: model.train(UPDATES, minibatch)


def milliseconds(update: Callable[[], None]) -> float:
    """The median of the repeats, after some that warm up."""
    times = []
    for _ in range(2 + REPEATS):
        began = time.process_time()
        update()
        times.append(time.process_time() - began)
    return 1000 * median(times[2:]) / UPDATES


if __name__ == "__main__":
    if package := next((each for each in sys.argv[1:] if each in SIDES.values()), None):
        if hasattr(os, "sched_setaffinity"):
            os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
        print(*(f"{milliseconds(ours(*s) if package == 'rewardsmith' else theirs(package, *s)):.2f}" for s in SIZES))
    else:
        found = {name: package for name, package in SIDES.items() if importlib.util.find_spec(package)}
        rows = [[name, *measure(__file__, package, *sys.argv[1:]).output.split()] for name, package in found.items()]
        table(["ms an update", *(f"Layers of {width}, minibatch {rows}" for width, rows in SIZES)], rows)
