"""Making a task's env: choosing its simulator adapter, and filling in what the task file leaves to the env."""

import importlib.util
import sys
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, field, replace
from importlib.metadata import entry_points
from typing import Any, Protocol

import gymnasium as gym
import numpy as np

from ..errors import InputError, suggest
from ..status import LostEpisodes
from ..task.settings import Task, suite_of
from . import ENTRY_POINTS
from .env_checks import copies_are_independent, processes_are_independent, running_statistics
from .from_fields import FieldReader, as_numbers, readers_of, with_initial
from .generic import GenericSim
from .loading import Loader, blame
from .physics_probe import dm_control_names, measured_dt
from .sim import HasCurriculum, Sim, innermost
from .spaces import Actions, Observations
from .task_env import TaskEnv
from .task_fields import name_taken
from .vector import open_vector
from .vector_probe import is_vector, probe_vector
from .wrappers import custom_wrappers

# The module of each of our adapters. They are imported only when needed, as that takes time.
_BUILT_IN = {"batch": ".mujoco_batch", "jax": ".jax_batch", "warp": ".warp_sim", "processes": ".processes"}
# Random steps that are always played to see the types of `from` fields, and the most to find a key or time limit.
_FEWEST_STEPS = 300
_MOST_STEPS = 12_000
# An env may also truncate on leaving its bounds, so a time limit must show in this many episodes.
_TRUNCATIONS = 3


class Adapter(Protocol):
    """A module or object that steps many copies of some envs at once. The env itself still serves exports."""

    def why_not(self, task: Task, make_env: Callable[[], gym.Env]) -> str | None:
        """None if it can run this task's env, its `from` fields included; else the reason."""

    def open_sim(self, task: Task, make_env: Callable[[], gym.Env], num_envs: int) -> Sim: ...


def make_task_env(task: Task, num_envs: int, reads: Collection[str] | None = None) -> TaskEnv:
    """N envs of a task that has been through `complete_task`."""
    loader = Loader(task)
    return TaskEnv(task, open_sim(task, loader, num_envs), loader, reads)


def for_few_envs(task: Task) -> Task:
    """The task on the adapter that suits a few envs: `batch` runs all that Warp does, which is made for thousands."""
    return task.updated("train", sim="batch") if task.train.sim == "warp" else task


def physics_warnings() -> list[str]:
    """What MuJoCo would have printed, since this was last asked, had it not been silenced."""
    if not sys.modules.get("mujoco"):
        return []
    from .mujoco_fields import dropped_contacts

    said = "MuJoCo ran out of memory for contacts and left some out, so bodies may pass through one another."
    return [f'{said} Raise `<size memory="..."/>` in the model\'s XML.'] if dropped_contacts() else []


def open_sim(task: Task, loader: Loader, num_envs: int) -> Sim:
    if suite_of(task):
        from .suites import open_suite  # It imports torch.

        return open_suite(task, num_envs)
    if task.train.sim == "vector":
        return open_vector(task, num_envs)
    make = loader.env_factory()
    sim: Sim
    if task.train.sim == "generic":
        sim = GenericSim.of(task, loader, [make() for _ in range(num_envs)])
    else:
        sim = _load_adapter(task.train.sim).open_sim(task, make, num_envs)
    if "mujoco" in sys.modules:
        from .mujoco_fields import silence_warnings

        silence_warnings()
    return sim


def _load_adapter(name: str) -> Adapter:
    if name == "warp" and importlib.util.find_spec("mujoco_warp") is None:
        raise InputError("missing-extra", "--sim warp needs MuJoCo Warp. Install it with: pip install mujoco-warp")
    if name in _BUILT_IN:
        return importlib.import_module(_BUILT_IN[name], __package__)
    installed = entry_points(group=ENTRY_POINTS)
    if name not in installed.names:
        known = ["auto", "generic", *installed.names, *_BUILT_IN]
        raise InputError("bad-task", f"There is no simulator `{name}`. {suggest(name, known)}")
    try:
        return installed[name].load()
    except Exception as error:
        raise blame("bad-simulator", f"Loading the simulator `{name}`", error) from None


def _choose_adapter(task: Task, make_env: Callable[[], gym.Env], env: gym.Env) -> str:
    """The one that the task asks for; for `auto`, the first that can run `env`, or else `generic`."""
    asked = task.train.sim
    if task.probed.masked and asked not in ("auto", "generic", "processes"):
        raise InputError("bad-task", f"The {asked} adapter cannot run `{task.env}`: it reads no action masks.")
    if asked == "auto" and task.probed.masked:
        return "generic"
    if asked == "auto":
        accepting = (name for name in _worth_asking(env) if _load_adapter(name).why_not(task, make_env) is None)
        return next(accepting, "generic")
    if asked != "generic" and (obstacle := _load_adapter(asked).why_not(task, make_env)):
        raise InputError("bad-task", f"The {asked} adapter cannot run `{task.env}`: {obstacle}.")
    return asked


def _worth_asking(env: gym.Env) -> Iterator[str]:
    """The adapters that `auto` tries. Asking one makes more copies of the env, so ours are asked only if they fit."""
    yield from sorted(entry_points(group=ENTRY_POINTS).names)
    if sys.modules.get("mujoco"):
        from .mujoco_batch import has_batched_copy

        if has_batched_copy(env.unwrapped):
            yield "batch"
    if hasattr(env.unwrapped, "jax_batch"):
        yield "jax"


def complete_task(task: Task, test_copies: bool = True) -> Task:
    """The task with its adapter, its horizon, the starting value of each `from` field and `probed` filled in.

    Without `test_copies`, which takes thousands of steps, it is fit only for a look at one env.
    """
    if suite := suite_of(task):
        # Two envs, or a `from` field without a row for each could pass.
        with closing(open_sim(task, Loader(task), 2)) as own:
            limit, stages = own.time_limit, innermost(own)
            curriculum = stages.curriculum() if isinstance(stages, HasCurriculum) else {}
        return _within_limit(task, limit).updated("train", sim=suite).updated("probed", curriculum=curriculum)
    if task.train.sim == "vector" or is_vector(task):
        return _within_limit(*probe_vector(task))
    loader = Loader(task)
    make = loader.env_factory()
    env = make()
    sim, readers = GenericSim([env], tolerant=True), readers_of(task, loader)
    with closing(sim):
        names = [*sim.fields, *(made.name for reader in readers for made in reader.fields)]
        if repeated := [name for name in names if names.count(name) > 1]:
            raise name_taken(min(repeated))
        defined = [name for name, spec in task.fields.items() if spec.expr]
        renamed = dm_control_names(env, {*names, *defined, *Observations(sim.observation_space).leaves})
        horizon = task.horizon or _shortest(sim.time_limit, task.episode.time_limit)
        seen = _play_at_random(sim, env, task, readers, horizon)
        task = task.updated("probed", dt=measured_dt(sim, env), dm_control=renamed is not None, renamed=renamed or {})
    task = _with_initial_values(
        replace(task, horizon=_checked_horizon(task, horizon or seen.time_limit)), readers, seen
    )
    task = task.updated("probed", masked=sim.masks is not None)
    adapter = _choose_adapter(task, make, env)
    if not test_copies:
        return task.updated("train", sim=adapter)
    if adapter in ("generic", "processes"):
        if custom_wrappers(env) and not task.probed.inherited:
            state = running_statistics(make, task.horizon or 1)
            task = task.updated("probed", wrapper_state=state)
        independent = copies_are_independent(task, loader)
        task = task.updated("probed", shares_simulator=independent is False)
        adapter = "processes" if _needs_processes(task, independent, make) else adapter
    if adapter == "processes" and not processes_are_independent(task):
        problem = "Copies of the env disturb one another even from separate processes, as through one server or file"
        raise InputError("unsupported-env", f"{problem}. Have each copy that the factory makes start its own.")
    return task.updated("train", sim=adapter)


def _within_limit(task: Task, own_limit: int | None) -> Task:
    """With the horizon of a batch, whose own time limit cannot be lifted."""
    if task.horizon and own_limit and task.horizon > own_limit:
        raise shorter_than_horizon(own_limit, task.horizon)
    return replace(task, horizon=_checked_horizon(task, task.horizon or _shortest(own_limit, task.episode.time_limit)))


def with_own_dt(task: Task) -> Task:
    """A completed task whose `env_kwargs` have changed, which may change how long a step takes."""
    if task.probed.dt is None:
        return task
    with closing(GenericSim([env := Loader(task).env_factory()()], tolerant=True)) as sim:
        return task.updated("probed", dt=measured_dt(sim, env))


def _shortest(*limits: int | None) -> int | None:
    return min(filter(None, limits), default=None)


def shorter_than_horizon(limit: int, horizon: int) -> InputError:
    return InputError(
        "bad-task",
        f"`horizon` is {horizon}, but the env itself truncates episodes after {limit} steps. Set `horizon` to that, "
        "or lengthen the env's own limit. If that is an event which a policy can avoid, name it in `episode.end_on`.",
    )


def _needs_processes(task: Task, independent: bool | None, make: Callable[[], gym.Env]) -> bool:
    """Copies that disturb one another do. So do those that could not be tested, unless the task names an adapter."""
    obstacle = _load_adapter("processes").why_not(task, make)
    if independent is False and obstacle:
        shared = "Copies of the env in one process disturb one another, as if they shared a simulator"
        raise InputError("unsupported-env", f"{shared}. Each could have a process of its own, but {obstacle}.")
    return independent is False or (independent is None and task.train.sim == "auto" and not obstacle)


@dataclass
class _RandomPlay:
    """What random play showed: each reader's values, the keys of `info` and `obs`, and how episodes ended."""

    values: dict[str, list[Any]]
    # For each reader, the steps after a reset at which it gave nothing: before its episode's first value, and after.
    late: Counter[str] = field(default_factory=Counter)
    gaps: Counter[str] = field(default_factory=Counter)
    keys: set[str] = field(default_factory=set)
    truncated_at: list[int] = field(default_factory=list)
    longest: int = 0

    @property
    def time_limit(self) -> int | None:
        return self.longest if set(self.truncated_at) == {self.longest} else None


def _with_initial_values(task: Task, readers: list[FieldReader], seen: _RandomPlay) -> Task:
    task = with_initial(task, readers, seen.values, seen.keys)
    fields, without_initial = task.fields, task.probed.without_initial
    held = [name for name in without_initial if not fields[name].max_items and _is_measurement(name, seen)]
    if name := next((name for name in held if seen.late[name]), None):
        problem = f"The field `{name}` has no value in the first steps of an episode, and 0 would be a made-up one."
        raise InputError("bad-field", f"{problem} Set its `initial`.")
    return task.updated("probed", held=held)


def _is_measurement(name: str, seen: _RandomPlay) -> bool:
    """A real number that most steps give. The absence of a flag, a count or a rare event means zero."""
    values = as_numbers(name, seen.values[name])
    return len(values) > seen.late[name] + seen.gaps[name] and bool(np.any(values != np.rint(values.astype(float))))


def _checked_horizon(task: Task, horizon: int | None) -> int:
    if horizon is None:
        raise InputError("no-horizon", "The env has no fixed time limit. Set `horizon`, the most steps in an episode.")
    if task.measure.success and task.measure.hold > horizon:
        raise InputError(
            "bad-task", f"`measure.hold` is {task.measure.hold}, but episodes last {horizon} steps at most."
        )
    return horizon


def _play_at_random(
    sim: GenericSim, env: gym.Env, task: Task, readers: list[FieldReader], horizon: int | None
) -> _RandomPlay:
    """Play at random until every reader has had a value and, lacking a `horizon`, the env has shown its own."""
    rng, actions, only = np.random.default_rng(0), Actions(sim.action_space), np.arange(1)
    seen = _RandomPlay({reader.name: [] for reader in readers})
    length: int | None = None
    given: set[str] = set()
    lost = LostEpisodes()
    for step in range(_MOST_STEPS):
        if starting := length is None:
            faults, length = sim.reset(only, None if step else [0]).lost, 0
            lost.started += 1
            given.clear()
        else:
            stepped = sim.step(actions.sample(rng, 1, sim.masks))
            faults, length = stepped.reading.lost, (length or 0) + 1
            seen.longest = max(seen.longest, length)
            seen.truncated_at += [length] if stepped.truncated[0] and not faults else []
            length = None if stepped.terminated[0] or stepped.truncated[0] or length == horizon else length
        if faults:
            lost.note(faults[0], None)
            continue
        obs, info = sim.returned[0]
        seen.keys.update(str(key) for table in (obs, info) if isinstance(table, Mapping) for key in table)
        for reader in readers:
            value = reader.raw(obs, info, env.unwrapped)
            if value is None:
                (seen.gaps if reader.name in given else seen.late)[reader.name] += not starting
            else:
                given.add(reader.name)
                collection = task.fields[reader.name].max_items
                seen.values[reader.name] += reader.items(value).values() if collection else [value]
        awaited = [name for name, values in seen.values.items() if not values and task.fields[name].initial is None]
        timed = horizon or len(seen.truncated_at) >= _TRUNCATIONS
        if timed and not awaited and not starting and step >= (_FEWEST_STEPS if readers else 1):
            break
    return seen
