"""Many envs of a simulator whose arrays are tensors, stepped without waiting for its device.

A reward runs on the device if its code can and agrees there with NumPy, and else on the host once a rollout. The same
goes for the task's fields and measures, as one.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium.vector import AutoresetMode

from ..data.episodes import Episode
from ..envs.device import NumpyAdapter, ResetsByMask
from ..envs.device_array import DeviceArray, to_device, to_host
from ..envs.device_task_env import DeviceTaskEnv, converted, converted_reading, wrapped, wrapped_step
from ..envs.loading import Loader
from ..envs.seeding import derive_seeds
from ..envs.sim import Reading, Stepped
from ..envs.task_env import TaskEnv, Transition
from ..errors import RewardFault
from ..reward.sandbox import LARGEST
from ..status import heartbeat
from ..task.settings import EpisodeRules, Measure, Task
from .device_check import agrees, can_run, follows_alike, from_bank, play_at_random, states_of
from .reward_manager import CurveLog, RewardManager, UnpaidStep, rows_of
from .vec_env import Array, StepResult, VecEnv


class RawStep(NamedTuple):
    """What the simulator did in one step, and the starts of the episodes that followed those that are `done`."""

    actions: Any
    stepped: Stepped
    done: Any
    starts: Reading | None


def open_device_vec_env(
    host: TaskEnv, rewards: Sequence[RewardManager], seeds: Sequence[int], bank: Sequence[Episode], iteration: int
) -> VecEnv:
    """A plain `VecEnv` if the host is needed at every step, to end episodes or to make the policy's input."""
    task, sim, reads = host.task, host.sim, host.needs & set(host.names)
    assert isinstance(sim, NumpyAdapter)
    if not (task.probed.resets_singly or _ends_its_own_episodes(task, sim)):
        return VecEnv(host, rewards, seeds)
    start, steps = play_at_random(host)
    ends_only = replace(task, measure=Measure(), rules={}, episode=replace(task.episode, end_on=[]))
    ends_only = replace(ends_only, fields={name: spec for name, spec in task.fields.items() if spec.source})
    formulas_agree = all(
        not formula.nan_expected and agrees(formula.program, from_bank(bank, formula.reads), sim.inner.device)
        for formula in host.formulas
    )
    on_device = formulas_agree and follows_alike(task, sim, reads, start, steps)
    can_step = on_device or (not task.episode.end_on and follows_alike(ends_only, sim, (), start, steps))
    played = states_of(TaskEnv(task, sim, Loader(task), reads), start, steps)
    # These are new, as the checks have run the task's code. The last to be made selects the simulator's fields.
    if not can_step:
        return VecEnv(TaskEnv(task, sim, Loader(task), reads), rewards, seeds)
    stepping = DeviceTaskEnv(task if on_device else ends_only, sim, reads if on_device else ())
    late = None if on_device else TaskEnv(task, sim, Loader(task), reads)
    device_rewards = [
        on_device and can_run(reward, [*played, *from_bank(bank, reward.reads)], sim.inner.device) for reward in rewards
    ]
    return DeviceVecEnv(stepping, late, rewards, device_rewards, derive_seeds(1, *seeds, iteration, "train")[0])


class DeviceVecEnv(VecEnv):
    """Its arrays are tensors. A pause ends its episodes: with so many envs, they are too large to store and replay.

    If the task's code cannot run on the device, `task_env` only ends episodes, and `late` follows the same steps on the
    host when they are paid. `on_device` says for each reward where it runs.
    """

    xp = torch
    _cut_at: Any

    def __init__(
        self,
        task_env: DeviceTaskEnv,
        late: TaskEnv | None,
        rewards: Sequence[RewardManager],
        on_device: Sequence[bool],
        seed: int,
    ) -> None:
        self._describe(task_env, rewards)
        self._task_env, self._late, self.on_device, self._seed = task_env, late, on_device, seed
        self._sim: Any = task_env.sim.inner  # type: ignore[attr-defined]
        self._acting = torch.ones(self.shape[0], 1, 1, dtype=torch.bool, device=self._sim.device)
        self._raw: list[RawStep] = []
        self._tallies: list[Any] = []
        self._logged_ids = self.asarray(np.flatnonzero(self._logged))
        for reward, here in zip(rewards, on_device, strict=True):
            if here:
                reward.memory._convert(self._moved)
        self._start()

    def asarray(self, array: Array) -> torch.Tensor:
        return torch.as_tensor(array, device=self._sim.device)

    def step_unpaid(self, actions: Array, time_limits: None = None, unlogged: None = None) -> StepResult:  # type: ignore[override]
        task_env = self._task_env
        # A dismissed policy's NaN must not reach the simulator.
        chosen = torch.where(self._acting, self.asarray(actions), 0).reshape(task_env.num_envs, -1)
        applied: Any = task_env.actions.decode(DeviceArray(chosen))  # type: ignore[arg-type]
        stepped = wrapped_step(self._sim.step(applied.tensor.to(torch.float32, copy=True), None))
        transition = task_env.follow(applied, stepped)
        next_obs, done = self._obs(), transition.done | (transition.s.step >= self._cut_at)
        self._cut_at = np.where(done, task_env.horizon, self._cut_at)
        if not self._late:
            self._tallies.append(self._tally(task_env, transition).tensor[self._logged_ids])
            self._unpaid.append(UnpaidStep(transition, done, {}))
        if starts := self._reset_where(done):
            task_env.restart(done, reading=starts)
        if self._late:
            self._raw.append(RawStep(applied, stepped, done, starts))
        self.obs = self._obs()
        terminated, ended = (self._moved(flags).tensor.reshape(self.shape) for flags in (transition.s.terminated, done))
        return StepResult(next_obs, None, terminated, ended, None, None)

    def pay(self) -> torch.Tensor:
        """This is where the host waits."""
        self._task_env.require_finite()
        if self._by_masks:
            self._sim.require_healthy()
        tallies = self._follow_on_host(self._late) if self._late else torch.stack(self._tallies).cpu().numpy()
        steps, self._unpaid, self._tallies = self._unpaid, [], []
        done = to_host(np.stack([step.done for step in steps]))
        logged, tracker = np.flatnonzero(self._logged), (self._late or self._task_env).tracker
        for step, ended, (*kept, length, terminated) in zip(steps, done, tallies.transpose(0, 2, 1), strict=True):
            tracked = tracker.with_tallies(kept)
            for at in np.flatnonzero(ended[logged]).tolist():
                step.outcomes[int(logged[at])] = tracked.outcome(at, int(length[at]), bool(terminated[at]))
        rewards = torch.zeros(self.shape[0], len(steps), self.shape[1], dtype=torch.float64, device=self._sim.device)
        for k in sorted(set(range(self.shape[0])) - self.dismissed):
            try:
                rewards[k] = (self._pay_on_device if self.on_device[k] else self._pay_on_host)(k, steps, done)
            except RewardFault as fault:
                self.dismiss(k, fault)
        heartbeat(max(manager.steps for manager in self.rewards))
        return rewards

    def dismiss(self, k: int, fault: RewardFault | None = None) -> None:
        self._acting[k] = False
        super().dismiss(k, fault)

    def state_dict(self, k: int) -> dict[str, Any]:
        return {"seeds": np.array(derive_seeds(self.shape[1], self._seed, k)), "lengths": np.zeros(0)}

    def resume(self, states: Sequence[dict[str, Any]], policies: Sequence[Any]) -> None:
        self._start()
        for reward in self.rewards:
            reward.forget_returns()

    def _start(self) -> None:
        sim, count = self._sim, self.task_env.num_envs
        every = self._moved(np.ones(count, bool))
        self._by_masks = isinstance(sim, ResetsByMask) and sim.use_masks(self._seed)
        start = wrapped(sim.reset_where(every.tensor) if self._by_masks else sim.reset(np.arange(count), [self._seed]))
        self._task_env.restart(every, reading=start)
        if self._late:
            self._late.restart(np.arange(count), reading=_on_host(start, slice(None)))
        self._cut_at, self.obs = self._moved(self._first_limits), self._obs()

    def _moved(self, array: Any) -> Any:
        return to_device(array, self._sim.device)

    def _obs(self) -> torch.Tensor:
        return self._moved(self._task_env.obs).tensor.reshape(*self.shape, -1)

    def _reset_where(self, done: Any) -> Reading | None:
        """A row for every env, or None if none was reset."""
        if self._by_masks:
            return wrapped(self._sim.reset_where(done.tensor))
        # A suite resets envs by their indices, as it does in its own training, and those take a wait.
        if not len(ids := np.flatnonzero(to_host(done))):
            return None
        rows, part = self.asarray(ids), self._sim.reset(ids, None)

        def spread(values: torch.Tensor) -> torch.Tensor:
            return values.new_zeros(len(done), *values.shape[1:]).index_copy_(0, rows, values)

        return wrapped(converted_reading(part, spread))

    @staticmethod
    def _tally(task_env: TaskEnv, transition: Transition) -> Any:
        return np.stack([*task_env.tracker.tallies, transition.s.step, transition.s.terminated], axis=1)

    def _follow_on_host(self, task_env: TaskEnv) -> np.ndarray:
        tallies = []
        for actions, (reading, *ends), done, starts in self._raw:
            transition = task_env.follow(to_host(actions), Stepped(_on_host(reading, slice(None)), *map(to_host, ends)))
            tallies.append(self._tally(task_env, transition)[self._logged])
            self._unpaid.append(UnpaidStep(transition, done := to_host(done), {}))
            if starts and len(ids := np.flatnonzero(done)):
                task_env.restart(ids, reading=_on_host(starts, ids))
        self._raw = []
        return np.stack(tallies)

    def _pay_on_host(self, k: int, steps: list[UnpaidStep], done: np.ndarray) -> torch.Tensor:
        manager, width = self.rewards[k], self.shape[1]
        own = slice(k * width, (k + 1) * width)
        whole = rows_of([step.transition for step in steps], own, manager.reads)
        whole = Transition(*(None if part is None else converted(part, to_host) for part in whole))  # type: ignore[arg-type]
        moved = [
            UnpaidStep(
                rows_of([whole], slice(at * width, (at + 1) * width), manager.reads),
                done[at, own],
                {env - own.start: outcome for env, outcome in step.outcomes.items()},
            )
            for at, step in enumerate(steps)
        ]
        return self.asarray(manager.pay(moved, range(width)))

    def _pay_on_device(self, k: int, steps: list[UnpaidStep], done: np.ndarray) -> torch.Tensor:
        manager, width = self.rewards[k], self.shape[1]
        code, envs = manager.code, range(k * width, (k + 1) * width)
        own = slice(envs.start, envs.stop)
        whole = rows_of([step.transition for step in steps], own, manager.reads)
        if code.remembers:
            each = []
            for step in steps:
                part = rows_of([step.transition], own, manager.reads)
                each.append(code.raw_terms(part.s, part.prev, manager.memory))
                manager.memory._restart(step.done[own])
            raw = {name: self._moved(np.concatenate([terms[name] for terms in each])) for name in each[0]}
        else:
            raw = converted(code.raw_terms(whole.s, whole.prev, code.memory(len(whole.done))), self._moved)
        if not to_host(np.abs(np.stack(list(raw.values()))).max()) < LARGEST:
            code.require_finite(*(converted(part, to_host) for part in (raw, whole.s, whole.prev)))
        terms = manager.shaped(raw)
        values = np.stack(list(terms.values()))
        sums = np.stack([values.sum(1), (values * values).sum(1), values.min(1), values.max(1)], axis=1)
        rewards: Any = values.sum(0).reshape(len(steps), width)
        log = CurveLog(dict(zip(terms, map(tuple, to_host(sums).tolist()), strict=True)), rewards.size)
        manager.record(to_host(rewards), [s._replace(done=d) for s, d in zip(steps, done, strict=True)], envs, log)
        return rewards.tensor


def _ends_its_own_episodes(task: Task, sim: NumpyAdapter) -> bool:
    """And starts the next at once, so that no env ever waits to be reset."""
    uncut = task.horizon == sim.time_limit and task.episode == EpisodeRules()
    return uncut and getattr(sim.inner, "mode", None) is AutoresetMode.SAME_STEP


def _on_host(reading: Reading, rows: np.ndarray | slice) -> Reading:
    return converted_reading(reading, lambda array: to_host(array)[rows])
