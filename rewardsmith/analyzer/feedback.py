"""Reward reflection: one training, and what changed from its parent, as text that a model can act on.

The worker's jobs at the end run a reward, or a person's rule, on the policy's stored episodes.
"""

import ast
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from statistics import fmean
from typing import Any

import numpy as np

from ..data import episodes as store
from ..data.description import COMMON_FIELDS, Description
from ..data.episodes import Episode, evenly
from ..data.metrics import CurvePoint, Result, TrainingLog, listed, measures, number
from ..errors import Finding, RewardFault
from ..llm.calls import Calls
from ..llm.provider import Message
from ..prompts import Templates
from ..reward.program import Terms, total
from ..reward.sandbox import GuardedReward
from ..reward.source import constants, fingerprint, parse_python, with_constants
from ..reward.spec import RewardSpec
from ..runs.layout import EPISODES
from ..stats.ranking import clearly_above
from ..task.settings import Parts, Rule
from ..workers.job import Context, job
from .diagnoses import Evidence, diagnose

MOST_TERMS = 12
MOST_FIELDS = 10
MOMENTS = 6
MOST_SHIFTED = 5
MOST_CHARACTERS = 1500
LAST_STEPS = 32
MOST_FIELD_MEANS = 64


def describe_checkpoint(log: TrainingLog) -> list[str]:
    """The result of the checkpoint that was kept, and that of an earlier one if it was clearly better."""
    best, peak, result = log.best, log.peak, log.result
    assert best and result
    endings = ", ".join(f"{share:.0%} {ending}" for ending, share in result.endings.items())
    at_end = ""
    if result.success_at_end is not None and result.success_at_end != result.success:
        at_end = f" (at the last step {result.success_at_end:.2f})"
    kept = f"The checkpoint kept is from step {best.step:,} of {log.env_steps:,}"
    lines = [f"{kept}: {measures(result)}{at_end}. Episodes last {number(result.length)} steps: {endings}."]
    if peak and peak.step < best.step and clearly_above(peak.result, best.result):
        earlier = f"At step {peak.step:,} it had {measures(peak.result)}"
        lines.append(f"{earlier}, and then unlearnt that. A reward is judged by where its training ends.")
    return lines


def describe_curves(log: TrainingLog, parts: Parts) -> list[str]:
    """Those curves that the method's feedback includes."""
    points = [log.curve[index] for index in evenly(len(log.curve), parts.curve_values)]

    def curve(title: str, value_at: Callable[[CurvePoint], float | None]) -> str:
        known = [value for value in map(value_at, log.curve) if value is not None]
        extremes = ""
        if known and "extremes" in parts.feedback:
            extremes = f"; min {number(min(known))}, mean {number(fmean(known))}, max {number(max(known))}"
        return f"- {title}: {_row([value_at(point) for point in points])}{extremes}" if known else ""

    lines = []
    if "curves" in parts.feedback:
        figures = ("success", "fail_rate", "score", "length")
        lines += [curve(f"episode {name.replace('_', ' ')}", partial(_figure, name)) for name in figures]
        lines.append(curve("own return", lambda point: point.own_return))
    names = _largest_terms(log.curve) if "terms" in parts.feedback else []
    for name in names[:MOST_TERMS]:
        seen = [point.terms[name] for point in log.curve if name in point.terms]
        span = f"{number(min(t.low for t in seen))} to {number(max(t.high for t in seen))}"
        lines.append(curve(f"term `{name}`, mean per step", partial(_term_mean, name)) + f" (single steps: {span})")
    if len(names) > MOST_TERMS:
        lines.append(f"- and {len(names) - MOST_TERMS} smaller terms")
    title = "While training (with exploration noise), at step " + _row([point.step for point in points]) + ":"
    return [title, *filter(None, lines)] if lines else []


def _figure(name: str, point: CurvePoint) -> float | None:
    return getattr(point.result, name, None)


def _term_mean(name: str, point: CurvePoint) -> float:
    return point.terms[name].mean if name in point.terms else 0.0


def describe_episode(
    title: str, episode: Episode, terms: Terms, fields: Sequence[str], last: int | None = None
) -> list[str]:
    """How it ended, each term's sum, and a few fields at a few moments: of its `last` steps, if given."""
    outcome = episode.outcome
    score = "" if outcome.score is None else f", score {number(outcome.score)}"
    sums = sorted(((float(values.sum()), name) for name, values in terms.items()), key=lambda pair: -abs(pair[0]))
    top = ", ".join(f"`{name}` {number(value)}" for value, name in sums[:MOST_TERMS])
    first = max(len(episode) - (last or len(episode)), 0)
    moments = [first + at for at in evenly(len(episode) + 1 - first, MOMENTS)]
    lines = [
        f"{title}: {outcome.ending} after {outcome.length} steps{score}, return {number(total(terms).sum())} ({top}).",
        f"- step: {_row(moments)}",
    ]
    shown = [name for name in fields if episode.rows[name][0].size <= 6][:MOST_FIELDS]
    return lines + [f"- {name}: {_field(episode.rows[name], moments)}" for name in shown]


def _field(rows: np.ndarray, moments: Sequence[int]) -> str:
    if rows.ndim > 1:
        return ", ".join(f"[{' '.join(number(float(x)) for x in rows[at].ravel())}]" for at in moments)
    if rows.dtype == bool:
        return f"{_row(rows[moments].astype(float))} (true in {rows[1:].mean():.0%} of steps)"
    return f"{_row(rows[moments])} (lowest {number(rows.min())}, highest {number(rows.max())})"


def _largest_terms(curve: Sequence[CurvePoint]) -> list[str]:
    sizes: dict[str, float] = {}
    for point in curve:
        for name, stats in point.terms.items():
            sizes[name] = sizes.get(name, 0.0) + abs(stats.mean) + stats.sd
    return sorted(sizes, key=lambda name: -sizes[name])


def _row(values: Sequence[float | None] | np.ndarray) -> str:
    return ", ".join("-" if value is None else number(float(value)) for value in values)


@dataclass(frozen=True)
class Trained:
    """`field_means` maps a field's entry to its mean in the policy's episodes, and its range in untrained play."""

    id: str
    code: str
    steps: int
    result: Result
    terms: list[str]
    field_means: Mapping[str, list[float]]


def describe_changes(parent: Trained, child: Trained) -> list[str]:
    budgets = "" if parent.steps == child.steps else f" (trained for {parent.steps:,} and {child.steps:,} steps)"
    behaviour = [
        f"{measures(parent.result)} became {measures(child.result)}{budgets}",
        f"episode length {number(parent.result.length)} became {number(child.result.length)}",
        *_changed_fields(parent, child),
    ]
    return [
        f"Against its parent {parent.id}:",
        f"- code: {'; '.join(_changed_code(parent, child))}",
        f"- behaviour: {'; '.join(behaviour)}",
    ]


def _changed_code(parent: Trained, child: Trained) -> list[str]:
    old, new = constants(parent.code), constants(child.code)
    shared = {name: old[name] for name in new if name in old}
    lists = {
        "added terms": [f"`{name}`" for name in child.terms if name not in parent.terms],
        "removed terms": [f"`{name}`" for name in parent.terms if name not in child.terms],
        "retuned": [
            f"{name:.40} {number(old[name])} to {number(new[name])}" for name in shared if old[name] != new[name]
        ],
    }
    said = [f"{title} {listed(entries)}" for title, entries in lists.items() if entries]
    if fingerprint(with_constants(child.code, shared)) == fingerprint(with_constants(parent.code, shared)):
        return [*said, "nothing else"]
    before, after = (_statements(each.code) for each in (parent, child))
    return [*said, f"{len(after - before)} of its {len(after)} statements are new or rewritten"]


def _statements(code: str) -> set[str]:
    bodies = (node.body for node in ast.walk(parse_python(code)) if isinstance(node, ast.FunctionDef))
    return {ast.dump(statement) for body in bodies for statement in body}


def _changed_fields(parent: Trained, child: Trained) -> list[str]:
    old, new = parent.field_means, child.field_means
    shifts = {
        name: abs(mean - old[name][0]) / max(span, abs(mean), abs(old[name][0]))
        for name, (mean, span) in new.items()
        if name in old and span
    }
    largest = sorted((name for name in shifts if shifts[name] > 0.05), key=lambda name: -shifts[name])
    return [f"mean {name} {number(old[name][0])} became {number(new[name][0])}" for name in largest[:MOST_SHIFTED]]


def read_failures(
    calls: Calls, templates: Templates, values: Mapping[str, Any], key: str, code: str, endings: str
) -> str:
    """What the model makes of `endings`, in one bounded paragraph. `values` describe the task to the template."""
    text = templates.render("failures.md.j2", code=code, endings=endings, **values)
    reply = calls.reply(key, Message("user", text), optional=True)
    return " ".join(reply.text.rpartition("</think>")[2].split())[:MOST_CHARACTERS] if reply and reply.complete else ""


@dataclass(frozen=True)
class Analysis:
    """The parts of the feedback on one training, as lines of text, or else the `finding` that re-scoring met.

    `diagnoses` are (code, text), and `endings` show the last steps of each episode that did not succeed. `terms` are
    the reward's. `habits` maps a field's entry to its mean under the policy, and to its range in untrained play.
    """

    result: list[str] = field(default_factory=list)
    diagnoses: list[tuple[str, str]] = field(default_factory=list)
    curves: list[str] = field(default_factory=list)
    best: list[str] = field(default_factory=list)
    worst: list[str] = field(default_factory=list)
    endings: list[list[str]] = field(default_factory=list)
    terms: list[str] = field(default_factory=list)
    habits: dict[str, list[float]] = field(default_factory=dict)
    finding: Finding | None = None


@dataclass(frozen=True)
class RuleValue:
    """A rule's mean over a policy's episodes, or else the `problem` that it met."""

    value: float | None
    problem: str | None = None


@job("driver")
def analyse(context: Context, env: Description, spec: RewardSpec, log: TrainingLog) -> Analysis:
    """Explain a training from its log, and from the episodes of the checkpoint that it kept, which come best first."""
    episodes = store.load(context.inputs[EPISODES])
    if spec.is_baseline:
        fields = [name for name in env.names if name not in COMMON_FIELDS]
        return Analysis(result=describe_checkpoint(log), habits=_field_means(env, episodes, fields))
    try:
        reward = GuardedReward(spec.source, env.names, combiner=spec.combiner)
        terms = store.rescore(reward, episodes, reward.reads)
    except RewardFault as fault:
        return Analysis(finding=fault.finding)
    named = [name for name in env.task.fields if name in env.names]
    # Those that the user named, then those that the reward reads, then the rest.
    fields = [name for name in dict.fromkeys([*named, *reward.reads, *env.names]) if name not in COMMON_FIELDS]
    shown = fields[: max(len({*named, *reward.reads} - COMMON_FIELDS), 3)]
    failures = [at for at in reversed(range(len(episodes))) if not episodes[at].outcome.success]
    return Analysis(
        result=describe_checkpoint(log),
        diagnoses=diagnose(Evidence(env, log, episodes)),
        curves=describe_curves(log, env.task.parts),
        best=describe_episode("Its best episode", episodes[0], terms[0], shown),
        worst=describe_episode("Its worst episode", episodes[-1], terms[-1], shown),
        endings=[describe_episode("An episode", episodes[at], terms[at], shown, LAST_STEPS) for at in failures],
        terms=list(terms[0] if "native" in log.curve[-1].terms else log.curve[-1].terms),
        habits=_field_means(env, episodes, fields),
    )


def _field_means(env: Description, episodes: Sequence[Episode], fields: Sequence[str]) -> dict[str, list[float]]:
    ranges = {entry.field.name: entry for entry in env.fields}
    found: dict[str, list[float]] = {}
    for entry in (ranges[name] for name in fields if len(ranges[name].field.shape) <= 1):
        name, means = entry.field.name, np.concatenate([e.rows[entry.field.name] for e in episodes]).mean(axis=0)
        for at, (mean, low, high) in enumerate(zip(np.ravel(means), entry.lows, entry.highs, strict=False)):
            if len(found) < MOST_FIELD_MEANS and np.isfinite(mean):
                found[f"{name}[{at}]" if entry.field.shape else name] = [float(mean), (high or 0.0) - (low or 0.0)]
    return found


@job("driver")
def measure_rule(context: Context, rule: Rule, fields: list[str]) -> RuleValue:
    try:
        code = GuardedReward(rule.source, fields)
        episodes = store.load(context.inputs[EPISODES], code.reads)
        series = [total(terms) for terms in store.rescore(code, episodes, code.reads)]
    except RewardFault as fault:
        return RuleValue(None, f"{fault.finding.message} {fault.finding.remedy}".strip())
    return RuleValue(
        float(np.mean([steps[-1] if rule.by == "last" else getattr(steps, rule.by)() for steps in series]))
    )
