"""Naming why a play out-earns the goal, from what it does and what it is paid for.

Its late income is taken apart: what the reward pays at rest at the start, what it adds for the place that the play has
gone to, and what it adds for moving there.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..data.episodes import evenly
from .dry_run import ScoredBank
from .returns import SHORT_TRAINING, Rescored, term_to_blame
from .starts import MARGIN, Start

# The least shares of the income that name a cause.
_MOVING_SHARE, _PLACE_SHARE = 0.2, 0.1
_SAMPLES = 24


class Cause(NamedTuple):
    code: str
    term: str


def causes_of(run: ScoredBank, start: Start, rival: Rescored) -> list[Cause]:
    """Why the poor play `rival` earns more than the goal. There is none if it does not, or by no clear fault."""
    term, passive = term_to_blame(rival, start.goal), rival in start.passive
    if start.crashes_for_free(rival) and (passive or rival.steady_reward <= 0):
        return []  # The env's warning names that fault, which no change to a term would mend.
    by_ending = rival.ends_early and _gains_by_ending(rival, term)
    found = _causes_of_ending(start, rival, term, by_ending) if rival.ends_early else []
    if passive:
        # Merely tying with progress is a fault only where there is an ending to be afraid of.
        risky = any(each.ends_early for each in start.poor) and start.goal.optimistic_value > 0
        return [Cause("idle-pays", term), *found] if start.beats(rival, -MARGIN if risky else 0.0) else found
    return found if by_ending else [*found, *_causes_of_play(run, start, rival, term)]


def _causes_of_ending(start: Start, rival: Rescored, term: str, by_ending: bool) -> list[Cause]:
    """Those of a play that fails early, and gains `by_ending` or is over before the goal is reached."""
    if not (by_ending or len(rival.episode) <= len(start.goal.episode)):
        return []
    # If lasting pays as much, the fault is not in the ending.
    lasting = [each.value for each in start.poor if each.natural and len(each.episode) > 2 * len(rival.episode)]
    if not start.beats(rival, 0.0 if by_ending else MARGIN) or any(value >= rival.value for value in lasting):
        return []
    if start.solved and rival.rewards[-1] > 0.5 * start.goal.rewards[start.goal.arrival - 1] > 0:
        paid_as_success = max(rival.terms, key=lambda name: rival.terms[name][-1])
        return [Cause("early-end-pays", term), Cause("misranks", paid_as_success)]
    return [Cause("early-end-pays", term)]


def _causes_of_play(run: ScoredBank, start: Start, rival: Rescored, term: str) -> list[Cause]:
    """Those of a play that gains by what it does."""
    if breaks_the_limit(start, rival):
        return [Cause("misranks", term)]
    doing_nothing = [start.value_of(each) for each in start.passive if each in start.poor and start.beats(each, 0.0)]
    if max(doing_nothing, default=-np.inf) >= start.value_of(rival) - MARGIN * abs(rival.value):
        return []  # It is one more way of doing that.
    if start.beats(rival) and (
        found := _causes_of_income(run, start, rival, term) or _other_causes(start, rival, term)
    ):
        return found
    if not start.solved:
        # Training has chosen a low score over a high one that it is paid less for, so the lead need not be large.
        return [Cause("misranks", term)] if rival.episode.source == SHORT_TRAINING and start.beats(rival, 0.0) else []
    # A success can farm as well as a failure, so a tie shows that the reward cares for nothing else.
    ties = start.beats(rival, -MARGIN) and not start.beats(rival) and _gets_no_nearer(start, rival)
    return [cause for cause in _causes_of_income(run, start, rival, term) if cause.code == "farmable"] if ties else []


def breaks_the_limit(start: Start, rival: Rescored) -> bool:
    """Whether a policy has learnt to do the task but for `measure.fail`, and is paid no less for that."""
    episode = rival.episode
    if not (episode.source == SHORT_TRAINING and episode.outcome.failed and start.beats(rival, 0.0)):
        return False
    floor, best = _score_range(start)
    return bool(episode.rows["success"].any() if start.solved else episode.outcome.merit[1] > (floor + best) / 2)


def _gains_by_ending(rival: Rescored, term: str) -> bool:
    """Whether the term favours it by the steps that it saves, or pays it at the end."""
    paid = rival.terms[term]
    return bool(paid[:-1].sum() <= max(paid[-1], 0.0) or rival.rewards[:-1].sum() <= 0)


def _causes_of_income(run: ScoredBank, start: Start, rival: Rescored, term: str) -> list[Cause]:
    """Those of a play that wins by what it is still paid in its second half."""
    late = slice(len(rival.episode) // 2, max(len(rival.episode) - 1, 1))
    rates = {name: float(paid[late].mean()) for name, paid in rival.terms.items() if paid[late].size}
    rates = {name: rate if start.repeats(rival, name) else min(rate, 0.0) for name, rate in rates.items()}
    income = sum(rates.values())
    if income * len(rival.episode) < 0.1 * (start.value_of(rival) - start.goal.optimistic_value) or income <= 0:
        return []
    if _harms(run, start, rival):
        return [Cause("misranks", term)]
    at_rest, at_start = _rates_at_rest(run, rival, late, rates)
    moving = {name: rate - at_rest[name] for name, rate in rates.items()}
    found = []
    if sum(max(rate, 0.0) for rate in moving.values()) > _MOVING_SHARE * income:
        farmed = max(moving, key=lambda name: moving[name])
        # With no success to show how long the way is, a long approach would pass for an income.
        if not run.lacks_success or _goes_round(rival, farmed, run.read_by(farmed), late):
            found.append((sum(moving.values()), Cause("farmable", farmed)))
    place = sum(at_rest.values()) - sum(at_start.values())
    if sum(at_rest.values()) > _MOVING_SHARE * income:
        if place > _PLACE_SHARE * income:
            gains = max(at_rest, key=lambda name: at_rest[name] - at_start[name])
            code = "loiter-pays" if _waits_on_the_way(start, rival, gains, at_start[gains]) else "misranks"
            found.append((place, Cause(code, gains if at_rest[gains] > 0 else term)))
        elif not (found or start.crashes_for_free(rival)):
            found.append((income, Cause("idle-pays", term)))
    return [cause for _, cause in sorted(found, reverse=True)]


def _goes_round(rival: Rescored, term: str, fields: Sequence[str], late: slice) -> bool:
    """Whether the `fields` come back in the `late` steps, and the term does not charge for that."""
    paid = rival.terms[term][late]
    changes = [np.diff(rival.episode.rows[name][late].astype(float), axis=0) for name in fields]
    drifts = any((np.abs(change.sum(axis=0)) > 0.5 * np.abs(change).sum(axis=0) + 1e-9).any() for change in changes)
    return bool(paid.sum() > 0.4 * np.abs(paid).sum()) and not drifts


def _rates_at_rest(
    run: ScoredBank, rival: Rescored, late: slice, rates: dict[str, float]
) -> tuple[dict[str, float], dict[str, float]]:
    """What each term would pay a step at rest: in the places of the `late` steps, and at the start."""
    steps = [late.start + at for at in evenly(late.stop - late.start, _SAMPLES)]
    paid = run.paid_at_rest(rival, [0, *(step + 1 for step in steps)], late)
    if paid is None:
        # Without code, pay that never lets up is taken to be for the place.
        floor = {name: float(np.clip(np.percentile(rival.terms[name][late], 20), None, rates[name])) for name in rates}
        kept = {name: rate if floor[name] > 0.4 * rate else min(rate, 0.0) for name, rate in rates.items()}
        return kept, {name: min(float(rival.terms[name][0]), kept[name]) for name in rates}
    at_rest = {}
    for name, rate in rates.items():
        real, still = rival.terms[name][steps].sum(), paid.get(name, np.zeros(1))[1:].sum()
        at_rest[name] = rate * float(np.clip(still / real, 0, 1)) if real else 0.0
    return at_rest, {name: float(paid[name][0]) if name in paid else 0.0 for name in rates}


def _waits_on_the_way(start: Start, rival: Rescored, term: str, at_start: float) -> bool:
    """Whether the place for which `term` pays is a step towards the goal, at which the play stops."""
    half, paid = len(rival.episode) // 2, rival.terms[term]
    on_the_way = start.goal.terms.get(term, np.zeros(1))[: start.goal.arrival or None]
    passed = on_the_way.max() - at_start > 0.5 * (paid[half:].mean() - at_start)
    if start.solved:
        return bool(passed or rival.episode.scores[half:].mean() >= rival.episode.scores[0])
    # With no success to stop short of, it must linger where good play only passes by.
    return bool(passed and np.median(on_the_way) < at_start + 0.8 * (paid[half:].mean() - at_start))


def _harms(run: ScoredBank, start: Start, rival: Rescored) -> bool:
    """Whether its score keeps falling, where a play that merely achieves nothing would stay level."""
    measure, scores = run.env.task.measure, rival.episode.scores
    if not start.solved:
        floor, best = _score_range(start)
        return rival.episode.outcome.merit[1] < floor - max(0.25 * (best - floor), run.env.random.score_sd or 0.0)
    late = scores[len(scores) // 2 : -1 if rival.ends_early else None]
    if measure.score_by == "sum" or len(late) < 2:
        return False
    return bool(late[-1] < scores[0] and late[0] - late[-1] > 0.5 * np.abs(np.diff(late)).sum())


def _score_range(start: Start) -> tuple[float, float]:
    """The score of doing nothing, and that of the goal."""
    return start.floor, start.goal.episode.outcome.merit[1]


def _gets_no_nearer(start: Start, rival: Rescored) -> bool:
    """Than doing nothing, as far as a score tells."""
    floor, best = _score_range(start)
    return not np.isfinite(best) or rival.episode.outcome.merit[1] <= floor + 0.25 * (best - floor)


def _other_causes(start: Start, rival: Rescored, term: str) -> list[Cause]:
    """Those of a play that wins by a one-off gain, or by what it is spared."""
    floor, best = _score_range(start)
    backwards = rival.episode.outcome.merit[1] < floor - 0.25 * abs(best - floor)
    # Any quick approach may beat a slow success by discounting alone.
    in_all = rival.rewards.sum() > start.goal.rewards.sum() and start.beats(rival, 0.25)
    if not (backwards or in_all):
        return []
    # Open-loop play may lose its rhythm, and so have no late income, after it has taken one bonus several times.
    paid, on_the_way = rival.terms[term], start.goal.terms.get(term, np.zeros(1))
    retaken = start.solved and paid.min() >= 0 and 0 < 2 * _bursts(on_the_way) < _bursts(paid)
    return [Cause("farmable" if retaken and start.repeats(rival, term) else "misranks", term)]


def _bursts(paid: np.ndarray) -> int:
    """How many times a term starts to pay."""
    return int(np.count_nonzero(np.diff(paid > 0, prepend=False) & (paid > 0)))
