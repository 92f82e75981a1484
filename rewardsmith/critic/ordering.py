"""Whether returns order episodes as the measures do: the `misranks` warning, and the screens before training."""

from collections.abc import Sequence

import numpy as np

from ..core.findings import Finding
from ..core.wording import number
from .valued import Contrast, Valued, culprit, direct

PREFERENCE_SHARE = 0.8
_SCORE_LEVELS = 4


def kendall_tau_b(x: np.ndarray, y: np.ndarray) -> float | None:
    """(concordant - discordant) / sqrt(pairs not tied in x * pairs not tied in y). Importing SciPy's takes a second."""
    a, b = np.sign(x[:, None] - x), np.sign(y[:, None] - y)
    pairs = float(np.abs(a).sum() * np.abs(b).sum())
    return float((a * b).sum()) / pairs**0.5 if pairs else None


def alignment(bank: Sequence[Valued]) -> float | None:
    """The trajectory alignment coefficient, from -1 to 1. Successes tie, and so do scores that are close."""
    natural = [valued for valued in bank if valued.natural]
    # A score that was had by failing is no reason to pay more.
    natural = [valued for valued in natural if not valued.episode.outcome.score_is_void] or natural
    scores = np.array([valued.episode.outcome.merit[1] for valued in natural])
    success = np.array([bool(valued.episode.outcome.success) for valued in natural])
    known = scores[np.isfinite(scores) & ~success]
    edges = np.linspace(known.min(), known.max(), _SCORE_LEVELS + 1)[1:-1] if len(known) else known
    grades = np.where(success, _SCORE_LEVELS, np.searchsorted(edges, scores))
    values = [valued.hope if valued.episode.outcome.success else valued.value for valued in natural]
    return kendall_tau_b(grades, np.round(values, 9))


def misranks(whole: Contrast) -> Finding | None:
    """A warning if poor episodes out-earn good ones in most pairs."""
    good, poor = _pairs(whole)
    wrong = np.array([v.value for v in poor])[:, None] > np.array([v.hope for v in good]) + 1e-9
    if not wrong.size or wrong.mean() <= 0.5:
        return None
    winner, loser = (sorted(side, key=lambda valued: valued.value)[len(side) // 2] for side in (poor, good))
    winner = winner if winner.value > loser.value else max(poor, key=lambda valued: valued.value)
    kinds = "a success and a failure" if whole.solved else "a high-scoring and a low-scoring episode"
    message = (
        f"In {wrong.mean():.0%} of {wrong.size} pairs of {kinds}, the worse one earns more. "
        f"For instance: {winner}; against {loser}."
    )
    term = culprit(winner, loser)
    remedy = f"Check the sign of `{term}`, and that it does not charge success."
    return Finding("misranks", message, remedy, term, severity="warning")


def preference(whole: Contrast) -> Finding | None:
    """CARD's trajectory preference evaluation: by mean reward per step, 80% of successes must beat every failure."""
    good, poor = ([valued for valued in side if valued.natural] for side in (whole.good, whole.poor))
    if not (whole.solved and good and poor):
        return None
    failure = max(poor, key=lambda valued: valued.rewards.mean())
    share = np.mean([valued.rewards.mean() > failure.rewards.mean() for valued in good])
    if share >= PREFERENCE_SHARE:
        return None
    success = min(good, key=lambda valued: valued.rewards.mean())
    message = (
        f"By reward per step, only {share:.0%} of successes beat the best failure, and {PREFERENCE_SHARE:.0%} must. "
        f"At {number(failure.rewards.mean())} a step: {failure}; at {number(success.rewards.mean())}: {success}."
    )
    term = max(failure.paid, key=lambda name: failure.paid[name].mean() - success.paid[name].mean())
    return Finding("misranks", message, f"Pay more for success, or less through `{term}`.", term, severity="warning")


def _pairs(whole: Contrast) -> tuple[list[Valued], list[Valued]]:
    by_start: dict[int, list[Valued]] = {}
    for valued in whole.good:
        if valued.natural:
            by_start.setdefault(valued.episode.seed, []).append(valued)
    return [v for same in by_start.values() for v in direct(same)], [valued for valued in whole.poor if valued.natural]
