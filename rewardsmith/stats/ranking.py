"""Which of two results is the better: by the measures, or by a person's rules."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TypeVar

from ..data.description import Description
from ..data.metrics import Result
from ..task.settings import Rule

K = TypeVar("K")

# One-sided normal quantiles: 95% to break a tie in success, 99% to claim that something was learnt.
TIE_Z = 1.645
SIGNAL_Z = 2.326
# A rule cannot lift a policy that has less than this share of the best one's success, or of its gain in score.
ACHIEVING_SHARE = 0.5
# A policy breaks in a variant if its rate falls by this much, or its score by this share of its gain on random play.
BREAKING_RATE, BREAKING_SHARE = 0.1, 0.25


def rate_lead(a: Result, b: Result) -> float:
    """By how many standard errors the `rate` of `a` is above that of `b` (the pooled two-proportion test)."""
    if (a.success is None) != (b.success is None) or a.rate == b.rate:
        return 0.0
    count_a, count_b = (result.effective_episodes or result.episodes for result in (a, b))
    pooled = (a.rate * count_a + b.rate * count_b) / (count_a + count_b)
    return (a.rate - b.rate) / math.sqrt(pooled * (1 - pooled) * (1 / count_a + 1 / count_b))


def score_lead(a: Result, b: Result) -> float:
    """By how many standard errors `a` scores higher than `b` (Welch's statistic)."""
    if a.score is None or b.score is None or math.isclose(a.score, b.score, abs_tol=1e-12):
        return 0.0
    error = math.sqrt(sum((r.score_sd or 0.0) ** 2 / max(r.episodes - 1, 1) for r in (a, b)))
    return (a.score - b.score) / error if error else math.copysign(math.inf, a.score - b.score)


def is_better(a: Result, b: Result) -> bool:
    """The one comparison of two results: by `rate`, and by score where the rates are within noise of each other.

    A known success beats an unknown one. Checkpoints, races, tuning and the choice of a winner all go by this.
    """
    if (a.success is None) != (b.success is None):
        return b.success is None
    lead = rate_lead(a, b)
    return lead > 0 if abs(lead) >= TIE_Z else _tie_break(a) > _tie_break(b)


def rank(results: Mapping[K, Result]) -> list[K]:
    """Best first. Exact ties keep the order given.

    Being within noise is not transitive, so each place goes to the best of those that the highest rate does not beat.
    """
    left, order = dict(results), []
    while left:
        leader = max(left.values(), key=lambda result: (result.success is not None, result.rate))
        unbeaten = [key for key, result in left.items() if not is_better(leader, result)]
        order.append(max(unbeaten, key=lambda key: _tie_break(left[key])))
        del left[order[-1]]
    return order


def _tie_break(result: Result) -> tuple[float, float]:
    return -math.inf if result.score is None else result.score, result.rate


def clearly_above(a: Result, b: Result) -> bool:
    """Whether `a` ranks above `b` by more than the noise of their episodes."""
    lead = rate_lead(a, b)
    return lead > SIGNAL_Z or (lead > -TIE_Z and score_lead(a, b) > SIGNAL_Z)


def breaks_down(usual: Result, varied: Result, random: Result) -> bool:
    """Whether a policy does much worse in a variant of its task, and by more than the noise of the episodes."""
    if rate_lead(usual, varied) > SIGNAL_Z and usual.rate - varied.rate >= BREAKING_RATE:
        return True
    if usual.success is not None or usual.score is None:
        return False
    if varied.score is None:
        return True
    gain = abs(usual.score - (random.score or 0.0))
    return score_lead(usual, varied) > SIGNAL_Z and usual.score - varied.score >= BREAKING_SHARE * gain


def shows_signal(result: Result, random: Result, idle: Result) -> bool:
    """Whether a policy ranks clearly above both random play and doing nothing."""
    return clearly_above(result, random) and clearly_above(result, idle)


def rank_by_rules(
    results: Mapping[K, Result],
    rules: Sequence[Rule],
    values: Mapping[K, Sequence[float | None]],
    baselines: tuple[Result, Result],
) -> list[K]:
    """Best first: those that achieve the task and meet every requirement, then the others that achieve it.

    Success ranks within each group. Where it ties, the rules take the place of the score.
    """
    if not rules:
        return rank(results)
    good = achieving(results, *baselines)
    short = {key: sum(map(Rule.shortfall, rules, values[key])) for key in good}
    meeting = {key: results[key] for key in good if not short[key]}
    if any(rule.better for rule in rules):
        meeting = {key: replace(meeting[key], score=_places(key, list(meeting), rules, values)) for key in meeting}
    missing = {key: replace(results[key], score=-short[key]) for key in good if short[key]}
    return rank(meeting) + rank(missing) + rank({key: r for key, r in results.items() if key not in short})


def rank_in_task(
    env: Description, results: Mapping[K, Result], steered: Sequence[Rule], values: Mapping[K, Sequence[float | None]]
) -> list[K]:
    """By the rules of the task file, which the results have the values of, and by the `steered` ones with `values`."""
    own = env.task.rules
    every = {key: [*map(result.rules.get, own), *values[key]] for key, result in results.items()}
    return rank_by_rules(results, [*own.values(), *steered], every, (env.random, env.idle))


def achieving(results: Mapping[K, Result], random: Result, idle: Result) -> list[K]:
    """Those with at least half of the best gain on random play: in rate, or if there is none, in score."""
    if random.success is None and random.score is None:
        return list(results)
    learnt = {key: result for key, result in results.items() if shows_signal(result, random, idle)}
    gains = {key: result.rate - random.rate for key, result in learnt.items()}
    if max(gains.values(), default=0.0) <= 0:
        gains = {key: (result.score or 0.0) - (random.score or 0.0) for key, result in learnt.items()}
    best = max(gains.values(), default=0.0)
    return [key for key, gain in gains.items() if gain >= ACHIEVING_SHARE * best]


def _places(key: K, among: Sequence[K], rules: Sequence[Rule], values: Mapping[K, Sequence[float | None]]) -> float:
    """How many others it beats, added up over the measures. Their units do not compare, but places do."""
    sides = [{"lower": -1, "higher": 1, None: 0}[rule.better] for rule in rules]
    pairs = (zip(sides, values[key], values[other], strict=True) for other in among)
    return float(sum(side * ((own or 0.0) - (theirs or 0.0)) > 0 for each in pairs for side, own, theirs in each))
