"""PPO (Schulman et al., 2017) for K independent policies, with normalised observations and returns.

Every array has the policy on its first axis. Arrays are NumPy's or torch's, as the env and the networks have them.
"""

import math
from functools import partial
from typing import Any

import numpy as np

from ..data.policy import NumpyPolicy
from ..errors import Finding, RewardFault
from ..status import heartbeat
from ..task.settings import TrainSettings
from .hyperparameters import TrainConfig
from .networks import NORM_CLIP, PIXEL_STD, WARM_START_COUNT, ActorCritic, Batch, assign, export_policy, import_policy
from .vec_env import Array, VecEnv, to_numpy

MAX_GRAD_NORM = 0.5
ADAM_BETAS, ADAM_EPS = (0.9, 0.999), 1e-5
# Under a `target_kl`, the learning rate changes by this factor after an epoch, within these multiples of its start.
RATE_FACTOR, RATE_SCALES = 1.5, (0.01, 10.0)
# Scoring steps and updating a normaliser cost about the same for 16 rows as for 500. So steps wait until they add 3% to
# the normaliser, or are this many.
MOST_PENDING_STEPS = 32
NAN_WEIGHTS = Finding("non-finite", "The policy's weights became NaN.", "Keep the reward's size moderate.")


class RunningMeanStd:
    """Statistics of rows of shape (K, rows, size), in float64. The first `pixels` entries keep a fixed deviation."""

    def __init__(self, zeros: Array, pixels: int = 0) -> None:
        self.mean, self.var, self.std, self.count = zeros, zeros + 1, zeros + 1, zeros[..., :1] + 1e-4
        self._pixels = pixels

    def update(self, rows: Array) -> None:
        """By Chan's formula for joining two samples."""
        centred = rows - self.mean
        shift = centred.mean(1, keepdims=True)
        batch_var = ((centred - shift) ** 2).mean(1, keepdims=True)
        self.count += rows.shape[1]
        share = rows.shape[1] / self.count
        self.mean += share * shift
        self.var += share * (batch_var - self.var) + share * (1 - share) * shift**2
        self.var[..., : self._pixels] = PIXEL_STD**2
        self.std[...] = (self.var + 1e-8) ** 0.5

    def start_from(self, k: int, policy: NumpyPolicy) -> None:
        values = {"mean": policy.obs_mean, "var": policy.obs_std**2, "std": policy.obs_std, "count": WARM_START_COUNT}
        for name, value in values.items():
            assign(getattr(self, name)[k], value)


class PPO:
    """A `Learner`. An iteration's random numbers follow from the seed and its number, so a pause cannot change them."""

    def __init__(self, env: VecEnv, config: TrainConfig, settings: TrainSettings, seeds: list[int]) -> None:
        self.env, self.config, self.gamma, self.seeds = env, config, settings.gamma, seeds
        self.iteration = self.adam_steps = 0
        kernel = ActorCritic
        if env.task_env.images or env.xp is not np or settings.device != "cpu":
            from .torch_backend import TorchActorCritic as kernel
        self.net = kernel(env, config, seeds)
        self.exp_avg, self.exp_avg_sq = self.net.asarray(np.zeros((2, *self.net.params.shape), np.float32))
        pixels = sum(map(math.prod, env.task_env.images))
        self.obs_rms = RunningMeanStd(env.asarray(np.zeros((len(seeds), 1, env.obs.shape[-1]))), pixels)
        self.ret_rms, self.returns = RunningMeanStd(self._zeros(len(seeds), 1, 1)), self._zeros(*env.shape)
        # Each policy's multiple of the learning rate, under a `target_kl`.
        self.rate_scale = self.net.asarray(np.ones((len(seeds), 1), np.float32))
        high = self.net.asarray(getattr(env.task_env.actions.policy_space, "high", np.zeros(0)))
        self._action_range = -high, high

    def learn(self, until: int) -> None:
        while self.iteration < until:
            rngs = [np.random.default_rng([seed, self.iteration + 1]) for seed in self.seeds]
            if self.env.xp is not np:
                from .torch_backend import DeviceGenerator

                rngs = [DeviceGenerator(rng, self.net.params.device) for rng in rngs]  # type: ignore[misc]
            rollout = self.collect_rollout(rngs)
            for k, reward in enumerate(self.env.rewards):
                if reward.learning and k not in self.env.dismissed:
                    reward.learning.after_rollout(partial(self.policy_gradient, rollout, k))
            self.update(rollout, rngs)
            self.iteration += 1
            for k in np.flatnonzero(~to_numpy(self.net.xp.isfinite(self.net.params).all(1))).tolist():
                self.env.dismiss(k, RewardFault(NAN_WEIGHTS))

    def collect_rollout(self, rngs: list[np.random.Generator]) -> Batch:
        """Act for one rollout, and estimate its advantages."""
        env, net, steps = self.env, self.net, self.config.rollout
        size = steps, self.config.envs, net.outputs
        noise = [rng.gumbel(size=size) if net.choices else rng.standard_normal(size, np.float32) for rng in rngs]
        obs, masks, actions, pending_obs = [], [], [], []
        rewards, terminated, done, idle = self._zeros(4, len(rngs), steps, self.config.envs)
        # The value of what a step led to, where that is not the next step's observation.
        final_values = net.asarray(self._zeros(*rewards.shape, dtype="float32"))
        # On a device, paying and asking whether an episode was cut would each be a wait.
        on_host = env.xp is np
        for step, step_noise in enumerate(net.asarray(env.xp.asarray(env.xp.stack(noise, 1), dtype=env.xp.float32))):
            pending_obs.append(env.obs)
            enough = min(1 + int(0.03 * (self.iteration * steps + step)), MOST_PENDING_STEPS)
            if due := len(pending_obs) >= enough or step == steps - 1:
                self.obs_rms.update(env.xp.concatenate(pending_obs, axis=1))
            obs.append(self.normalize(env.obs))
            masks.append(None if env.masks is None else net.asarray(env.masks))
            actions.append(net.sample(obs[-1], step_noise, masks[-1]))
            result = env.step_unpaid(actions[-1] if net.choices else actions[-1].clip(*self._action_range))
            terminated[:, step], done[:, step] = result.terminated, result.done
            if result.idle is not None:
                idle[:, step] = result.idle
            if due:
                pending, pending_obs = slice(step + 1 - len(pending_obs) if on_host else 0, step + 1), []
                if on_host or step == steps - 1:
                    rewards[:, pending] = self.normalize_rewards(env.pay(), done[:, pending])
            if not on_host or step == steps - 1 or (result.done & ~result.terminated).any():
                final_values[:, step] = net.value(self.normalize(result.next_obs))

        all_obs, all_actions = net.xp.concatenate(obs, axis=1), net.xp.concatenate(actions, axis=1)
        values, next_values = env.asarray(net.value(all_obs)).reshape(rewards.shape), env.asarray(final_values)
        # An episode that the time limit cut is bootstrapped from its final observation.
        next_values[:, :-1] = env.xp.where(done[:, :-1] > 0, next_values[:, :-1], values[:, 1:])
        deltas = rewards.clip(-NORM_CLIP, NORM_CLIP) + self.gamma * next_values * (1 - terminated) - values
        advantages = compute_advantages(deltas * (1 - idle), done, self.gamma * self.config.gae_lambda)
        targets = env.xp.asarray(env.xp.stack([advantages, advantages + values]), dtype=env.xp.float32)
        targets = targets.reshape(2, len(rngs), -1)
        all_masks = None if env.masks is None else net.xp.concatenate(masks, axis=1)
        log_probs = net.log_prob(all_obs, all_actions, all_masks)
        return Batch(all_obs, all_actions, log_probs, *net.asarray(targets))._replace(masks=all_masks)

    def policy_gradient(self, rollout: Batch, k: int, advantages: np.ndarray) -> np.ndarray:
        """Of policy k, under other advantages. What the value loss and the entropy add is taken away."""
        given = np.zeros((2, *rollout.advantages.shape), np.float32)
        given[1, k] = advantages.ravel() / (advantages.std() or 1.0)
        rest, whole = (self.net.gradient(rollout._replace(advantages=self.net.asarray(each)))[k] for each in given)
        return to_numpy(rest - whole)

    def _zeros(self, *shape: int, dtype: str = "float64") -> Array:
        place = {} if self.env.xp is np else {"device": self.env.obs.device}
        return self.env.xp.zeros(shape, dtype=getattr(self.env.xp, dtype), **place)

    def normalize(self, obs: Array) -> Array:
        scaled = ((obs - self.obs_rms.mean) / self.obs_rms.std).clip(-NORM_CLIP, NORM_CLIP)
        return self.net.asarray(self.env.xp.asarray(scaled, dtype=self.env.xp.float32))

    def normalize_rewards(self, rewards: Array, done: Array) -> Array:
        """By the deviation of the discounted returns, those of these steps included. Both are (K, steps, envs)."""
        returns = self.env.xp.empty_like(rewards)
        for step in range(rewards.shape[1]):
            returns[:, step] = self.returns * self.gamma + rewards[:, step]
            self.returns[...] = returns[:, step] * (1 - done[:, step])
        self.ret_rms.update(returns.reshape(len(returns), -1, 1))
        return rewards / self.ret_rms.std

    def update(self, rollout: Batch, rngs: list[np.random.Generator]) -> None:
        """Epochs of shuffled minibatches, in each of which the advantages are normalised."""
        size, minibatch = self.config.size, self.config.minibatch
        for _ in range(self.config.epochs):
            order = self.net.asarray(
                self.env.xp.stack([k * size + rng.permutation(size) for k, rng in enumerate(rngs)])
            )
            shuffled = [array.reshape(-1, *array.shape[2:])[order] for array in rollout if array is not None]
            for start in range(0, size, minibatch):
                batch = Batch(*(array[:, start : start + minibatch] for array in shuffled))
                if (rows := batch.advantages.shape[1]) > 1:
                    centred = batch.advantages - batch.advantages.sum(1, keepdims=True) / rows
                    std = ((centred * centred).sum(1, keepdims=True) / (rows - 1)) ** 0.5
                    batch = batch._replace(advantages=centred / (std + 1e-8))
                self.optimizer_step(self.net.gradient(batch))
            if self.config.target_kl:
                self.adapt_rate(Batch(*(array[:, :minibatch] for array in shuffled)))
            heartbeat()

    def adapt_rate(self, batch: Batch) -> None:
        """By how far each policy has moved since the rollout, as rsl_rl does."""
        xp, target = self.net.xp, self.config.target_kl
        log_ratio = self.net.log_prob(batch.obs, batch.actions, batch.masks) - batch.log_probs
        kl = (xp.exp(log_ratio) - 1 - log_ratio).mean(1, keepdims=True)
        scale = xp.where(kl < target / 2, self.rate_scale * RATE_FACTOR, self.rate_scale)
        self.rate_scale[...] = xp.where(kl > 2 * target, scale / RATE_FACTOR, scale).clip(*RATE_SCALES)

    def optimizer_step(self, grad: Array) -> None:
        """Adam, with each policy's gradient clipped on its own."""
        norm = (grad * grad).sum(1, keepdims=True) ** 0.5
        grad *= (MAX_GRAD_NORM / (norm + 1e-6)).clip(None, 1.0)
        self.adam_steps += 1
        self.exp_avg += (1 - ADAM_BETAS[0]) * (grad - self.exp_avg)
        self.exp_avg_sq += (1 - ADAM_BETAS[1]) * (grad * grad - self.exp_avg_sq)
        step_size = self.config.learning_rate_at(self.iteration) / (1 - ADAM_BETAS[0] ** self.adam_steps)
        denominator = self.net.xp.sqrt(self.exp_avg_sq / (1 - ADAM_BETAS[1] ** self.adam_steps)) + ADAM_EPS
        self.net.params -= step_size * self.rate_scale * self.exp_avg / denominator

    def policy(self, k: int) -> NumpyPolicy:
        return export_policy(self.env.task_env, self.net.weights_of(k), self.obs_rms.mean[k], self.obs_rms.std[k])

    def warm_start(self, k: int, policy: NumpyPolicy) -> None:
        import_policy(policy, self.net.weights_of(k))
        self.obs_rms.start_from(k, policy)

    def state_dict(self, k: int) -> dict[str, Any]:
        arrays = {name: to_numpy(array[k]).copy() for name, array in self._arrays().items()}
        return {**arrays, "iteration": self.iteration, "adam_steps": self.adam_steps}

    def load_state_dict(self, k: int, state: dict[str, Any]) -> None:
        self.iteration, self.adam_steps = int(state["iteration"]), int(state["adam_steps"])
        for name, array in self._arrays().items():
            assign(array[k], state[name])

    def _arrays(self) -> dict[str, Array]:
        arrays = {"params": self.net.params, "exp_avg": self.exp_avg, "exp_avg_sq": self.exp_avg_sq}
        for name, rms in (("obs_rms", self.obs_rms), ("ret_rms", self.ret_rms)):
            arrays |= {f"{name}.{part}": getattr(rms, part) for part in ("mean", "var", "std", "count")}
        return {**arrays, "returns": self.returns, **({"rate_scale": self.rate_scale} if self.config.target_kl else {})}


def compute_advantages(deltas: Array, done: Array, discount: float) -> Array:
    """GAE (Schulman et al., 2016): discounted sums of TD errors of shape (K, steps, envs), within each episode."""
    advantages, discounts = deltas * 1, discount * (1 - done)
    for step in reversed(range(deltas.shape[1] - 1)):
        advantages[:, step] += discounts[:, step] * advantages[:, step + 1]
    return advantages
