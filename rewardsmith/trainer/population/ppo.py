"""The algorithm: collect one rollout for all members, then update them all. It is SB3's PPO, K times over."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from gymnasium.spaces import Box
from torch import Tensor

from ...envs.device import require_device
from ...envs.task_env import TaskEnv
from ...errors import Finding, RewardFault
from ..plan import Plan
from ..seat import Seat
from .floors import open_floor
from .moments import CLIP, Moments
from .payroll import Payroll
from .policies import Policies

CLIP_RANGE, VALUE_WEIGHT, MAX_NORM = 0.2, 0.5, 0.5


class Rollout(NamedTuple):
    """Tensors of shape (K, steps, envs, ...). `following` is what each step led to, before any reset."""

    obs: Tensor
    following: Tensor
    actions: Tensor
    rewards: Tensor
    terminated: Tensor
    done: Tensor


class Batch(NamedTuple):
    """Tensors of shape (K, rows, ...)."""

    obs: Tensor
    actions: Tensor
    log_probs: Tensor
    advantages: Tensor
    returns: Tensor


class Population:
    """Member k has the k-th `plan.envs` envs of the world, and draws all its random numbers from its own seed."""

    def __init__(self, task_env: TaskEnv, plan: Plan, seats: Sequence[Seat], beat: Callable[[], None]) -> None:
        torch.set_num_threads(1)
        self.plan, self.done, self.space, self._beat = plan, 0, task_env.actions.policy_space, beat
        self._gamma, self._device = task_env.task.train.gamma, require_device(task_env.task.train.device)
        self._floor, self.payroll = open_floor(task_env, self._device), Payroll(task_env, seats)
        self._floor.restart(np.arange(task_env.num_envs), [seed for seat in seats for seed in seat.seeds])
        seeds, inputs = [seat.seeds[0] for seat in seats], self._floor.obs.shape[1]
        self._shape, self._rngs = (len(seats), plan.envs), list(map(np.random.default_rng, seeds))
        self.policies = Policies(inputs, self.space, plan.net, plan.log_std, seeds, self._device)
        self.seen = Moments(len(seats), inputs, torch.float32, self._device)
        self.earned = Moments(len(seats), 1, torch.float64, torch.device("cpu"))
        self._returns = np.zeros(self._shape)
        self._reach = self._tensor(self.space.high) if isinstance(self.space, Box) else None

    def advance(self, iteration: int) -> None:
        while self.done < iteration and len(self.payroll.faults) < len(self._rngs):
            with torch.no_grad():
                rollout = self._collect()
                # Later, the inputs' scale moves only after the update, so that acting and updating agree on it.
                if not self.done:
                    self.seen.add(rollout.obs.flatten(1, 2))
                batch = self._weigh(rollout)
            self._update(batch)
            if self.done:
                self.seen.add(rollout.obs.flatten(1, 2))
            self.done += 1
            for member in np.flatnonzero(~self.policies.flat.isfinite().all(dim=1).cpu().numpy()).tolist():
                finding = Finding("non-finite", "The policy's weights became NaN.", "Keep the reward's size moderate.")
                self.payroll.dismiss(member, RewardFault(finding))

    def _collect(self) -> Rollout:
        floor, (members, envs), steps = self._floor, self._shape, self.plan.rollout
        noise = self._tensor(np.stack([self.policies.noise(rng, (steps, envs)) for rng in self._rngs], axis=1))
        obs, following = torch.empty(2, members, steps, envs, floor.obs.shape[1], device=self._device)
        rewards, returns, terminated, done = np.zeros((4, members, steps, envs))
        actions = []
        for step in range(steps):
            obs[:, step] = floor.obs.view(members, envs, -1)
            actions.append(self.policies.sample(self.seen.scaled(obs[:, step]), noise[step]))
            chosen = actions[-1].flatten(0, 1)
            # A dismissed member's NaN must not reach a simulator that steps every env.
            chosen = chosen if self._reach is None else chosen.nan_to_num().clamp_(-self._reach, self._reach)
            moved = floor.step(chosen, self.payroll.live)
            following[:, step] = floor.obs.view(members, envs, -1)
            rewards[:, step] = self.payroll.pay(moved)
            terminated[:, step], done[:, step] = moved.s.terminated.reshape(-1, envs), moved.done.reshape(-1, envs)
            returns[:, step] = self._returns * self._gamma + rewards[:, step]
            self._returns = returns[:, step] * (1 - done[:, step])
            if len(ended := self.payroll.close_episodes(moved.done)):
                floor.restart(ended)
            self._beat()
        self.earned.add(torch.from_numpy(returns).view(members, -1, 1))
        scaled = np.clip(rewards / self.earned.std.numpy(), -CLIP, CLIP)
        uploaded = self._tensor(np.stack([scaled, terminated, done], dtype=np.float32))
        return Rollout(obs, following, torch.stack(actions, dim=1), *uploaded)

    def _weigh(self, rollout: Rollout) -> Batch:
        obs, following = (self.seen.scaled(rows.flatten(1, 2)) for rows in (rollout.obs, rollout.following))
        values, later = (self.policies.values(rows).view_as(rollout.rewards) for rows in (obs, following))
        gains = advantages(rollout, values, later, self._gamma, self.plan.gae_lambda)
        actions = rollout.actions.flatten(1, 2)
        log_probs = self.policies.likelihood(obs, actions)[0]
        return Batch(obs, actions, log_probs, gains.flatten(1), (gains + values).flatten(1))

    def _update(self, batch: Batch) -> None:
        plan, members = self.plan, torch.arange(len(self._rngs), device=self._device)[:, None]
        rate = float(np.interp(self.done, [0, plan.iterations], [plan.learning_rate, plan.final_rate]))
        for _ in range(plan.epochs):
            order = self._tensor(np.stack([rng.permutation(plan.size) for rng in self._rngs]))
            for parts in zip(*(rows[members, order].split(plan.minibatch, dim=1) for rows in batch), strict=True):
                self.policies.descend(losses(self.policies, Batch(*parts), plan.entropy), rate, MAX_NORM)
            self._beat()

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.as_tensor(array, device=self._device)


def advantages(rollout: Rollout, values: Tensor, later: Tensor, gamma: float, trace: float) -> Tensor:
    """Generalised advantage estimates (Schulman et al., 2016). An episode that time cut short is bootstrapped."""
    gains = rollout.rewards + gamma * later * (1 - rollout.terminated) - values
    carried = gamma * trace * (1 - rollout.done)
    for step in reversed(range(gains.shape[1] - 1)):
        gains[:, step].addcmul_(carried[:, step], gains[:, step + 1])
    return gains


def losses(policies: Policies, batch: Batch, entropy_weight: float) -> Tensor:
    """For each member, the clipped surrogate, the value loss and the entropy bonus."""
    gains = batch.advantages
    if gains.shape[1] > 1:
        spread, mean = torch.std_mean(gains, dim=1, keepdim=True)
        gains = (gains - mean) / (spread + 1e-8)
    log_probs, entropy = policies.likelihood(batch.obs, batch.actions)
    ratio = (log_probs - batch.log_probs).exp()
    surrogate = torch.minimum(gains * ratio, gains * ratio.clamp(1 - CLIP_RANGE, 1 + CLIP_RANGE))
    errors = (policies.values(batch.obs) - batch.returns).square()
    return (VALUE_WEIGHT * errors - surrogate).mean(dim=1) - entropy_weight * entropy
