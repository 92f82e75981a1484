"""The worker's jobs behind `port`: steps to show a model, and whether its code equals the env's own reward."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from ..data.description import COMMON_FIELDS, Description
from ..data.episodes import Episode, evenly
from ..data.relevance import fields_to_trace
from ..errors import Finding, RewardFault
from ..reward.sandbox import GuardedReward
from ..reward.source import may_read, names_read
from ..reward.spec import RewardSpec
from ..workers.job import Context, job
from .dry_run import ConditionTracer, DryRun
from .env_source import PAYS
from .error_checks import ERROR_CHECKS
from .native import load_native, native_rewards
from .stepwise import Payments, StepComparison, compare_steps, differing

MOST_STEPS_SHOWN = 5
_CHARACTERS_A_STEP = 3000
# A list of more fields than this takes up much of the prompt itself.
_MANY_FIELDS = 100
_LARGEST_SHOWN = 128


@dataclass(frozen=True)
class Original:
    """A few `steps` as text, and the fields that hold the env's reward itself, which a port may not read."""

    steps: list[str]
    copies: list[str]


@dataclass(frozen=True)
class PortCheck:
    """Either the code's `errors`, or its `comparison` with the env's reward.

    Where they differ, `steps` shows some such steps, and `pattern` says what they have in common, if anything. It is
    `misweighted` if other weights for its terms would make it equal.
    """

    errors: list[Finding] = field(default_factory=list)
    comparison: StepComparison | None = None
    mean_difference: float = 0.0
    steps: list[str] = field(default_factory=list)
    pattern: str = ""
    misweighted: bool = False
    terms: list[str] = field(default_factory=list)
    endings: dict[str, int] = field(default_factory=dict)
    not_covered: list[str] = field(default_factory=list)


@job("driver")
def describe_original(context: Context, env: Description) -> Original:
    """The steps are a usual one, those that pay least and most, and one for each way to end early."""
    native = Payments(None, load_native(context.inputs["explored"], env.task), env.task)
    order, copies = np.argsort(native.values, kind="stable"), _copies(env, native.episodes)
    lasts = zip(native.episodes, np.cumsum([len(episode) for episode in native.episodes]) - 1, strict=True)
    ends = {episode.outcome.ending: last for episode, last in lasts if episode.outcome.terminated}
    chosen = list(dict.fromkeys([order[len(order) // 2], order[0], order[-1], *ends.values()]))[:MOST_STEPS_SHOWN]
    names = [name for name in dict.fromkeys([*fields_to_trace(env), "action", *env.names]) if name not in copies]
    return Original([_step_text(native, None, step, names) for step in chosen], copies)


@job("driver")
def check_port(context: Context, env: Description, source: str, copies: list[str]) -> PortCheck:
    folder, tracer = context.inputs["explored"], ConditionTracer()
    if read := [name for name in copies if may_read(source, [name])]:
        message = f"It reads `{read[0]}`, which holds the env's own reward. A copy of that is no port."
        return PortCheck([Finding("contract", message, "Compute each term from the other fields.")])
    try:
        run = DryRun(env, RewardSpec(source), [folder])
        for check in ERROR_CHECKS:
            if errors := list(check(run)):
                return PortCheck(errors)
        episodes = load_native(folder, env.task)
        port, native = Payments(run.reward, episodes, env.task), Payments(None, episodes, env.task)
        Payments(GuardedReward(source, env.names, tracer.visit, tracer.hooks), episodes, env.task)
    except RewardFault as fault:
        return PortCheck([fault.finding])
    comparison, differs = compare_steps(port, native), differing(port, native)
    names = [name for name in dict.fromkeys([*run.reward.reads, *env.names]) if name not in copies]
    weights = _other_weights(port, native) if differs.any() else ""
    return PortCheck(
        comparison=comparison,
        mean_difference=float(np.abs(port.values - native.values).mean()),
        steps=[_step_text(native, port, step, names) for step in _telling_steps(port, native, differs)],
        pattern=weights or _pattern(episodes, differs),
        misweighted=bool(weights),
        terms=list(port.terms),
        endings=dict(Counter(episode.outcome.ending for episode in episodes)),
        not_covered=list(_not_covered(env, port, tracer)),
    )


def _copies(env: Description, episodes: Sequence[Episode]) -> list[str]:
    """Fields that are the reward, or its running total. `distance` is not one just because the reward is minus it."""
    rewards, specs, copies = native_rewards(episodes), env.task.fields, []
    for name in (name for name in env.names if name not in COMMON_FIELDS):
        spec = specs.get(name)
        origin = [spec, *(other for key, other in specs.items() if spec and spec.expr and may_read(spec.expr, [key]))]
        named = PAYS.search(" ".join([name, *(each.source or "" for each in origin if each)]))
        rows = [episode.rows[name].reshape(len(episode) + 1, -1).astype(float) for episode in episodes]
        values = np.concatenate([own[1:] for own in rows])
        if named:
            changes = np.concatenate([np.diff(own, axis=0)[1:] for own in rows])
            later = np.concatenate([native_rewards([episode])[1:] for episode in episodes])
            copies += [name] if follows(values, rewards) or follows(changes, later) else []
        elif spec and spec.source and len(np.unique(rewards)) > 2:
            copies += [name] if np.isclose(values, rewards[:, None], 1e-6, 1e-9).all(axis=0).any() else []
    derived = [name for name, spec in specs.items() if spec.expr and (names_read(spec.expr) or set()) & {*copies}]
    return list(dict.fromkeys([*copies, *(name for name in derived if name in env.names)]))


def follows(columns: np.ndarray, rewards: np.ndarray) -> bool:
    """Whether one of the `columns` is the reward, up to a scale and an offset."""
    if len(rewards) < 3 or np.ptp(rewards) == 0:
        return False
    x, y = np.nan_to_num(columns, posinf=0, neginf=0), rewards - rewards.mean()
    x = x - x.mean(axis=0)
    return bool(((y @ x) ** 2 > (1 - 1e-9) * (y @ y) * (x**2).sum(axis=0)).any())


def _telling_steps(port: Payments, native: Payments, differs: np.ndarray) -> list[int]:
    """Of the steps that differ: the furthest off each way, and some from across the range between."""
    steps = np.flatnonzero(differs)
    _, first = np.unique(np.round((native.values - port.values)[steps], 9), return_index=True)
    distinct = (
        steps[first] if len(first) >= MOST_STEPS_SHOWN else np.append(steps[first], steps[:: len(steps) // 3 + 1])
    )
    places = evenly(len(distinct), MOST_STEPS_SHOWN) if len(steps) else []
    return list(dict.fromkeys(int(distinct[at]) for at in places))


def _step_text(native: Payments, port: Payments | None, step: int, names: list[str]) -> str:
    """With as many of the fields `names` as fit."""
    episode, row = native.place(step)
    text = f"Step {row} of {episode.source} play. The env pays {native.values[step]:.8g}."
    if port:
        terms = ", ".join(f"{name} {values[step]:.8g}" for name, values in port.terms.items())
        text += f" The port pays {port.values[step]:.8g}: {terms}."
    room = _CHARACTERS_A_STEP if len(names) <= _MANY_FIELDS else _CHARACTERS_A_STEP // 3
    for name in names:
        now, before = (_values_text(episode.rows[name][at]) for at in (row, row - 1))
        line = f"\n  s.{name} = {now}" + ("" if before == now or name == "step" else f"; prev.{name} = {before}")
        text += line if episode.rows[name][row].size <= _LARGEST_SHOWN and len(text + line) <= room else ""
    return text


def _values_text(values: np.ndarray) -> str:
    if np.ndim(values):
        return f"[{', '.join(map(_values_text, values[:_LARGEST_SHOWN]))}]"
    return f"{values:.8g}" if values.dtype.kind == "f" else str(values)


def _other_weights(port: Payments, native: Payments) -> str:
    """What to say if the port's terms, with other weights and a constant, add up to the env's reward."""
    varying = {name: values for name, values in port.terms.items() if np.ptp(values) > 0}
    x, gap = np.stack([*varying.values(), np.ones(len(port.values))], axis=1), native.values - port.values
    *changes, constant = fitted = np.linalg.lstsq(x, gap, rcond=None)[0]
    slack = (port.slack + native.slack) * 2 * max(1.0, np.abs(1 + fitted[:-1]).max(initial=0.0))
    if (np.abs(x @ fitted - gap) > slack).any():
        return ""
    pairs = zip(varying.items(), changes, strict=True)
    said = [f"`{name}` times {round(1 + by, 9):.6g}" for (name, term), by in pairs if (np.abs(by * term) > slack).any()]
    said += [f"{constant:.6g} added at every step"] if abs(constant) > np.median(slack) else []
    return f"The port would be equal with {' and '.join(said)}." if said else ""


def _pattern(episodes: Sequence[Episode], differs: np.ndarray) -> str:
    def flags(name: str) -> np.ndarray:
        return np.concatenate([episode.rows[name][1:] for episode in episodes])

    kinds = {"is the first of an episode": flags("step") == 1}
    kinds |= {
        f"has `s.{name}`": flags(name) for name in ("success", "terminated", "truncated") if name in episodes[0].rows
    }
    shared = [kind for kind, where in kinds.items() if differs.any() and where[differs].all()]
    return f"Every step that differs {' and '.join(shared)}." if shared else ""


def _not_covered(env: Description, port: Payments, tracer: ConditionTracer) -> Iterator[str]:
    """What the stored episodes never put to the test."""
    yield from (f"The term `{name}` was always 0." for name, values in port.terms.items() if not values.any())
    for test, outcome in tracer.unchanged():
        yield f"`{test.text[:120]}`, on line {test.node.lineno}, was always {str(outcome).lower()}."
    outcomes, measure = [episode.outcome for episode in port.episodes], env.task.measure
    if measure.success and not any(outcome.success for outcome in outcomes):
        yield "No stored episode succeeds."
    if measure.fail and not any(outcome.failed for outcome in outcomes):
        yield "No stored episode fails."
    if env.task.probed.masked:
        yield "No action that the env's mask forbids was played, so what the env pays for one was not compared."
    if not measure.defined:
        yield "The task has no measure, so nothing looked for good play."
