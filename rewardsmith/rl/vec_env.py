"""The envs of K trials as one vector env, in which each trial is paid its own reward.

A pause does not end their episodes. Each episode starts from a seed of its own, and a checkpoint holds that seed and
the actions since, so `resume` rebuilds the simulator, the measures and the reward's memory by playing them again.
"""

from collections import deque
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ..data.policy import NumpyPolicy
from ..envs.seeding import derive_seeds
from ..envs.sim import Reseedable
from ..envs.task_env import TaskEnv, Transition
from ..envs.waves import Waves
from ..errors import RewardFault
from ..status import heartbeat
from .reward_manager import RewardManager, UnpaidStep, rows_of
from .shared_replay import Recorder, ScoredEpisode

# A NumPy array or a torch tensor.
Array: TypeAlias = Any
# Where training episodes are cut, one env in this many plays whole ones.
WHOLE_EVERY = 8
# With many envs, the training curve follows at most this many of a trial's, and at most one in four.
LOGGED_ENVS = 128


class StepResult(NamedTuple):
    """Arrays of shape (K, envs, ...). `next_obs` and `next_masks` are what the step led to, before any reset."""

    next_obs: Array
    rewards: Array
    terminated: Array
    done: Array
    next_masks: np.ndarray | None
    # Of the episodes that are done, those that succeeded.
    succeeded: Array
    # The rows that belong to no episode, in a batch that cannot reset single envs. They are also `done`.
    idle: np.ndarray | None = None


class VecEnv:
    """Trial k has the k-th part of the envs. An env whose episode ends is reset at once.

    `obs` has the shape (K, envs, size), and is a new array after each step. A trial is `dismissed` for a fault
    or at its end, and its rows then mean nothing. A fault that leaves no trial is raised.

    A guided trial has a guide's source or an earlier policy in `demonstrators`. Under a shared replay, a trial has one
    of `recorders`, and may begin from `shared` episodes.
    """

    xp: Any = np
    obs: Array

    def __init__(self, task_env: TaskEnv, rewards: Sequence[RewardManager], seeds: Sequence[int]) -> None:
        self._describe(task_env, rewards)
        self._waves = None if task_env.task.probed.resets_singly else Waves(task_env.sim)
        self._seeds = np.concatenate([derive_seeds(self.shape[1], seed, "train") for seed in seeds])
        self._first_seeds = self._seeds.copy()
        self._reseedable = task_env.sim if isinstance(task_env.sim, Reseedable) else None
        self._reset(np.arange(task_env.num_envs))
        # For each recent step, a checksum of each env's observation, and the action that followed.
        self._history: deque[tuple[Array, Array]] = deque(maxlen=task_env.horizon)
        self._checksum = self.asarray(np.linspace(1, 2, self.obs.shape[-1], dtype=np.float32))

    def _describe(self, task_env: TaskEnv, rewards: Sequence[RewardManager]) -> None:
        self.task_env, self.rewards = task_env, rewards
        self.shape = len(rewards), task_env.num_envs // len(rewards)
        # The bound of each entry of a policy's action, or 1 if it is discrete.
        self.action_high = getattr(task_env.actions.policy_space, "high", 1)
        self.faults: dict[int, RewardFault] = {}
        self.dismissed: set[int] = set()
        self.demonstrators: dict[int, str | NumpyPolicy] = {}
        self.recorders: dict[int, Recorder] = {}
        self.shared: dict[int, list[ScoredEpisode]] = {}
        self._live: np.ndarray | None = None
        self._unpaid: list[UnpaidStep] = []
        config, own = rewards[0].config, np.arange(task_env.num_envs) % self.shape[1]
        self._logged = own % (max(self.shape[1] // LOGGED_ENVS, 4) if config.many_envs else 1) == 0
        # Episodes in step would make each short rollout show one part of them. So the first ones are cut at random.
        self._staggered = config.many_envs and task_env.task.probed.resets_singly
        limits = np.random.default_rng(0).integers(1, task_env.horizon + 1, self.shape[1])[own]
        self._first_limits = np.where(self._logged | (not self._staggered), task_env.horizon, limits)

    @property
    def masks(self) -> np.ndarray | None:
        """The legal options for the next step, of shape (K, envs, options), if the env has action masks."""
        masks = self.task_env.masks
        return None if masks is None else masks.reshape(*self.shape, -1)

    def asarray(self, array: Array) -> Array:
        """The array in the library and on the device of `obs`."""
        return to_numpy(array)

    def step(
        self, actions: Array, time_limits: np.ndarray | None = None, unlogged: np.ndarray | None = None
    ) -> StepResult:
        """`actions` have the shape (K, envs, size), and lie within `task_env.actions.policy_space`.

        An episode is cut once it has lasted for its env's `time_limits`, which the reward is not told. The training
        curve leaves out those that end in the `unlogged` envs.
        """
        result = self.step_unpaid(actions, time_limits, unlogged)
        result.rewards[...] = self.pay()[:, 0]
        return result

    def step_unpaid(
        self, actions: Array, time_limits: np.ndarray | None = None, unlogged: np.ndarray | None = None
    ) -> StepResult:
        """A `step` whose rewards are left at zero. `pay` gives them later, which is cheaper for several steps."""
        before = (*self._seen(), to_numpy(actions)) if self.recorders else ()
        waves, live = self._waves, self._live
        if waves:
            live = ~waves.idle if live is None else live & ~waves.idle
        transition = self._step(self.asarray(actions), live)
        for k, recorder in self.recorders.items():
            recorder.add(transition, [each[k] for each in before], [each[k] for each in self._seen()])
        terminated, done = transition.s.terminated.reshape(self.shape), transition.done.reshape(self.shape)
        if time_limits is None and self._staggered:
            first = self._seeds == self._first_seeds
            time_limits = np.where(first, self._first_limits, self.task_env.horizon).reshape(self.shape)
        if time_limits is not None:
            done = done | (transition.s.step.reshape(self.shape) >= time_limits)
        result = StepResult(self.obs, np.zeros(self.shape), terminated, done, self.masks, np.zeros(self.shape, bool))
        ended = done.ravel() if live is None else done.ravel() & live
        step, restarting = UnpaidStep(transition, ended, {}), ended.nonzero()[0]
        if len(restarting):
            result.succeeded[...] = (ended & self.task_env.succeeded).reshape(self.shape)
            self._count(step, unlogged)
        if waves:
            # A reward must not fail on the row of an env that is not playing, so that gets one of an env that is.
            rows = np.where(waves.idle, live.argmax(), np.arange(len(live)))  # type: ignore[union-attr,arg-type]
            step = step._replace(transition=rows_of([transition], rows, self.task_env.names), idle=waves.idle)
            result = result._replace(idle=waves.idle.reshape(self.shape))
            over, restarting = waves.after_step(ended, self._live)
            step, result = step._replace(done=over), result._replace(done=over.reshape(self.shape))
        self._unpaid.append(step)
        self._next_episodes(restarting)
        return result

    def _count(self, step: UnpaidStep, unlogged: np.ndarray | None) -> None:
        """Keep the outcomes that the curve or a recorder wants, of the episodes that a step has ended."""
        logged = self._logged & step.done & (True if unlogged is None else ~unlogged.ravel())
        for env in (logged & self._waves.first if self._waves else logged).nonzero()[0].tolist():
            step.outcomes[env] = self.task_env.outcome(env)
        for k, recorder in self.recorders.items():
            for own_env in step.done[self.envs_of(k)].nonzero()[0].tolist():
                recorder.end_episode(own_env, self.task_env.outcome(k * self.shape[1] + own_env))

    def pay(self) -> Array:
        """The rewards of the steps that are still unpaid, of shape (K, steps, envs)."""
        steps, self._unpaid = self._unpaid, []
        rewards, width = np.zeros((self.shape[0], len(steps), self.shape[1])), self.shape[1]
        for k, manager in enumerate(self.rewards):
            if k not in self.dismissed:
                try:
                    rewards[k] = manager.pay(steps, range(k * width, (k + 1) * width))
                except RewardFault as fault:
                    self.dismiss(k, fault)
        heartbeat(max(manager.steps for manager in self.rewards))
        return rewards

    def _seen(self) -> tuple[np.ndarray, np.ndarray]:
        return to_numpy(self.obs), np.zeros((*self.shape, 0), bool) if self.masks is None else self.masks

    def repeat(
        self, actions: Array, count: int, gamma: float, time_limits: np.ndarray, unlogged: np.ndarray
    ) -> tuple[StepResult, np.ndarray]:
        """`count` steps under the same actions, as one. Gives its discounted rewards, and the discount of what follows.

        If an episode ends among them, the rest are the first steps of the next, and belong to no transition.
        """
        result = self.step(actions, time_limits, unlogged)
        discounts = np.full(self.shape, gamma)
        for _ in range(count - 1):
            later, going = self.step(actions, time_limits, unlogged), ~result.done
            later = later._replace(rewards=result.rewards + discounts * later.rewards)
            result = StepResult(*(_where(going, new, old) for new, old in zip(later, result, strict=True)))
            discounts = np.where(going, gamma * discounts, discounts)
        return result, discounts * ~result.terminated

    def dismiss(self, k: int, fault: RewardFault | None = None) -> None:
        if fault and k not in self.dismissed:
            self.faults[k] = fault
        self.dismissed.add(k)
        self._live = np.repeat([trial not in self.dismissed for trial in range(self.shape[0])], self.shape[1])
        if fault and not self._live.any():
            raise fault

    def state_dict(self, k: int) -> dict[str, Any]:
        """The episodes that trial k has under way."""
        if self._waves:
            return {"seeds": self._seeds[self.envs_of(k)] + 1, "lengths": np.zeros(0)}
        lengths = self.task_env.state.step[self.envs_of(k)]
        # At least one step, so that the arrays have their shape.
        recent = list(self._history)[-max(lengths.max(), 1) :]
        checksums, actions = (to_numpy(self.xp.stack([step[part][k] for step in recent])) for part in (0, 1))
        before_start = np.arange(len(recent), 0, -1)[:, None] > lengths
        checksums[before_start] = actions[before_start] = 0
        return {"seeds": self._seeds[self.envs_of(k)], "lengths": lengths, "checksums": checksums, "actions": actions}

    def resume(self, states: Sequence[dict[str, Any]], policies: Sequence[NumpyPolicy]) -> None:
        """Replay the episodes that were under way, which takes each trial the sum of its `lengths` in env steps.

        They start one after another, so that all arrive together. An env that does not repeat its episode is played
        for the same number of steps by its trial's policy, so it too goes on from that far into an episode.
        """
        if "actions" not in states[0]:  # Episodes that cannot be rebuilt begin anew.
            self._seeds = np.concatenate([state["seeds"] for state in states])
            self._reset(np.arange(self.task_env.num_envs))
            for reward in self.rewards:
                reward.forget_returns()
            return
        self._seeds = np.concatenate([state["seeds"] for state in states])
        lengths = np.stack([state["lengths"] for state in states])
        actions = np.zeros((len(states), *states[0]["actions"].shape[1:]), states[0]["actions"].dtype)
        strayed, rng = np.zeros(self.shape, bool), np.random.default_rng(self._seeds)
        for left in range(lengths.max(), 0, -1):
            self._reset(starting := np.flatnonzero(lengths == left))
            self._clear_memory(starting)
            live, checksums = lengths >= left, to_numpy(self.obs @ self._checksum)
            started = np.flatnonzero(live.any(axis=1)).tolist()
            for k in started:
                actions[k] = states[k]["actions"][-left]
                strayed[k] |= live[k] & ~np.isclose(checksums[k], states[k]["checksums"][-left], atol=1e-4)
                if strayed[k].any():
                    masks = None if self.masks is None else self.masks[k, strayed[k]]
                    actions[k, strayed[k]] = policies[k].act(to_numpy(self.obs[k])[strayed[k]], rng, masks)
            transition = self._step(self.asarray(actions.copy()), live.ravel())
            for k in started:
                self._rebuild_memory(k, transition, live[k])
            self._next_episodes(ended := np.flatnonzero(transition.done & live.ravel()))
            self._clear_memory(ended)
        self._reset(starting := np.flatnonzero(lengths == 0))
        self._clear_memory(starting)

    def _clear_memory(self, envs: np.ndarray) -> None:
        trials, own_envs = np.divmod(envs, self.shape[1])
        for k in set(trials.tolist()):
            self.rewards[k].reset(own_envs[trials == k])

    def _rebuild_memory(self, k: int, transition: Transition, live: np.ndarray) -> None:
        # The rows of an env that has not started mean nothing and could break the reward, so it gets a live env's.
        envs = self.envs_of(k)
        rows = np.where(live, envs, envs[live.argmax()])
        try:
            self.rewards[k].terms(rows_of([transition], rows, self.rewards[k].reads))
        except RewardFault as fault:
            self.dismiss(k, fault)

    def _step(self, actions: Array, live: np.ndarray | None) -> Transition:
        # A dismissed policy's NaN must not reach a simulator that steps every env.
        for k in self.dismissed:
            actions[k] = 0
        self._history.append((self.obs @ self._checksum, actions))
        transition = self.task_env.step(self.task_env.actions.decode(actions.reshape(self.task_env.num_envs, -1)), live)
        self.obs = self.task_env.obs.reshape(*self.shape, -1)
        return transition

    def _next_episodes(self, envs: np.ndarray) -> None:
        if len(envs):
            self._seeds[envs] = (self._seeds[envs] + self.shape[1]) % 2**31
            self._reset(envs)

    def _reset(self, envs: np.ndarray) -> None:
        seeded = envs
        if self._reseedable:
            first = self._seeds[envs] == self._first_seeds[envs]
            seeded, later = envs[first], envs[~first]
            if len(later):
                self._reseedable.reseed(later, self._seeds[later].tolist())
                self._reset_sim(later, None)
        if len(seeded):
            self._reset_sim(seeded, self._seeds[seeded].tolist())

    def _reset_sim(self, envs: np.ndarray, seeds: list[int] | None) -> None:
        self.task_env.restart(envs, seeds)
        self.obs = self.task_env.obs.reshape(*self.shape, -1)

    def envs_of(self, k: int) -> np.ndarray:
        return np.arange(k * self.shape[1], (k + 1) * self.shape[1])


def time_limits(steps: float, horizon: int, envs: int) -> np.ndarray:
    """For envs whose training episodes are cut after `steps`. A few go on, so that what comes late is learned too."""
    limits = np.full(envs, min(int(steps), horizon))
    limits[::WHOLE_EVERY] = horizon
    return limits


def to_numpy(array: Array) -> np.ndarray:
    return array if isinstance(array, np.ndarray) else array.detach().cpu().numpy()


def _where(envs: np.ndarray, new: Array, old: Array) -> Any:
    return None if new is None else np.where(envs if new.ndim == 2 else envs[..., None], to_numpy(new), to_numpy(old))
