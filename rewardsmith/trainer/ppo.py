"""Stable-Baselines3's PPO with cheaper ways of collecting rollouts and, on a CPU, of updating."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box
from stable_baselines3 import PPO

from ..data.policy import NumpyPolicy
from .update import FlatAdam, Minibatch, Update


class BatchedPPO(PPO):
    """Samples actions in NumPy, then gets the whole rollout's values and log-probabilities in one pass.

    For a small MLP, a torch call with its distribution object costs about as much as stepping all the envs.
    """

    snapshot: Callable[[], NumpyPolicy]
    rng: np.random.Generator

    def collect_rollouts(self, env: Any, callback: Any, rollout_buffer: Any, n_rollout_steps: int) -> bool:
        buffer, network, space = rollout_buffer, self.snapshot(), self.action_space
        buffer.reset()
        cut_at, cut_obs = [], []
        obs: Any = self._last_obs
        for step in range(n_rollout_steps):
            actions = network.choose(obs, self.rng)
            buffer.observations[step], buffer.actions[step] = obs, actions
            buffer.episode_starts[step] = self._last_episode_starts
            clipped = np.minimum(np.maximum(actions, space.low), space.high) if isinstance(space, Box) else actions
            obs, buffer.rewards[step], dones, infos = env.step(clipped)
            self._last_episode_starts = dones
            for index in dones.nonzero()[0]:
                if infos[index]["TimeLimit.truncated"]:
                    cut_at.append((step, index))
                    cut_obs.append(infos[index]["terminal_observation"])
        self._last_obs = obs
        self.num_timesteps += n_rollout_steps * env.num_envs
        with torch.no_grad():
            taken = self._tensor(buffer.actions).flatten(0, 1)
            values, log_probs, _ = self.policy.evaluate_actions(
                self._tensor(buffer.observations).flatten(0, 1), taken if space.shape else taken.flatten()
            )
            later = self.policy.predict_values(self._tensor(np.stack([*obs, *cut_obs]))).flatten()
        buffer.values[:] = values.cpu().numpy().reshape(buffer.values.shape)
        buffer.log_probs[:] = log_probs.cpu().numpy().reshape(buffer.values.shape)
        for at, value in zip(cut_at, later[len(obs) :].tolist(), strict=True):
            buffer.rewards[at] += self.gamma * value
        buffer.pos, buffer.full = n_rollout_steps, True
        buffer.compute_returns_and_advantage(later[: len(obs)], dones)
        return True

    def train(self) -> None:
        if not isinstance(self.policy.optimizer, FlatAdam):
            super().train()
            return
        self._update_learning_rate(self.policy.optimizer)
        update, buffer = Update(self), self.rollout_buffer
        clip = self.clip_range(self._current_progress_remaining)
        stored = (getattr(buffer, name).swapaxes(0, 1) for name in Minibatch._fields)
        arrays = [array.reshape(-1, *array.shape[2:]) for array in stored]
        for _ in range(self.n_epochs):
            order = np.random.permutation(len(arrays[0]))
            shuffled = [array[order] for array in arrays]
            for start in range(0, len(order), self.batch_size):
                update.step(Minibatch(*(array[start : start + self.batch_size] for array in shuffled)), clip)

    def _tensor(self, array: np.ndarray) -> torch.Tensor:
        return torch.as_tensor(array, device=self.device)
