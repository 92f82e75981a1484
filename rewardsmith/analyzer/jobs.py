"""The worker's jobs that run a reward, or a person's rule, on a policy's stored episodes."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from ..data import episodes as store
from ..data.description import COMMON_FIELDS, Description
from ..data.episodes import Episode
from ..data.metrics import TrainingLog
from ..errors import Finding, RewardFault
from ..reward.program import total
from ..reward.sandbox import GuardedReward
from ..reward.spec import RewardSpec
from ..runs.layout import EPISODES
from ..stats.ranking import Rule
from ..workers.job import Context, job
from .diagnoses import Evidence, diagnose
from .feedback import describe_checkpoint, describe_curves, describe_episode

LAST_STEPS = 32
MOST_FIELD_MEANS = 64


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
        terms=list(log.curve[-1].terms),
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
