"""SAC (Haarnoja et al., 2018) for K independent policies, on continuous or discrete actions, and guided training.

It has n-step returns, and normalised observations and values. Every array has the policy on its first axis. Replay
and statistics are NumPy's; weights and minibatches are NumPy's or torch's.

A policy with a demonstrator lets it play the first episodes, and imitates what it would do at every step since
(DAgger; Ross et al., 2011). The imitation fades, so the reward can improve on it, or overrule one that fails.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from ..data.policy import NumpyPolicy
from ..errors import RewardFault
from ..status import heartbeat
from ..task.settings import TrainSettings
from .demonstrator import Demonstrator
from .hyperparameters import TrainConfig
from .networks import NORM_CLIP, Weights, assign, export_policy, import_policy
from .ppo import NAN_WEIGHTS, RunningMeanStd
from .replay import ReplayBuffer, Transitions
from .sac_networks import Backend, ContinuousNetworks, DiscreteNetworks, Networks
from .vec_env import WHOLE_EVERY, Array, VecEnv, time_limits, to_numpy

# Acting and learning take turns after about this many actions, however long an iteration is.
STEPS_PER_TURN = 128
# The actor and the critics' slow copy move once in this many updates, the copy by this share of the way.
ACTOR_DELAY, TARGET_RATE = 2, 0.04
# An untrained critic would undo a warm start, so the actor waits for this many updates, or a twentieth of all.
CRITIC_HEAD_START = 500
INITIAL_ALPHA, ALPHA_RATE, LOG_ALPHA_RANGE = 0.03, 0.01, (-14.0, 2.0)
# Annealed, alpha starts this high and may fall by e to this power in a whole training, at no less than this rate.
# Otherwise the policy's noise is gone before it has left the first behaviour that pays.
ANNEALED_ALPHA, ANNEALED_FALL, SLOWEST_ALPHA_RATE = 1.0, 16.0, 0.001
# A burst begins at this share of actions, and lasts for up to this many.
BURST_CHANCE, LONGEST_BURST = 0.15, 6
# The updates on a shared replay, before the first step, are at most this share of a training's own.
SHARED_UPDATES = 0.5
WIDEST_WHITENED, WHITENING_ROWS, WHITENING_EPS = 128, 1024, 0.01


class ValueScale:
    """The critics learn `(Q - shift) / scale`, so that a reward's size and offset do not matter.

    `shift` is the constant value that leaves TD errors with a mean of zero, and `scale` follows their deviation.
    """

    def __init__(self, count: int) -> None:
        # Sums of the products of 1, a step's reward, and the share of a value that its discount takes away.
        self.moments = np.zeros((count, 3, 3))
        # A scale of 0 stands for none, while all rewards have been zero.
        self.shift, self.scale = np.zeros((2, count, 1, 1, 1))

    def update(self, rewards: np.ndarray, discounts: np.ndarray) -> None:
        """Both have the shape (K, steps)."""
        columns = np.stack([np.ones_like(rewards), rewards, np.maximum(1 - discounts, 1e-3)], axis=1)
        self.moments += columns @ columns.swapaxes(1, 2)
        (_, reward, decay), (_, square, product), (*_, decay_square) = (self.moments / self.moments[:, :1, :1]).T
        shift = reward / decay
        variance = np.maximum(square - 2 * shift * product + shift**2 * decay_square, 1e-10 * square)
        self.shift[:, 0, 0, 0], self.scale[:, 0, 0, 0] = shift, np.sqrt(variance / decay)

    @property
    def divisor(self) -> np.ndarray:
        return np.where(self.scale > 0, self.scale, 1.0)


def draw_bursts(rng: np.random.Generator, steps: int, bursting: np.ndarray, size: int) -> np.ndarray:
    """Values of shape (steps, envs, size) that replace the policy's, and NaN elsewhere (after Dabney et al., 2021).

    A burst holds one entry at a random value, so a hand can try lifting without letting go. Noise that is drawn anew
    at each step averages out first. Only the envs that are flagged as `bursting` have any.
    """
    bursts = np.full((steps, len(bursting), size), np.nan, np.float32)
    for env in np.flatnonzero(bursting):
        start = int(rng.geometric(BURST_CHANCE)) - 1
        while start < steps:
            end = start + int(rng.integers(1, LONGEST_BURST + 1))
            bursts[start:end, env, rng.integers(size)] = rng.uniform(-1, 1)
            start = end + int(rng.geometric(BURST_CHANCE))
    return bursts


class SAC:
    """A `Learner`. An iteration's random numbers follow from the seed and its number, so a pause cannot change them."""

    def __init__(self, env: VecEnv, config: TrainConfig, settings: TrainSettings, seeds: list[int]) -> None:
        self.env, self.config, self.gamma, self.seeds = env, config, config.gamma or settings.gamma, seeds
        self.iteration = self.updates = 0
        self.backend = Backend(settings.device if settings.device != "cpu" else None)
        actions, obs_size = env.task_env.actions, env.obs.shape[-1]
        self.net: Networks
        if actions.discrete:
            self.net = DiscreteNetworks(self.backend, obs_size, actions.choices, config.net, seeds)
        else:
            self.net = ContinuousNetworks(self.backend, obs_size, actions.outputs, config.net, seeds)
        sizes = obs_size, self._masks(env.masks).shape[-1], len(actions.low)
        self.replays = [ReplayBuffer(config.envs, *sizes) for _ in seeds]
        self.obs_rms, self.values = RunningMeanStd(np.zeros((len(seeds), 1, obs_size))), ValueScale(len(seeds))
        alpha, self._alpha_rate = INITIAL_ALPHA, ALPHA_RATE
        if config.lasting_noise:
            rate = ANNEALED_FALL * ACTOR_DELAY / (config.updates * config.span)
            alpha, self._alpha_rate = ANNEALED_ALPHA, max(rate, SLOWEST_ALPHA_RATE)
        log_alpha = np.full((len(seeds), 1, 1, 1), math.log(config.entropy or alpha), np.float32)
        self.log_alpha = self.backend.asarray(log_alpha)
        horizon = env.task_env.horizon
        # A reward that knows the time may pay only late, so its episodes are not cut.
        steps = [
            horizon if env.task_env.is_timed(each.reads) else config.episode_steps or horizon for each in env.rewards
        ]
        self._time_limits = np.array([time_limits(each, horizon, config.envs) for each in steps])
        self._bursting = config.lasting_noise & (np.arange(config.envs) % WHOLE_EVERY > 0)
        self._head_start = min(CRITIC_HEAD_START, config.updates * config.span // 20)
        self.demonstrators = {k: Demonstrator(source, env, k, config) for k, source in env.demonstrators.items()}

    def learn(self, until: int) -> None:
        config = self.config
        turns = min(math.ceil(config.envs * config.rollout / STEPS_PER_TURN), config.rollout)
        while self.iteration < until:
            rngs = [np.random.default_rng([seed, self.iteration + 1]) for seed in self.seeds]
            if self.env.shared:
                self.learn_shared(rngs)
            if config.lasting_noise:
                size = self.env.task_env.actions.outputs
                self._bursts = np.array([draw_bursts(rng, config.rollout, self._bursting, size) for rng in rngs])
            steps = np.array_split(self.iteration * config.rollout + np.arange(config.rollout), turns)
            for turn, updates in enumerate(np.array_split(range(config.updates), turns)):
                self.collect(steps[turn].tolist(), rngs)
                if not turn:
                    whitening = self.whitening(rngs)
                for _ in updates:
                    self.update(rngs, whitening)
                    heartbeat()
            self.iteration += 1
            for k in np.flatnonzero(~np.isfinite(to_numpy(self.net.actor.params)).all((1, 2))).tolist():
                self.env.dismiss(k, RewardFault(NAN_WEIGHTS))

    def learn_shared(self, rngs: list[np.random.Generator]) -> None:
        """Begin from the episodes of the shared replay, with as many updates as they would have had, up to a limit."""
        config, shared = self.config, [self.env.shared.pop(k) for k in range(len(rngs))]
        for replay, episodes in zip(self.replays, shared, strict=True):
            for episode in episodes:
                replay.add_episode(episode.obs, episode.masks, episode.actions / self.env.action_high, *episode[3:])
        obs, rewards, discounts = (
            np.array([np.concatenate([getattr(episode, name) for episode in episodes]) for episodes in shared])
            for name in ("obs", "rewards", "discounts")
        )
        self.obs_rms.update(obs)
        self._rescale_values(rewards, discounts)
        iterations = min(rewards.shape[1] / (config.envs * config.rollout), SHARED_UPDATES * config.span)
        whitening = self.whitening(rngs)
        for _ in range(round(iterations * config.updates)):
            self.update(rngs, whitening)
            heartbeat()

    def collect(self, steps: list[int], rngs: list[np.random.Generator]) -> None:
        """Take these `steps` of the training in every env, each with its repeats, and store them."""
        env, taken, horizon = self.env, [], self.env.task_env.horizon
        for step in steps:
            obs, masks = to_numpy(env.obs), self._masks(env.masks)
            inputs = self._for_networks(self.normalize(obs)), self._for_networks(masks)
            actions = to_numpy(self.net.sample(*inputs, self._noise(rngs, self.config.envs)))[:, 0]
            in_burst = np.zeros(env.shape, bool)
            if self.config.lasting_noise:
                burst = self._bursts[:, step % self.config.rollout]
                actions, in_burst = np.where(np.isnan(burst), actions, burst), ~np.isnan(burst).all(axis=2)
            labels, driven = np.full(actions.shape, np.nan), np.zeros(env.shape, bool)
            limits = self._time_limits.copy()
            for k, demonstrator in self.demonstrators.items():
                if k not in env.dismissed and (advice := demonstrator.advise(step, rngs[k])):
                    labels[k], driven[k] = advice.labels / env.action_high, advice.driven
                    actions[k, advice.driven] = advice.noisy[advice.driven] / env.action_high
                limits[k] = np.minimum(limits[k], demonstrator.time_limits)
            repeat, unlogged = self.config.action_repeat, driven | (limits < horizon) | self._bursting
            result, discounts = env.repeat(actions * env.action_high, repeat, self.gamma, limits, unlogged)
            for k, demonstrator in self.demonstrators.items():
                demonstrator.count_episodes(result.succeeded[k, driven[k] & result.done[k]])
            reached = to_numpy(result.next_obs), self._masks(result.next_masks)
            for k, replay in enumerate(self.replays):
                columns = obs, masks, actions, labels, result.rewards, discounts, *reached
                replay.add(Transitions(*(column[k] for column in columns)), result.done[k], in_burst[k])
            taken.append((obs, result.rewards, discounts))
        obs, rewards, discounts = (np.concatenate(column, axis=1) for column in zip(*taken, strict=True))
        self.obs_rms.update(obs)
        self._rescale_values(rewards, discounts)

    def whitening(self, rngs: list[np.random.Generator]) -> Array:
        """The matrices that would decorrelate normalised observations, or None if these are too wide to afford it.

        What matters is often a small difference of two entries, such as a hand's place and an object's.
        """
        if self.env.obs.shape[-1] > WIDEST_WHITENED:
            return None
        drawn = [replay.sample(WHITENING_ROWS, 0, rng).obs for replay, rng in zip(self.replays, rngs, strict=True)]
        obs = self.normalize(np.array(drawn))
        variances, axes = np.linalg.eigh(obs.swapaxes(1, 2) @ obs / WHITENING_ROWS)
        return self._for_networks(axes * (variances[:, None].clip(0) + WHITENING_EPS) ** -0.5 @ axes.swapaxes(1, 2))

    def _rescale_values(self, rewards: np.ndarray, discounts: np.ndarray) -> None:
        """The critics' last layer makes up for the change, as in PopArt (van Hasselt et al., 2016)."""
        values, (shift, scale) = self.values, (self.values.shift.copy(), self.values.scale.copy())
        values.update(rewards, discounts)
        change = np.where(
            scale > 0, [scale, shift - values.shift] / values.divisor, np.reshape([1, 0], (2, 1, 1, 1, 1))
        )
        ratio, offset = self.backend.asarray(change.astype(np.float32))
        for weight, bias in (self.net.critics.layers[-1], self.net.targets.layers[-1]):
            weight *= ratio
            bias[...] = bias * ratio + offset

    def sample(self, rngs: list[np.random.Generator]) -> Transitions:
        """A minibatch for each policy, normalised, as arrays of shape (K, 1, rows, size)."""
        config, values = self.config, self.values
        drawn = [
            replay.sample(config.minibatch, config.n_step, rng) for replay, rng in zip(self.replays, rngs, strict=True)
        ]
        batch = Transitions(*map(np.array, zip(*drawn, strict=True)))
        discounts = batch.discounts[..., None]
        returns = (batch.returns[..., None] - values.shift[:, 0] * (1 - discounts)) / values.divisor[:, 0]
        batch = batch._replace(obs=self.normalize(batch.obs), next_obs=self.normalize(batch.next_obs))
        batch = batch._replace(returns=returns.astype(np.float32), discounts=discounts.astype(np.float32))
        return Transitions(*map(self._for_networks, batch))

    def update(self, rngs: list[np.random.Generator], whitening: Array) -> None:
        net, rate = self.net, self.config.learning_rate_at(self.iteration)
        batch, noise = self.sample(rngs), self._noise(rngs, self.config.minibatch)
        self.updates += 1
        net.critic_gradient(batch, noise)
        net.critics.optimizer_step(rate, self.updates, whitening)
        actor_updates, waits = divmod(self.updates - self._head_start, ACTOR_DELAY)
        if waits:
            return
        net.targets.params += TARGET_RATE * (net.critics.params - net.targets.params)
        if actor_updates > 0:
            imitation = np.zeros((len(rngs), 1, 1, 1), np.float32)
            for k, demonstrator in self.demonstrators.items():
                imitation[k] = demonstrator.imitation(min(self.iteration / self.config.span, 1.0))
            excess = net.actor_gradient(batch, noise, net.xp.exp(self.log_alpha), self.backend.asarray(imitation))
            net.actor.optimizer_step(rate, actor_updates, whitening)
            if not self.config.entropy:
                self.log_alpha[...] = (self.log_alpha - self._alpha_rate * excess.clip(-1, 1)).clip(*LOG_ALPHA_RANGE)

    def normalize(self, obs: np.ndarray) -> np.ndarray:
        scaled = obs - self.obs_rms.mean.astype(np.float32)
        scaled /= self.obs_rms.std.astype(np.float32)
        return scaled.clip(-NORM_CLIP, NORM_CLIP, out=scaled)

    def _noise(self, rngs: list[np.random.Generator], rows: int) -> Array:
        return self._for_networks(np.array([self.net.draw_noise(rng, (rows,)) for rng in rngs]))

    def _masks(self, masks: np.ndarray | None) -> np.ndarray:
        return np.zeros((*self.env.shape, 0), bool) if masks is None else masks

    def _for_networks(self, array: np.ndarray) -> Array:
        return self.backend.asarray(array[:, None])

    def policy(self, k: int) -> NumpyPolicy:
        policy = export_policy(self.env.task_env, self._actor(k), self.obs_rms.mean[k], self.obs_rms.std[k])
        return replace(policy, activation="relu", head="squashed" if policy.head == "gaussian" else policy.head)

    def warm_start(self, k: int, policy: NumpyPolicy) -> None:
        import_policy(policy, self._actor(k))
        self.obs_rms.start_from(k, policy)
        self.log_alpha[k] = math.log(self.config.entropy or INITIAL_ALPHA)

    def _actor(self, k: int) -> Weights:
        """Views of the weights that give the most likely action."""
        *hidden, (weight, bias) = [(weight[k, 0], bias[k, 0]) for weight, bias in self.net.actor.layers]
        outputs = self.env.task_env.actions.outputs
        return Weights([*hidden, (weight[:, :outputs], bias[:, :outputs])], [], [], np.zeros(0))

    def state_dict(self, k: int) -> dict[str, Any]:
        state: dict[str, Any] = {name: to_numpy(array[k]).copy() for name, array in self._arrays().items()}
        state["replay"] = self.replays[k].state_dict()
        if k in self.demonstrators:
            state["demonstrator"] = self.demonstrators[k].state_dict()
        return {**state, "iteration": self.iteration, "updates": self.updates}

    def load_state_dict(self, k: int, state: dict[str, Any]) -> None:
        self.iteration, self.updates = int(state["iteration"]), int(state["updates"])
        for name, array in self._arrays().items():
            assign(array[k], state[name])
        # Taken out, so that the rows are not held twice.
        if replay := state.pop("replay", None):
            self.replays[k].load_state_dict(replay)
        if k in self.demonstrators:
            self.demonstrators[k].load_state_dict(state["demonstrator"])

    def _arrays(self) -> dict[str, Array]:
        arrays = {"targets": self.net.targets.params, "log_alpha": self.log_alpha}
        for name, owner, parts in (
            ("actor", self.net.actor, ("params", "exp_avg", "exp_avg_sq")),
            ("critics", self.net.critics, ("params", "exp_avg", "exp_avg_sq")),
            ("obs_rms", self.obs_rms, ("mean", "var", "std", "count")),
            ("values", self.values, ("moments", "shift", "scale")),
        ):
            arrays |= {f"{name}.{part}": getattr(owner, part) for part in parts}
        return arrays
