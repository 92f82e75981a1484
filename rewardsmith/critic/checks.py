"""The critic's warnings and screens. To add one, write a function and list it in its table at the end of this file.

`WARNING_CHECKS` go into a reward's feedback, and `SCREENS` keep it from training. Checks of what pays better than the
goal have a table of their own, in `incentives`. Describe each code in the manual's reference/critic.md.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from ..data.metrics import number
from ..errors import Finding
from ..task.settings import replays
from .dead_code import COVERED, constant_conditions, dead_terms
from .dry_run import DryRun, NotChecked, ScoredBank
from .incentives import check_incentives
from .returns import Rescored, alignment, quickest, term_to_blame

# A dominant term's least share of the reward's size, in random play and in the best play.
_RANDOM_SHARE, _GOOD_SHARE = 0.9, 0.6
PREFERENCE_SHARE = 0.8
# An alignment below this is no better than chance.
UNALIGNED, _NEARLY_ALL = 0.15, 0.85


# Warnings.


def _misranks(run: ScoredBank) -> Iterator[Finding | NotChecked]:
    # With no success, good play is only the luckiest, and a sound reward may not prefer it. A wrong sign still shows.
    if (finding := _misranked_pairs(run)) and (not run.lacks_success or (alignment(run.bank) or 0.0) < -UNALIGNED):
        yield finding
    elif not (replays(run.env.task) or run.split.good):
        reason = "This simulator cannot be explored by replay, and no trained policy has done well in it yet."
        yield NotChecked("misranks", reason)
    elif not (run.split.good and run.split.poor):
        yield NotChecked("misranks", "The measures do not clearly prefer any stored episode to another.")


def _pairs(run: ScoredBank) -> tuple[list[Rescored], list[Rescored], np.ndarray]:
    """The good and the poor episodes of natural play, and for each pair by how much the poor one earns more."""
    by_start: dict[int, list[Rescored]] = {}
    for each in run.split.good:
        if each.natural:
            by_start.setdefault(each.episode.seed, []).append(each)
    good = [each for same in by_start.values() for each in quickest(same)]
    poor = [each for each in run.split.poor if each.natural]
    return good, poor, np.array([e.value for e in poor])[:, None] - np.array([e.optimistic_value for e in good])


def _misranked_pairs(run: ScoredBank) -> Finding | None:
    """A warning if poor episodes out-earn good ones in most pairs."""
    split, (good, poor, leads) = run.split, _pairs(run)
    wrong = leads > 1e-9
    if not wrong.size or wrong.mean() <= 0.5:
        return None
    winner, loser = (sorted(side, key=lambda each: each.value)[len(side) // 2] for side in (poor, good))
    winner = winner if winner.value > loser.value else max(poor, key=lambda each: each.value)
    kinds = "a success and a failure" if split.solved else "a high-scoring and a low-scoring episode"
    message = (
        f"In {wrong.mean():.0%} of {wrong.size} pairs of {kinds}, the worse one earns more. "
        f"For instance: {winner}; against {loser}."
    )
    term = term_to_blame(winner, loser)
    remedy = f"Check the sign of `{term}`, and that it does not charge success."
    return Finding("misranks", message, remedy, term, severity="warning")


def unaligned(run: ScoredBank) -> Finding | None:
    """A warning if the returns hardly follow the measures."""
    leads, aligned = _pairs(run)[2], alignment(run.bank)
    if not leads.size or (np.abs(leads).max() > 1e-9 if aligned is None else aligned >= UNALIGNED):
        return None
    said = "Every stored episode earns the same" if aligned is None else f"Its alignment is only {aligned:.2f}"
    if (right := np.mean(leads < -1e-9)) >= _NEARLY_ALL or run.lacks_success:
        message = f"{said}: among the episodes that fall short of the goal, getting further does not pay."
        return Finding("unaligned", message, "Add a term that rises on the way to the goal.", severity="warning")
    message = f"{said}: in {1 - right:.0%} of {leads.size} pairs, a poor episode earns as much as a good one or more."
    remedy = "Pay for what the measures count, and charge for what they count against."
    return Finding("misranks", message, remedy, severity="warning")


def _dominant_term(run: ScoredBank) -> Iterator[Finding | NotChecked]:
    """One term is nearly all of the reward, and does not itself favour good play over doing nothing."""
    random = _shares([each for each in run.bank if each.episode.source == "random"])
    name = max(random, key=lambda name: random[name])
    if len(random) < 2 or random[name] < _RANDOM_SHARE:
        return
    message = f"`{name}` is {random[name]:.1%} of the reward's size in random play"
    # Where lasting is the goal, holding still achieves it, and is no way of doing nothing.
    idle = [e for e in run.split.poor if e.episode.source in ("idle", "standing") and not e.episode.outcome.cut_short]
    if run.split.good and not run.lacks_success:
        if not idle:
            return
        good = quickest(run.split.good)
        earned, passive = (max(side, key=lambda each: each.term_returns[name]) for side in (good, idle))
        most, least = earned.term_returns[name], passive.term_returns[name]
        if _shares(good)[name] < _GOOD_SHARE or most > least + 0.05 * abs(least):
            return
        message += (
            f" and {_shares(good)[name]:.1%} in the best play, where it earns {number(most)} against {number(least)} "
            + ("for holding still in a constructed episode" if passive.constructed else "for doing nothing")
        )
    elif not (isinstance(run, DryRun) and "action" in (read := run.dataflow.of_term(name)) and read <= COVERED):
        yield NotChecked("dominant-term", f"{message}, but no stored episode shows whether it carries the goal.")
        return
    remedy = f"Scale `{name}` down until the terms that carry the goal are the larger."
    yield Finding("dominant-term", message + ".", remedy, name, severity="warning")


def _shares(episodes: Sequence[Rescored]) -> dict[str, float]:
    sizes = {name: sum(float(np.abs(each.terms[name]).sum()) for each in episodes) for name in episodes[0].terms}
    return {name: size / (sum(sizes.values()) or 1.0) for name, size in sizes.items()}


# Screens.


def _alignment_screen(run: DryRun) -> Finding | None:
    return _misranked_pairs(run) if run.split.solved and (alignment(run.bank) or 0.0) < 0 else None


def _preference_screen(run: DryRun) -> Finding | None:
    """CARD's trajectory preference evaluation: by mean reward per step, 80% of successes must beat every failure."""
    good, poor = ([each for each in side if each.natural] for side in (run.split.good, run.split.poor))
    if not (run.split.solved and good and poor):
        return None
    failure = max(poor, key=lambda each: each.rewards.mean())
    share = np.mean([each.rewards.mean() > failure.rewards.mean() for each in good])
    if share >= PREFERENCE_SHARE:
        return None
    success = min(good, key=lambda each: each.rewards.mean())
    message = (
        f"By reward per step, only {share:.0%} of successes beat the best failure, and {PREFERENCE_SHARE:.0%} must. "
        f"At {number(failure.rewards.mean())} a step: {failure}; at {number(success.rewards.mean())}: {success}."
    )
    term = max(failure.terms, key=lambda name: failure.terms[name].mean() - success.terms[name].mean())
    return Finding("misranks", message, f"Pay more for success, or less through `{term}`.", term, severity="warning")


# Each is given the `DryRun` of a reward that has no errors. It gives findings with `severity="warning"`, or
# `NotChecked` where the bank cannot tell. All run, and their findings are shown in this order.
WARNING_CHECKS: list[Callable[[DryRun], Iterable[Finding | NotChecked]]] = [
    check_incentives,
    _misranks,
    _dominant_term,
    dead_terms,
    constant_conditions,
]

# Those of them that need no code, and so serve for the env's own reward too.
RECORDED_CHECKS: list[Callable[[ScoredBank], Iterable[Finding | NotChecked]]] = [
    check_incentives,
    _misranks,
    _dominant_term,
]

# By the value of `critic.screen`. Each is given the `DryRun`, and returns why the reward is not worth training, if so.
SCREENS: dict[str, Callable[[DryRun], Finding | None]] = {
    "alignment": _alignment_screen,
    "preference": _preference_screen,
}
