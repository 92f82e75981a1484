"""One PPO training on a Gymnasium env's own reward, at a library's defaults: `ppo_curve.py SIDE ENV STEPS SEED EVERY`.

After each EVERY steps it notes the CPU time so far, and the latest policy's return on the same ten episodes, without
noise. Start-up is charged. Those episodes are not, and nor is RLtools' compiler. SB3 and SBX get `VecNormalize`.
"""

import importlib
import json
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from measuring import describe

EPISODES = 10

# The steps so far and the policy, each time that training passes one of the stops.
Checkpoints = Iterator[tuple[int, Callable[[np.ndarray], np.ndarray]]]


def ours(name: str, stops: range, seed: int, change: Callable[[Any], Any] = replace) -> Checkpoints:
    from rewardsmith.reward.spec import RewardSpec
    from rewardsmith.rl.config import resolve_config
    from rewardsmith.rl.ppo import PPO
    from rewardsmith.rl.reward_manager import RewardManager
    from rewardsmith.rl.runner import open_vec_env

    with tempfile.TemporaryDirectory() as folder:
        (task := Path(folder, "task.toml")).write_text(f'goal = "Earn."\nenv = "{name}"\n[measure]\nscore = "s.step"')
        env = describe(task, {"steps": stops[-1], "algo": "ppo"})
        config = change(resolve_config(env))
        with open_vec_env(env.task, [RewardManager(RewardSpec("native"), env.names, config)], [seed]) as vec_env:
            learner, actions = PPO(vec_env, config, env.task.train, [seed]), vec_env.task_env.actions
            for stop in stops:
                learner.learn(config.iteration_at(stop / stops[-1]))
                act = learner.policy(0).act
                yield learner.iteration * config.size, lambda obs: list(map(actions.native, actions.decode(act(obs))))  # noqa: B023


def like_sb3(package: str, name: str, stops: range, seed: int) -> Checkpoints:
    from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

    envs = VecNormalize(DummyVecEnv([lambda: gym.make(name)]))
    model = importlib.import_module(package).PPO("MlpPolicy", envs, seed=seed, device="cpu")
    for stop in stops:
        model.learn(stop - model.num_timesteps, reset_num_timesteps=False)
        yield model.num_timesteps, lambda obs: model.predict(envs.normalize_obs(obs), deterministic=True)[0]


def rltools(name: str, stops: range, seed: int) -> Checkpoints:
    """It takes only continuous actions. One `step` is a rollout of 64 steps in each of 64 envs, and its update."""
    from rltools import PPO

    space, steps = gym.make(name).action_space, 0
    own = {"enable_evaluation": False, "interface_name": name.partition("-")[0], "TOTAL_STEP_LIMIT": 2 * stops[-1]}
    state = PPO(lambda: gym.make(name), **own).State(seed)
    for stop in stops:
        while steps < stop:
            state.step()
            steps += 64 * 64
        yield steps, lambda obs: np.clip([state.action(row) for row in obs], space.low, space.high)


SIDES = {
    "ours": ours,
    "sb3": partial(like_sb3, "stable_baselines3"),
    "sbx": partial(like_sb3, "sbx"),
    "rltools": rltools,
}


def mean_return(name: str, act: Callable[[np.ndarray], np.ndarray]) -> float:
    envs = [gym.make(name) for _ in range(EPISODES)]
    playing, total = {env: env.reset(seed=10_000 + at)[0] for at, env in enumerate(envs)}, 0.0
    while playing:
        for env, action in zip(list(playing), act(np.stack(list(playing.values()))), strict=True):
            playing[env], reward, terminated, truncated, _ = env.step(action)
            total += float(reward)
            if terminated or truncated:
                del playing[env]
    return total / EPISODES


if __name__ == "__main__":
    side, name, (steps, seed, every) = *sys.argv[1:3], map(int, sys.argv[3:6])
    points, uncharged = [], 0.0
    for done, policy in SIDES[side](name, range(every, steps + 1, every), seed):
        began = time.process_time()
        points.append({"steps": done, "cpu": began - uncharged, "return": mean_return(name, policy)})
        uncharged += time.process_time() - began
    print(json.dumps({"points": points}))
