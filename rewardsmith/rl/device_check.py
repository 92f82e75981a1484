"""Whether a reward, or a task's own code, runs on a device and gives there what it gives in NumPy."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch

from ..data.episodes import Episode, TransitionBuffer, evenly
from ..envs.device import NumpyAdapter
from ..envs.device_array import to_device, to_host
from ..envs.device_task_env import DeviceTaskEnv, converted, converted_reading
from ..envs.loading import Loader
from ..envs.sim import Reading, Stepped
from ..envs.task_env import TaskEnv, Transition
from ..reward.program import Memory, Program, State, Terms
from ..task.settings import Task
from .reward_manager import RewardManager, rows_of

# Code is compared with NumPy on so many random steps, and on so many batches from the episode bank.
_RANDOM_STEPS, _BANK_BATCHES = 4, 8
# The rows of each such batch. It is a prime, so that it is never mistaken for another axis.
_ROWS = 251

Batches = list[tuple[State, State]]


def play_at_random(host: TaskEnv) -> tuple[Reading, list[tuple[np.ndarray, Stepped]]]:
    """A start, and some steps from it with their actions. It stops at an episode's end, which some envs cannot pass."""
    rng, steps = np.random.default_rng(0), []
    start = host.sim.reset(np.arange(host.num_envs), None)
    for _ in range(_RANDOM_STEPS):
        steps.append((actions := host.random_actions(rng), stepped := host.sim.step(actions)))
        if (stepped.terminated | stepped.truncated).any():
            break
    return start, steps


def _replayed(
    task_env: TaskEnv, start: Reading, steps: list[tuple[np.ndarray, Stepped]], convert: Callable[[Any], Any]
) -> Iterator[Transition]:
    """Every third env then starts again and repeats the first step."""
    start = converted_reading(start, convert)
    task_env.restart(convert(np.ones(task_env.num_envs, bool)), reading=start)
    for at, (actions, (reading, *ends)) in enumerate([*steps, steps[0]]):
        if at == len(steps):
            task_env.restart(convert(np.arange(task_env.num_envs) % 3 == 0), reading=start)
        yield task_env.follow(convert(actions), Stepped(converted_reading(reading, convert), *map(convert, ends)))


def states_of(task_env: TaskEnv, start: Reading, steps: list[tuple[np.ndarray, Stepped]]) -> Batches:
    transitions = list(_replayed(task_env, start, steps, np.array))[:-1]
    rows = np.resize(np.arange(task_env.num_envs), _ROWS)
    return [rows_of([each], rows, task_env.names)[:2] for each in transitions]


def follows_alike(task: Task, sim: NumpyAdapter, reads: Any, start: Reading, steps: list[Any]) -> bool:
    def trace(task_env: TaskEnv, convert: Callable[[Any], Any]) -> list[list[Any]]:
        return [
            list(map(to_host, [*vars(each.s).values(), each.done, task_env.obs, *task_env.tracker.tallies]))
            for each in _replayed(task_env, start, steps, convert)
        ]

    return _same_results(
        lambda: trace(TaskEnv(task, sim, Loader(task), reads), np.array),
        lambda: trace(DeviceTaskEnv(task, sim, reads), lambda array: to_device(array, sim.inner.device)),
    )


def from_bank(bank: Sequence[Episode], names: Any) -> Batches:
    """The bank has no hidden fields."""
    if not bank or not bank[0].rows.keys() >= set(names):
        return []
    buffer = TransitionBuffer(bank, names)
    steps = np.resize(evenly(len(buffer.rows), _ROWS * _BANK_BATCHES), (_BANK_BATCHES, _ROWS))
    return list(map(buffer.states, steps))


def can_run(reward: RewardManager, batches: Batches, device: torch.device) -> bool:
    """A baseline runs no code, and a combiner that learns keeps its state on the host."""
    if reward.spec.is_baseline or reward.spec.stateful:
        return False

    def terms(s: State, prev: State, memory: Memory) -> Terms:
        return reward.shaped(reward.code.raw_terms(s, prev, memory))

    return agrees(reward.code, batches, device, terms)


def agrees(program: Program, batches: Batches, device: torch.device, call: Callable[..., Any] | None = None) -> bool:
    """Code that runs on the device cannot branch on a value, so these batches take the only path through it."""

    def trace(convert: Callable[[Any], Any]) -> list[list[Any]]:
        memory, results = program.memory(_ROWS), []
        memory._convert(convert)
        for at, states in enumerate(batches):
            value = (call or program)(*(converted(state, convert) for state in states), memory)
            results.append(list(map(to_host, value.values() if isinstance(value, dict) else [value])))
            memory._restart(convert(np.arange(_ROWS) % 5 == at))
        return results

    return _same_results(lambda: trace(np.array), lambda: trace(lambda array: to_device(array, device)))


def _same_results(on_host: Callable[[], list[list[Any]]], on_device: Callable[[], list[list[Any]]]) -> bool:
    """Code that raises on either side is left to the host, which explains the fault."""
    try:
        return all(
            ours.shape == theirs.shape and np.allclose(ours, theirs, rtol=1e-6, atol=1e-9, equal_nan=True)
            for steps in zip(on_host(), on_device(), strict=True)
            for ours, theirs in zip(*steps, strict=True)
        )
    except Exception:
        return False
