"""Reward reflection: one training, and what changed from its parent, as text that a model can act on.

The worker's jobs at the end run a reward, or a person's rule, on the policy's stored episodes.
"""

import ast
import math
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ..data import episodes as store
from ..data.description import COMMON_FIELDS, Description
from ..data.episodes import Episode
from ..data.events import find_tracks, track_at, why_ended
from ..data.metrics import Result, TrainingLog, listed, number
from ..data.relevance import fields_to_trace
from ..errors import Finding, RewardFault
from ..llm.calls import Calls
from ..llm.provider import Message
from ..prompts import Templates
from ..reward.constants import constants, with_constants
from ..reward.program import Terms, total
from ..reward.sandbox import GuardedReward
from ..reward.source import fingerprint, parse_python
from ..reward.spec import RewardSpec
from ..runs.layout import EPISODES
from ..stats.ranking import rate_lead, score_lead
from ..task.references import is_reference
from ..task.settings import Rule
from ..workers.job import Context, job
from .curves import MOST_TERMS, describe_checkpoint, describe_curves
from .diagnoses import Evidence, diagnose
from .slopes import describe_slopes, effort_terms, find_stretches, leading_terms
from .successes import cleanest, is_skilled, load_successes, played_by, trace

MOST_SHIFTED = 5
MOST_CHARACTERS = 1500
LAST_STEPS = 32
MOST_FIELD_MEANS = 64
# In standard errors. Many fields are compared, on few episodes, so they must differ by more than a result.
REAL_CHANGE, REAL_SHIFT = 1.96, 3.5
BEST, SUCCESS = "Its best episode", "What it pays in a successful episode"


def describe_episode(
    title: str, episode: Episode, env: Description, terms: Terms, fields: Sequence[str], most: int = 8
) -> list[str]:
    """How it ended, each term's sum, and its events."""
    outcome = episode.outcome
    score = "" if outcome.score is None else f", score {number(outcome.score)}"
    sums = sorted(((float(values.sum()), name) for name, values in terms.items()), key=lambda pair: -abs(pair[0]))
    top = ", ".join(f"`{name}` {number(value)}" for value, name in sums[:MOST_TERMS])
    return [
        f"{title}: {outcome.ending} after {outcome.length} steps{score}, return {number(total(terms).sum())} ({top}).",
        *trace(episode, env, fields, terms, most),
    ]


def _last_steps(episode: Episode, env: Description, terms: Terms, fields: Sequence[str]) -> list[str]:
    """As `describe_episode`, with only the stretches that reach into its last steps."""
    title, *lines = describe_episode("An episode", episode, env, terms, fields, most=6)
    ends = [re.match(r"- steps? (?:\d+-)?(\d+):", line) for line in lines]
    early = [at for at, end in enumerate(ends) if end and int(end[1]) <= len(episode) - LAST_STEPS]
    return [title, *(line for at, line in enumerate(lines) if at not in early[:-1])]


def _tell_the_same(one: Episode, other: Episode, env: Description, fields: Sequence[str]) -> bool:
    """Whether they turn the same flags, end in one way, and are near in length and score."""

    def story(episode: Episode) -> tuple[str, str, set[str]]:
        stages = {track.name for track in find_tracks(episode, env, fields)[0] if track.is_stage}
        return episode.outcome.ending, why_ended(episode, env), stages

    a, b = one.outcome, other.outcome
    if story(one) != story(other):
        return False
    scores = [a.score or 0.0, b.score or 0.0]
    gain = max(abs(score - (env.random.score or 0.0)) for score in scores)
    near = abs(scores[0] - scores[1]) <= max(0.25 * gain, env.random.score_sd or 0.0)
    return bool(a.success) or (near and abs(a.length - b.length) <= 0.25 * max(a.length, b.length))


def describe_endings(episodes: Sequence[Episode], env: Description) -> list[str]:
    """Nothing if all of them ran to the time limit."""
    if all(len(episode) == env.task.horizon and not episode.outcome.terminated for episode in episodes):
        return []
    lengths: dict[str, list[int]] = {}
    for episode in episodes:
        ending = {"succeeded": " in success", "failed": " in failure"}.get(episode.outcome.ending, "")
        lengths.setdefault(f"{ending}, as {why_ended(episode, env)}", []).append(len(episode))
    said = [
        f"{len(own)} ended at step {min(own)}{f' to {max(own)}' if max(own) > min(own) else ''}{why}"
        for why, own in lengths.items()
    ]
    return [f"Of {len(episodes)} stored episodes, {'; '.join(said)}."]


def _with_end_rules(episode: Episode, env: Description) -> Episode:
    """With rows for each expression in `end_on` that can be worked out from the visible fields."""
    rows = dict(episode.rows)
    for rule in env.task.episode.end_on if episode.outcome.terminated else ():
        key = rule.strip().removeprefix("s.")
        if key not in rows and rule not in ("success", "fail") and not is_reference(rule):
            with suppress(RewardFault):
                code = GuardedReward(Rule(rule).source, env.names)
                rows[key] = np.append(False, total(store.rescore(code, [episode], code.reads)[0]) > 0)
    return replace(episode, rows=rows)


@dataclass(frozen=True)
class Trained:
    """`field_means` and `length_sd` are the `habits` and `length_sd` of its `Analysis`."""

    id: str
    code: str
    steps: int
    result: Result
    terms: list[str]
    field_means: Mapping[str, list[float]]
    length_sd: float = 0.0


def describe_changes(parent: Trained, child: Trained) -> list[str]:
    budgets = "" if parent.steps == child.steps else f" (trained for {parent.steps:,} and {child.steps:,} steps)"
    behaviour = [*_changed_results(parent, child), *_changed_fields(parent, child)]
    return [
        f"Against its parent {parent.id}:",
        f"- code: {'; '.join(_changed_code(parent, child))}",
        f"- behaviour: {'; '.join(behaviour) or 'no difference beyond chance'}{budgets}",
    ]


def _changed_results(parent: Trained, child: Trained) -> list[str]:
    """Those that differ by more than the noise of the episodes."""
    old, new = parent.result, child.result
    error = math.sqrt(sum(each.length_sd**2 / each.result.episodes for each in (parent, child)))
    longer = abs(new.length - old.length) > 0.05 * old.length
    leads = {
        "success": rate_lead(new, old),
        "fail_rate": rate_lead(replace(new, success=None), replace(old, success=None)),
        "score": score_lead(new, old),
        "length": longer * (new.length - old.length) / (error or 1e-9),
    }
    said = {name: [number(getattr(result, name)) for result in (old, new)] for name in leads}
    return [
        f"{name.replace('length', 'episode length').replace('_', ' ')} {before} became {after}"
        for name, (before, after) in said.items()
        if abs(leads[name]) > REAL_CHANGE and before != after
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
        for name, (mean, span, *error) in new.items()
        if name in old and span and abs(mean - old[name][0]) > REAL_SHIFT * math.hypot(*error, *old[name][2:])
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

    `diagnoses` are (code, text), and `endings` show the last steps of each episode that did not succeed. `path` is what
    the reward pays along a success from the bank, and `terms` are the reward's. `habits` maps a field's entry to its
    mean under the policy, its range in untrained play and, in later runs, the standard error of that mean.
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
    path: list[str] = field(default_factory=list)
    length_sd: float = 0.0


@dataclass(frozen=True)
class RuleValue:
    """A rule's mean over a policy's episodes, or else the `problem` that it met."""

    value: float | None
    problem: str | None = None


@job("driver")
def analyse(context: Context, env: Description, spec: RewardSpec, log: TrainingLog) -> Analysis:
    """Explain a training from its log, and from the episodes of the checkpoint that it kept, which come best first.

    The other inputs are the folders of the bank.
    """
    episodes = [_with_end_rules(episode, env) for episode in store.load(context.inputs[EPISODES])]
    fields = fields_to_trace(env, [] if spec.is_baseline else [spec.source])
    basics = Analysis(
        result=describe_checkpoint(log),
        habits=_field_means(env, episodes, [n for n in dict.fromkeys([*fields, *env.names]) if n not in COMMON_FIELDS]),
        length_sd=float(np.std([len(episode) for episode in episodes])),
    )
    if spec.is_baseline:
        return basics
    try:
        reward = spec.load(env.names)
        terms = store.rescore(reward, episodes, reward.reads)
    except RewardFault as fault:
        return Analysis(finding=fault.finding)
    evidence, path = Evidence(env, log, episodes, fields=fields), list[str]()
    explains = "diagnoses" in env.task.parts.feedback
    if explains and env.task.measure.success:
        bank = [folder for name, folder in context.inputs.items() if name != EPISODES]
        evidence, path = _along_success(evidence, load_successes(bank, [*fields, *reward.reads]), reward, spec, terms)
    failures = [at for at in reversed(range(len(episodes))) if not episodes[at].outcome.success]
    # Three episodes in a prompt get fewer lines each.
    most = 6 if path else 8
    best = describe_episode(BEST, episodes[0], env, terms[0], fields, most)
    worst = describe_episode("Its worst episode", episodes[-1], env, terms[-1], fields, most - 1)
    if explains and _tell_the_same(episodes[0], episodes[-1], env, fields):
        worst = [f"{worst[0]} It is much like the best."] if len(episodes) > 1 else []
    if path and evidence.successes[0] is episodes[0]:
        best, path = (path, []) if "episodes" in env.task.parts.feedback else (best, path)
    return replace(
        basics,
        result=basics.result + (describe_endings(episodes, env) if explains else []),
        diagnoses=diagnose(evidence),
        curves=describe_curves(log, env.task.parts),
        path=path,
        best=best,
        worst=worst,
        endings=[_last_steps(episodes[at], env, terms[at], fields) for at in failures],
        terms=list(terms[0] if "native" in log.curve[-1].terms else log.curve[-1].terms),
    )


def _along_success(
    evidence: Evidence, banked: Sequence[Episode], reward: GuardedReward, spec: RewardSpec, terms: Sequence[Terms]
) -> tuple[Evidence, list[str]]:
    """The evidence with the successes, and what the reward pays along one of them."""
    env, best = evidence.env, evidence.episodes[0]
    own = [episode for episode in evidence.episodes if episode.outcome.success]
    banked = cleanest(banked, env)
    # A policy that seldom succeeds may do so by luck.
    is_own = bool(own) and ((evidence.result.success or 0.0) >= 0.5 or not any(map(is_skilled, banked)))
    successes = [*own, *banked] if is_own else [*banked, *own]
    evidence = replace(evidence, successes=successes, leading=list(terms[0]))
    # The reward was trained without fault, so one that shows only in these episodes is not held against it.
    with suppress(RewardFault):
        if not successes:
            return replace(evidence, leading=terms[0].keys() - effort_terms(reward, best, env)), []
        [paid] = store.rescore(reward, successes[:1], reward.reads)
        title = BEST if is_own else f"{SUCCESS}, {played_by(successes[0])}"
        lines = describe_episode(title, successes[0], env, paid, evidence.fields)
        if spec.stateful or evidence.solved:
            return evidence, lines
        stretches = find_stretches(reward, successes[0], paid, env, evidence.fields)
        return replace(evidence, leading=leading_terms(stretches)), lines + describe_slopes(stretches, successes[0])
    return evidence, []


def shows_success(feedback: str) -> bool:
    """Whether it tells a successful episode."""
    return any(line.startswith((SUCCESS, f"{BEST}: succeeded")) for line in feedback.splitlines())


def _field_means(env: Description, episodes: Sequence[Episode], fields: Sequence[str]) -> dict[str, list[float]]:
    """An entry that repeats another is left out, and so is one that no episode changes."""
    ranges = {entry.field.name: entry for entry in env.fields}
    found: dict[str, list[float]] = {}
    for entry in (ranges[name] for name in fields if len(ranges[name].field.shape) <= 1):
        name = entry.field.name
        rows = [e.rows[name].reshape(len(e) + 1, -1).astype(float) for e in episodes]
        with np.errstate(all="ignore"):
            means, changes = np.concatenate(rows).mean(axis=0), np.max([np.ptp(own, axis=0) for own in rows], axis=0)
            errors = np.std([own.mean(axis=0) for own in rows], axis=0) / math.sqrt(max(len(rows) - 1, 1))
        for at, (mean, low, high) in enumerate(zip(means.tolist(), entry.lows, entry.highs, strict=False)):
            if len(found) == MOST_FIELD_MEANS:
                return found
            is_copy = errors[at] and any(
                math.isclose(abs(mean), abs(other[0]), rel_tol=1e-6) for other in found.values()
            )
            if np.isfinite([mean, errors[at]]).all() and not is_copy and (changes[at] or not errors[at]):
                key = track_at(episodes[0], entry, at).name
                found[key] = [mean, (high or 0.0) - (low or 0.0), float(errors[at])]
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
