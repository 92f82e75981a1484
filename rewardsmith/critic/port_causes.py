"""Why a port differs, from playing its episodes again in the real env: chance, or a value that no field has."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum
from operator import attrgetter
from typing import Any

import numpy as np

from ..data.description import Description
from ..data.episodes import Episode
from ..envs.generic import GenericSim
from ..envs.loading import Loader
from ..envs.play import play
from ..envs.task_env import TaskEnv
from ..reward.sandbox import GuardedReward
from ..task.field import identifier
from ..workers.job import Context, job
from .env_source import PAYS, is_plumbing
from .explore import actions_of
from .native import load_native, native_rewards
from .port_checks import follows
from .stepwise import Payments, differing

_MOST_EPISODES, _MOST_STEPS = 8, 2000
_LARGEST, _MOST_ATTRIBUTES, _MOST_LINES = 32, 100, 5
# Values by the `from` expression that reads them, with a row for each step.
Sources = dict[str, np.ndarray]


@dataclass(frozen=True)
class Cause:
    """`text` is for the user. It is `hopeless` if no code could equal the env's reward with the task's fields."""

    text: str = ""
    hopeless: bool = False


@job("driver")
def find_cause(context: Context, env: Description, source: str) -> Cause:
    task, reward = env.task, GuardedReward(source, env.names)
    stored = load_native(context.inputs["explored"], task)
    chosen = _worth_replaying(Payments(reward, stored, task), Payments(None, stored, task))
    loader = Loader(task)
    sim = GenericSim.of(task, loader, [real := loader.env_factory()()])
    with TaskEnv(task, sim, loader) as task_env:
        task_env.records_native = True
        watch = _Watch(sim, real.unwrapped, env.source)
        played = [watch.replay(task_env, episode, reseeded=False) for episode in chosen]
        unfielded = _unfielded(played)
        for episode, (first, seen) in zip(chosen, played, strict=True):
            second, seen_again = watch.replay(task_env, episode, reseeded=True)
            if (at := _first_disagreement(first, second)) is not None:
                both = [key for key in unfielded if key in seen_again]
                changed = [key for key in both if not np.array_equal(seen[key][at], seen_again[key][at])]
                return Cause(_by_chance(first, second, at) + _lines(env, changed, "These differed too"), hopeless=True)
    episodes = [episode for episode, _ in played]
    gap = native_rewards(episodes) - Payments(reward, episodes, task).values
    fits = {key: _explained(values, gap) for key, values in unfielded.items()}
    ranked = sorted(fits, key=lambda key: -fits[key])
    if exact := [key for key in ranked if fits[key] > 0.999]:
        return Cause(_lines(env, exact, "The difference follows a value that no field has").strip())
    read = _names_in_reward_code(env.source)
    likely = [key for key in ranked if _last_name(key) in read]
    return Cause(_lines(env, likely, "The env's reward may need these values, which no field has").strip())


def _worth_replaying(port: Payments, native: Payments) -> list[Episode]:
    """The shortest episodes in which they differ, each from another start."""
    flags = np.split(differing(port, native), np.cumsum([len(episode) for episode in port.episodes])[:-1])
    wrong = sorted((e for e, own in zip(port.episodes, flags, strict=True) if own.any()), key=len, reverse=True)
    chosen = sorted({episode.seed: episode for episode in wrong}.values(), key=len)[:_MOST_EPISODES]
    return [episode for at, episode in enumerate(chosen) if sum(map(len, chosen[:at])) < _MOST_STEPS]


class _Watch:
    """Reads, after each step, the numbers in `info` and those attributes of the env that its `source` names."""

    def __init__(self, sim: GenericSim, env: Any, source: str) -> None:
        self._sim, self._env = sim, env
        self._names = list(dict.fromkeys(re.findall(r"\.(?!__)([A-Za-z_]\w*)", source)))
        self._getters: dict[str, Callable[[Any], Any]] | None = None

    def replay(self, task_env: TaskEnv, episode: Episode, reseeded: bool) -> tuple[Episode, Sources]:
        """If `reseeded`, it starts as before, but the env draws other random numbers from there."""
        actions, seen = actions_of(episode), list[Sources]()

        def player(_: np.ndarray, step: np.ndarray, __: np.ndarray) -> np.ndarray:
            if step[0]:
                seen.append(self._read())
            elif reseeded:
                self._sim.reseed(np.arange(1), [episode.seed + 1])
            return task_env.actions.clip(actions[np.minimum(step, len(actions) - 1)])

        [again] = play(task_env, [episode.seed], player, episode.source)
        seen.append(self._read())
        shapes = {key: value.shape for step in seen for key, value in step.items()}
        rows = {key: [step.get(key, np.zeros(shape)) for step in seen] for key, shape in shapes.items()}
        return again, {key: np.array(own) for key, own in rows.items() if len({row.shape for row in own}) == 1}

    def _read(self) -> Sources:
        if self._getters is None:
            paths = sorted(self._paths(self._env, ""), key=lambda path: path.count("."))[:_MOST_ATTRIBUTES]
            self._getters = {f"env.{path}": attrgetter(path) for path in paths}
        values = dict(_entries("info", self._sim.returned[0][1]))
        for key, getter in self._getters.items():
            with suppress(Exception):  # A property of the env's may raise anything.
                values.update(_entries(key, getter(self._env)))
        return values

    def _paths(self, holder: Any, prefix: str) -> Iterator[str]:
        for name in self._names:
            with suppress(Exception):
                value = getattr(holder, name)
                if any(_entries("", value)):
                    yield prefix + name
                elif not (callable(value) or is_plumbing(type(value).__module__) or value is self._env):
                    yield from self._paths(value, f"{prefix}{name}.") if prefix.count(".") < 2 else ()


def _entries(key: str, value: Any) -> Iterator[tuple[str, np.ndarray]]:
    if isinstance(value, Mapping) and len(value) <= _LARGEST and key.count("[") < 3:
        for name, entry in value.items():
            yield from _entries(f"{key}[{name!r}]", entry) if isinstance(name, str) else ()
    elif isinstance(value, Enum):
        yield from _entries(f"{key}.value", value.value)
    elif isinstance(value, int | float | np.generic | np.ndarray | list | tuple):
        with suppress(ValueError, TypeError):
            if (array := np.array(value)).dtype.kind in "biuf" and 0 < array.size <= _LARGEST:
                yield key, array.astype(float).ravel()


def _unfielded(played: Sequence[tuple[Episode, Sources]]) -> Sources:
    """The values that vary, are no entry of a field, and are not the reward itself."""
    episodes = [episode for episode, _ in played]
    parts = [[rows[1:].reshape(len(e), -1) for rows in e.rows.values()] for e in episodes]
    fields = np.concatenate([np.concatenate(own, axis=1, dtype=float) for own in parts])
    rewards, later = native_rewards(episodes), np.concatenate([np.arange(len(e)) > 0 for e in episodes])
    widths = {key: values.shape[1] for _, seen in played for key, values in seen.items()}
    found: Sources = {}
    for key, width in widths.items():
        with suppress(ValueError):  # Its shape changes.
            values = np.concatenate([seen.get(key, np.zeros((len(e), width))) for e, seen in played])
            new = [
                np.ptp(column) > 0 and not np.isclose(fields, column[:, None], 1e-6, 1e-9).all(axis=0).any()
                for column in values.T
            ]
            total = follows(np.diff(values, axis=0, prepend=0)[later], rewards[later])
            is_reward = PAYS.search(key) and (follows(values, rewards) or total)
            found |= {key: values} if any(new) and np.isfinite(values).all() and not is_reward else {}
    return found


def _first_disagreement(first: Episode, second: Episode) -> int | None:
    """The first step that pays differently although every field has been the same so far."""
    rewards = native_rewards([first]), native_rewards([second])
    for at in range(min(len(first), len(second))):
        if not all(
            np.array_equal(rows[at : at + 2], second.rows[name][at : at + 2]) for name, rows in first.rows.items()
        ):
            return None
        if not np.isclose(rewards[0][at], rewards[1][at], 1e-5, 1e-7):
            return at
    return None


def _by_chance(first: Episode, second: Episode, at: int) -> str:
    paid = " and then ".join(f"{native_rewards([episode])[at]:.7g}" for episode in (first, second))
    return (
        f"The env's reward is random, or remembers earlier episodes: played twice with the same fields throughout, "
        f"step {at + 1} from seed {first.seed} paid {paid}. No code can equal that."
    )


def _explained(values: np.ndarray, gap: np.ndarray) -> float:
    """The share of the gap's variance that simple functions of the values account for. 0 on too few steps."""
    x = np.concatenate([np.ones((len(gap), 1)), values, values**2, np.abs(values), values != 0], axis=1)
    if len(gap) < 2 * x.shape[1] or not gap.var():
        return 0.0
    return float(1 - np.var(gap - x @ np.linalg.lstsq(x, gap, rcond=None)[0]) / gap.var())


def _names_in_reward_code(source: str) -> set[str]:
    """The words of the functions that speak of a reward, and of those that they name."""
    functions = [(part.partition("(")[0], part) for part in re.split(r"\bdef ", source.partition("# Values in")[0])[1:]]
    functions = [(name, text) for name, text in functions if name not in ("__init__", "reset")]
    words = {word for _, text in functions if PAYS.search(text) for word in re.findall(r"\w+", text)}
    return words | {word for name, text in functions if name in words for word in re.findall(r"\w+", text)}


def _last_name(key: str) -> str:
    return str(re.findall(r"\w+", key.removesuffix(".value"))[-1])


def _lines(env: Description, keys: list[str], opening: str) -> str:
    """What to add to the task file."""
    if not keys:
        return ""
    hidden = {spec.source: name for name, spec in env.task.fields.items() if spec.hidden}
    taken, lines = {*env.names, *env.task.fields}, []
    for key in keys[:_MOST_LINES]:
        name = identifier(_last_name(key))
        while name in taken:
            name = f"env_{name}"
        taken.add(name)
        shown = f"# `{hidden[key]}` has {key}, but is hidden" if key in hidden else f'{name} = {{ from = "{key}" }}'
        lines.append(f"\n  {shown}")
    return f"\n{opening}. Add what it needs under [fields] in the task file, and port again:{''.join(lines)}"
