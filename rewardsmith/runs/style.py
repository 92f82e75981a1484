"""What people judge a policy by at a glance, as figures: jerk, chatter, effort and time to success.

Each is the value of a rule on the policy's stored episodes, so making it one changes no figure. No stored code is run.
"""

import functools
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

from ..data.description import FieldRange
from ..errors import InputError
from ..files import read_json
from ..task.settings import Rule, Task
from .folder import Candidate, RunFolder
from .layout import EPISODES, RESULT
from .migrate import read_description

# By name, the remark that asks for less of it.
WISHES = {
    "jerk": "Move more smoothly: change the action less from one step to the next.",
    "chatter": "Do not chatter: switch the action back and forth less often.",
    "effort": "Use less effort: keep the actions smaller.",
    "time_to_success": "Succeed sooner.",
}


def style_rules(run: RunFolder) -> dict[str, Rule]:
    """Those of `WISHES` that make sense for the task. Discrete actions have no size, and some tasks no success."""
    path = run.probe_folder / RESULT
    return dict(_rules(path, path.stat().st_mtime_ns))


def style_of(run: RunFolder, candidate: Candidate) -> dict[str, float]:
    """Empty if it has no stored episodes that can be read."""
    path = run.path / (candidate.stage or "") / EPISODES
    with suppress(OSError, InputError):
        if candidate.stage and path.resolve() == path and path.is_file():
            return dict(_values(path, path.stat().st_mtime_ns, tuple(style_rules(run).items())))
    return {}


@functools.lru_cache(64)
def _rules(probe: Path, _modified: int) -> tuple[tuple[str, Rule], ...]:
    env = read_json(probe, parse=lambda result: read_description(result["description"]))
    action = next(each for each in env.fields if each.field.name == "action")
    axes = {0: "", 1: "-1"}.get(rank := len(action.field.shape), str(tuple(range(1, rank + 1))))

    def mean(expression: str) -> Rule:
        return Rule(f"np.mean({expression}, axis={axes})" if axes else expression, better="lower")

    def change(expression: str) -> Rule:
        """No action comes before an episode's first."""
        return Rule(f"{mean(expression).value if axes else f'({expression})'} * (prev.step > 0)", better="lower")

    rules = {"chatter": change("s.action != prev.action")}
    if not env.discrete:
        now, before = (
            f"({state}.action - {middle})" if (middle := _middle(action)) else f"{state}.action"
            for state in ("s", "prev")
        )
        jerk, chatter = change("np.abs(s.action - prev.action)"), change(f"{now} * {before} < 0")
        rules = {"jerk": jerk, "chatter": chatter, "effort": mean("s.action**2")}
    if rule := _time_to_success(env.task):
        rules["time_to_success"] = rule
    return tuple(rules.items())


def _time_to_success(task: Task) -> Rule | None:
    """`s.success` is the test at one step. Where it must last, only the run of passes that ends the episode counts."""
    measure = task.measure
    if not measure.success or measure.success_when == "always":
        return None
    if measure.success_when == "any" and measure.hold == 1:
        return Rule("np.where(s.success, s.step, s.horizon)", by="min", better="lower")
    if measure.success_when == "end" or "success" in task.episode.end_on:
        next_chance = "np.where(s.terminated | s.truncated, s.horizon, s.step + 1)"
        return Rule(f"np.where(s.success, 1, {next_chance})", by="max", better="lower")
    return None


def _middle(action: FieldRange) -> list[float] | float | None:
    """Of each entry's range, unless all lie about zero. Random play shows a range only nearly, so it is rounded."""
    ranges = [(low or 0.0, high or 0.0) for low, high in zip(action.lows, action.highs, strict=True)]
    middle = [float(f"{(low + high) / 2:.2g}") if abs(low + high) > (high - low) / 4 else 0.0 for low, high in ranges]
    return (middle if action.field.shape else middle[0]) if any(middle) else None


@functools.lru_cache(4096)
def _values(path: Path, _modified: int, rules: tuple[tuple[str, Rule], ...]) -> tuple[tuple[str, float], ...]:
    import numpy as np  # `--help` must not wait for it.

    from ..data.episodes import load

    values: dict[str, list[float]] = {name: [] for name, _ in rules}
    for episode in load(path, ["action", "success", "horizon", "terminated", "truncated"]):
        s, prev = ({name: rows[part] for name, rows in episode.rows.items()} for part in (slice(1, None), slice(-1)))
        scope = {"np": np, "s": SimpleNamespace(**s), "prev": SimpleNamespace(**prev)}
        for name, rule in rules:
            values[name].append(float(getattr(eval(rule.value, scope), rule.by)()))
    return tuple((name, float(np.mean(each))) for name, each in values.items() if np.isfinite(each).all())
