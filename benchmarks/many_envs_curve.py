"""One training at 1,024 envs on the env's own reward: `many_envs_curve.py SIDE DESCRIPTION.json SEED`.

It runs under mjlab's Python, which has rsl_rl, and prints the success at each of `EVERY` steps until that is 0.95.
"""

import json
import sys
from collections.abc import Callable, Iterator
from contextlib import redirect_stdout
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from rewardsmith.data.description import Description
from rewardsmith.data.episodes import summarise
from rewardsmith.data.metrics import SOLVED
from rewardsmith.envs.loading import Loader
from rewardsmith.envs.make import make_task_env
from rewardsmith.envs.play import play
from rewardsmith.envs.seeding import derive_seeds, global_generators, rewound
from rewardsmith.files import from_json
from rewardsmith.reward.spec import RewardSpec
from rewardsmith.rl.config import resolve_config
from rewardsmith.rl.ppo import PPO
from rewardsmith.rl.reward_manager import RewardManager
from rewardsmith.rl.runner import open_vec_env

ENVS, EPISODES, LONGEST_EPISODE = 1024, 100, 200
# Whole rollouts of 24 steps and of 32.
EVERY, MOST_STEPS = 192 * ENVS, 8_000_000
Act = Callable[[np.ndarray], np.ndarray]


def ours(env: Description, seed: int) -> Iterator[Act]:
    config = resolve_config(env)
    with open_vec_env(env.task, [RewardManager(RewardSpec("native"), env.names, config)], [seed]) as vec_env:
        learner = PPO(vec_env, config, env.task.train, [seed])
        while True:
            learner.learn(learner.iteration + EVERY // config.size)
            yield lambda obs: vec_env.task_env.actions.decode(learner.policy(0).act(obs))


class DroneForRslRl:
    def __init__(self, env: Any, seed: int) -> None:
        self._env, self._obs = env, env.reset(seed=seed)[0]
        self.num_envs, self.num_actions, self.max_episode_length, self.device, self.cfg = ENVS, 2, 100, "cpu", {}

    episode_length_buf = property(
        lambda self: self._env._steps, lambda self, steps: setattr(self._env, "_steps", steps)
    )

    def get_observations(self) -> Any:
        from tensordict import TensorDict

        return TensorDict({"actor": self._obs, "critic": self._obs}, batch_size=[ENVS])

    def step(self, actions: torch.Tensor) -> tuple[Any, ...]:
        self._obs, reward, terminated, truncated, _ = self._env.step(actions)
        return self.get_observations(), reward, (terminated | truncated).long(), {"time_outs": truncated}


def rsl_rl(env: Description, seed: int) -> Iterator[Act]:
    """With mjlab's settings for its cartpole. The drone gets the same, but normalised, in rollouts of the usual 24."""
    from mjlab.envs import ManagerBasedRlEnv
    from mjlab.rl import MjlabOnPolicyRunner, RslRlVecEnvWrapper
    from mjlab.tasks.registry import load_env_cfg, load_rl_cfg
    from tensordict import TensorDict

    torch.manual_seed(seed)
    settings = load_rl_cfg("Mjlab-Cartpole-Swingup")
    if env.task.train.sim == "mjlab":
        config = load_env_cfg("Mjlab-Cartpole-Swingup")
        config.seed, config.scene.num_envs = seed, ENVS
        batch = RslRlVecEnvWrapper(ManagerBasedRlEnv(cfg=config, device="cpu"), settings.clip_actions)
    else:
        batch = DroneForRslRl(Loader(env.task).factory()(ENVS), seed)
        settings.num_steps_per_env, settings.actor.obs_normalization, settings.critic.obs_normalization = 24, True, True
    runner, first = MjlabOnPolicyRunner(batch, asdict(settings)), True
    while True:
        runner.learn(EVERY // (ENVS * settings.num_steps_per_env), init_at_random_ep_len=first)
        policy, first = runner.get_inference_policy(), False

        def act(obs: np.ndarray, policy: Any = policy) -> np.ndarray:
            with torch.inference_mode():
                return policy(TensorDict({"actor": torch.tensor(obs)}, batch_size=[len(obs)])).numpy()

        yield act


def curve(side: str, env: Description, seed: int) -> list[float]:
    task, rates = replace(env.task, horizon=min(env.task.horizon or 1, LONGEST_EPISODE)), []
    with make_task_env(task, EPISODES, ()) as judge:
        for act in {"ours": ours, "rsl_rl": rsl_rl}[side](env, seed):
            with rewound(global_generators()):
                played = play(judge, derive_seeds(EPISODES, "benchmark"), lambda obs, *_, act=act: act(obs), "policy")
            rates.append(summarise([episode.outcome for episode in played]).rate)
            print(side, len(rates) * EVERY, rates[-1], flush=True)
            if rates[-1] >= SOLVED or (len(rates) + 1) * EVERY > MOST_STEPS:
                return rates
    return rates


if __name__ == "__main__":
    torch.set_num_threads(1)
    described = from_json(Description, json.loads(Path(sys.argv[2]).read_text()))
    with redirect_stdout(sys.stderr):
        found = curve(sys.argv[1], described, int(sys.argv[3]))
    print(json.dumps({"every": EVERY, "success": found}))
