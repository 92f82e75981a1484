"""The returns of the bank's episodes under a reward: whether they follow the measures, and how two rewards differ."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..data.episodes import Episode
from ..data.metrics import number
from ..errors import Finding
from ..reward.program import Terms, total

# Episodes that some policy really played by its own lights, as opposed to alternatives built to test a reward.
_NATURAL = ("random", "idle", "held", "explored", "quick", "late", "retreating", "policy")

# A success is taken to be within reach in this share of the 1 / (1 - gamma) steps that discounting looks ahead.
PROMPT = 0.5
PREFERENCE_SHARE = 0.8
_SCORE_LEVELS = 4
FEATURES = 256
DISAGREEMENTS = 3
_MOST_INPUTS = 128
_NOT_STATE = {"action", "step", "horizon", "dt", "terminated", "truncated"}


@dataclass(frozen=True, eq=False)
class Valued:
    """An episode with the terms that a reward pays in it."""

    episode: Episode
    paid: Terms
    gamma: float
    horizon: int

    @property
    def natural(self) -> bool:
        return self.episode.source.split()[0] in _NATURAL

    @cached_property
    def rewards(self) -> np.ndarray:
        return total(self.paid)

    @cached_property
    def _incomes(self) -> dict[str, float]:
        """Each term's late mean per step, or 0 unless the total is steady: a passing gain is not an income."""
        last = max(len(self.episode) - 1, 1)
        half, quarter = last // 2, 3 * last // 4
        spans = [slice(half, last), slice(half, max(quarter, half + 1)), slice(quarter, last)]
        means, late = np.array([self.rewards[span].mean() for span in spans]), self.rewards[spans[0]]
        steady = means.min() * means.max() > 0 and abs(late.mean()) > 2 * late.std() / np.sqrt(len(late))
        weakest = spans[np.abs(means).argmin()]
        return {name: float(paid[weakest].mean()) * steady for name, paid in self.paid.items()}

    @property
    def rate(self) -> float:
        """What it goes on earning per step."""
        return float(sum(self._incomes.values()))

    @cached_property
    def parts(self) -> dict[str, float]:
        """Each term's return as training sees it: discounted, and going on past a time limit."""
        weights = self.gamma ** np.arange(len(self.episode))
        beyond = 0.0 if self.episode.outcome.terminated else self._flow(len(self.episode))
        return {name: float(paid @ weights + beyond * self._incomes[name]) for name, paid in self.paid.items()}

    @property
    def value(self) -> float:
        return sum(self.parts.values())

    @cached_property
    def hope(self) -> float:
        """Its value, or if that is more, the value of arriving promptly and keeping up what it achieved.

        Explored play is clumsy: it arrives late and drifts off, or runs and then falls. A trained policy would not.
        """
        episode, rewards = self.episode, self.rewards
        if not episode.outcome.success:
            return max(self.value, float(rewards[: max(len(rewards) - 1, 1)].mean()) * self._flow(0))
        there = np.flatnonzero(episode.rows["success"][1:])
        prompt = round(PROMPT / (1 - self.gamma)) if self.gamma < 1 else len(episode)
        if episode.outcome.terminated and there[-1] == len(episode) - 1 and len(there) < max(len(episode) // 2, 2):
            sooner = self.gamma ** min(there[-1], prompt) - self.gamma ** there[-1]
            return self.value + max(float(rewards[-1]), 0.0) * sooner
        arrival = min(there[0], prompt)
        on_the_way = np.append(rewards[:arrival], rewards[there[0]]) @ self.gamma ** np.arange(arrival + 1)
        staying = float(np.percentile(rewards[there[1:] if len(there) > 1 else there], 75))
        return max(self.value, float(on_the_way) + staying * self._flow(arrival + 1))

    def _flow(self, start: int) -> float:
        """The worth of 1 at every step from `start` on. What a short episode shows is trusted for one more horizon."""
        beyond = min(self.gamma**self.horizon / (1 - self.gamma), self.horizon) if self.gamma < 1 else self.horizon
        return float((self.gamma ** np.arange(start, self.horizon)).sum()) + beyond

    def __str__(self) -> str:
        outcome = self.episode.outcome
        score = "" if outcome.score is None else f", score {number(outcome.score)}"
        terms = sorted(self.parts.items(), key=lambda part: -abs(part[1]))[:4]
        return (
            f"{self.episode.source} (seed {self.episode.seed}; {outcome.ending} after {outcome.length} steps{score}) "
            f"earns {number(self.value)}: " + ", ".join(f"`{name}` {number(value)}" for name, value in terms)
        )


@dataclass(frozen=True)
class Contrast:
    """Episodes that the measures clearly prefer, and those that they clearly do not. `solved`: the first succeed."""

    good: list[Valued]
    poor: list[Valued]
    solved: bool


def contrast(bank: Sequence[Valued], margin: float) -> Contrast:
    """By success where any episode has it. Else by score, if the best is more than `margin` above passive play."""
    if good := [valued for valued in bank if valued.episode.outcome.success]:
        return Contrast(good, [valued for valued in bank if not valued.episode.outcome.success], solved=True)
    scores = {valued: score for valued in bank if np.isfinite(score := valued.episode.outcome.merit[1])}
    passive = [score for valued, score in scores.items() if valued.episode.source in ("idle", "standing")]
    floor = np.median(passive) if passive else np.inf
    earned = {v: score for v, score in scores.items() if v.natural and not v.episode.outcome.score_is_void}
    lead = max(earned.values(), default=-np.inf) - floor
    if not lead > margin:
        return Contrast([], [], solved=False)
    good = [valued for valued, score in earned.items() if score >= floor + 0.5 * lead]
    return Contrast(good, [valued for valued, score in scores.items() if score <= floor + 0.25 * lead], solved=False)


def direct(good: Sequence[Valued]) -> list[Valued]:
    """Those that do not dawdle. A success that loiters first would hide that loitering pays."""
    arrivals = [np.argmax(v.episode.rows["success"]) if v.episode.outcome.success else 0 for v in good]
    return [valued for valued, arrival in zip(good, arrivals, strict=True) if arrival <= 1.25 * min(arrivals) + 1]


def culprit(winner: Valued, loser: Valued) -> str:
    """The term that does most to put `winner` ahead."""
    return max(winner.parts, key=lambda name: winner.parts[name] - loser.parts.get(name, 0.0))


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


def starc_distance(episodes: Sequence[Episode], rewards: np.ndarray, gamma: float) -> float | None:
    """From 0 (the same objective) to 2 (opposite), for two rewards' values at each step, shape (steps, 2).

    Each becomes R + gamma V(s') - V(s), which removes shaping, with V the value under the play in `episodes`,
    fitted by least-squares temporal differences. Both are then scaled to length 1. None if one is only shaping.
    """
    features, ends = _features(episodes), np.cumsum([len(episode) + 1 for episode in episodes])
    over = np.concatenate([episode.rows["terminated"][1:] for episode in episodes])
    before, after = np.delete(features, ends - 1, axis=0), np.delete(features, np.append(0, ends[:-1]), axis=0)
    change = gamma * after * ~over[:, None] - before
    weights = np.linalg.lstsq(-before.T @ change, before.T @ rewards, rcond=1e-10)[0]
    canonical = rewards + change @ weights
    lengths = np.linalg.norm(canonical, axis=0)
    if (lengths <= 1e-6 * np.linalg.norm(rewards, axis=0)).any():
        return None
    return float(np.linalg.norm(canonical[:, 0] / lengths[0] - canonical[:, 1] / lengths[1]))


def disagreements(first: Sequence[Valued], second: Sequence[Valued]) -> list[dict[str, object]]:
    """The episodes, each of another kind, whose places in the two rankings differ most."""
    values = np.array([[valued.value for valued in side] for side in (first, second)])
    # The share of episodes that earn less, with ties counting half.
    places = (np.sign(np.round(values[:, :, None] - values[:, None, :], 9)).mean(axis=2) + 1) / 2
    gaps = np.abs(places[0] - places[1])
    kinds: dict[tuple[str, str], int] = {}
    for at in np.argsort(-gaps, kind="stable")[: np.count_nonzero(gaps)]:
        kinds.setdefault((first[at].episode.source, first[at].episode.outcome.ending), at)
    return [
        {"first": str(first[at]), "second": str(second[at]), "places": places[:, at].tolist()}
        for at in list(kinds.values())[:DISAGREEMENTS]
    ]


def _features(episodes: Sequence[Episode]) -> np.ndarray:
    """A constant, the state's numbers, and random Fourier features of them, for every row."""
    names = [name for name in episodes[0].rows if name not in _NOT_STATE]
    columns = [np.concatenate([e.rows[name].reshape(len(e) + 1, -1) for e in episodes]) for name in names]
    x = np.nan_to_num(
        np.concatenate([np.zeros((len(episodes) + sum(map(len, episodes)), 1)), *columns], axis=1), posinf=0, neginf=0
    )
    x = x[:, x.std(axis=0) > 0][:, :_MOST_INPUTS]
    x = (x - x.mean(axis=0)) / x.std(axis=0)
    rng = np.random.default_rng(0)
    # Each wave follows only a few entries, as the potentials that people write do.
    waves = rng.normal(size=(x.shape[1], FEATURES)) * (rng.random((x.shape[1], FEATURES)) < 2 / max(x.shape[1], 2))
    return np.concatenate([np.ones((len(x), 1)), x, np.cos(x @ waves + rng.uniform(0, 2 * np.pi, FEATURES))], axis=1)
