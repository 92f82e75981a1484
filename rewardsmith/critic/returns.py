"""The returns of stored episodes under a reward: whether they follow the measures, and how two rewards differ."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..data.description import Description
from ..data.episodes import CONSTRUCTED, Episode, rescore
from ..data.metrics import number
from ..reward.program import Terms, total
from ..reward.sandbox import GuardedReward
from ..task.settings import Task

# The sources of episodes that a policy might really play, as opposed to counterfactuals built to test a reward.
_NATURAL = ("random", "idle", "held", "explored", "quick", "late", "retreating", "policy", "guide")
# The sources of play that was optimised against the reward being checked. It would bias the figures of the whole bank.
SAMPLED, SHORT_TRAINING = "sampled play", "a short training"
# A success is taken to be within reach in this share of the 1 / (1 - gamma) steps that discounting looks ahead.
PROMPT_ARRIVAL = 0.5
_SCORE_LEVELS, _FEWEST_ALIGNED = 4, 8
MOST_DISAGREEMENTS = 3
# The inputs of the value function that STARC fits.
FOURIER_FEATURES = 256
_MOST_INPUTS = 128
_NOT_STATE = {"action", "step", "horizon", "dt", "terminated", "truncated"}


@dataclass(frozen=True, eq=False)
class Rescored:
    """An episode, with each of a reward's terms at each of its steps.

    It is `finite` if the horizon is a true end. A success must `hold` for this many steps.
    """

    episode: Episode
    terms: Terms
    gamma: float
    horizon: int
    finite: bool = False
    hold: int = 1

    @property
    def natural(self) -> bool:
        return self.episode.source.split()[0] in _NATURAL

    @property
    def constructed(self) -> bool:
        return self.episode.source in CONSTRUCTED

    @property
    def ends_early(self) -> bool:
        return self.episode.outcome.terminated and len(self.episode) < self.horizon

    @cached_property
    def arrival(self) -> int:
        """The step at which it first succeeds, or 0 if it is no success."""
        return int(np.argmax(self.episode.rows["success"])) if self.episode.outcome.success else 0

    @property
    def prompt(self) -> int:
        """The steps within which a trained policy is taken to succeed."""
        return round(PROMPT_ARRIVAL / (1 - self.gamma)) if self.gamma < 1 else self.horizon

    @cached_property
    def rewards(self) -> np.ndarray:
        return total(self.terms)

    @cached_property
    def _steady_terms(self) -> dict[str, float]:
        """Each term's late mean per step, or 0 unless the total is steady: a passing gain will not go on."""
        last = max(len(self.episode) - 1, 1)
        half, quarter = last // 2, 3 * last // 4
        spans = [slice(half, last), slice(half, max(quarter, half + 1)), slice(quarter, last)]
        means, late = np.array([self.rewards[span].mean() for span in spans]), self.rewards[spans[0]]
        steady = means.min() * means.max() > 0 and abs(late.mean()) > 2 * late.std() / np.sqrt(len(late))
        weakest = spans[np.abs(means).argmin()]
        return {name: float(term[weakest].mean()) * steady for name, term in self.terms.items()}

    @property
    def steady_reward(self) -> float:
        """The reward per step that would go on past the time limit."""
        return float(sum(self._steady_terms.values()))

    @cached_property
    def beyond(self) -> dict[str, float]:
        """What each term earns after the last step, where training bootstraps from a time limit."""
        ahead = 0.0 if self.episode.outcome.terminated else self._discount_sum(len(self.episode))
        return {name: ahead * rate for name, rate in self._steady_terms.items()}

    @cached_property
    def term_returns(self) -> dict[str, float]:
        """Each term's return as training sees it: discounted, and going on past a time limit."""
        weights = self.gamma ** np.arange(len(self.episode))
        return {name: float(term @ weights) + self.beyond[name] for name, term in self.terms.items()}

    @property
    def value(self) -> float:
        """The discounted return."""
        return sum(self.term_returns.values())

    @cached_property
    def optimistic_value(self) -> float:
        """Its value, or if that is more, the value of arriving promptly and keeping up what it achieved.

        Explored play is clumsy: it arrives late and drifts off, or runs and then falls. A trained policy would not.
        """
        episode, rewards = self.episode, self.rewards
        if not episode.outcome.success:
            return max(self.value, float(rewards[: max(len(rewards) - 1, 1)].mean()) * self._discount_sum(0))
        there = np.flatnonzero(episode.rows["success"][1:])
        prompt = self.prompt
        # One that held its success for long and then fell was not ended by that success.
        brief = len(there) < len(episode) // 2 or not episode.rows["success"][-self.hold - 1]
        if episode.outcome.terminated and there[-1] == len(episode) - 1 and brief:
            sooner = self.gamma ** min(there[-1], prompt) - self.gamma ** there[-1]
            return self.value + max(float(rewards[-1]), 0.0) * sooner
        arrival = min(there[0], prompt)
        on_the_way = np.append(rewards[:arrival], rewards[there[0]]) @ self.gamma ** np.arange(arrival + 1)
        staying = float(np.percentile(rewards[there[1:] if len(there) > 1 else there], 75))
        return max(self.value, float(on_the_way) + staying * self._discount_sum(arrival + 1))

    def _discount_sum(self, start: int) -> float:
        """The return of 1 at every step from `start` on. Past the time limit, it counts for at most one horizon."""
        beyond = min(self.gamma**self.horizon / (1 - self.gamma), self.horizon) if self.gamma < 1 else self.horizon
        over = self.finite or (self.episode.outcome.terminated and not self.ends_early)
        return float((self.gamma ** np.arange(start, self.horizon)).sum()) + (0.0 if over else beyond)

    def __str__(self) -> str:
        outcome = self.episode.outcome
        score = "" if outcome.score is None else f", score {number(outcome.score)}"
        terms = sorted(self.term_returns.items(), key=lambda part: -abs(part[1]))[:4]
        score += ", counted as if it went on" if outcome.cut_short else ""
        start = f"{'constructed from ' if self.constructed else ''}seed {self.episode.seed}"
        return (
            f"{self.episode.source} ({start}; {outcome.ending} after {outcome.length} steps{score}) "
            f"earns {number(self.value)}: " + ", ".join(f"`{name}` {number(value)}" for name, value in terms)
        )


def ends_at_horizon(episodes: Sequence[Episode], horizon: int) -> bool:
    """Whether the horizon is a true end, which every episode that the env played so far reports as `terminated`."""
    full = [e.outcome.terminated for e in episodes if len(e) == horizon and e.source not in CONSTRUCTED]
    return bool(full) and all(full)


def with_terms(
    episodes: Sequence[Episode], terms: Sequence[Terms], task: Task, bank: Sequence[Episode] | None = None
) -> list[Rescored]:
    """The `bank`, by default the episodes themselves, shows whether the horizon is a true end."""
    horizon = task.horizon or 1
    finite = ends_at_horizon(bank or episodes, horizon)
    return [
        Rescored(*pair, task.train.gamma, horizon, finite, task.measure.hold)
        for pair in zip(episodes, terms, strict=True)
    ]


def rescored(
    reward: GuardedReward, episodes: Sequence[Episode], task: Task, bank: Sequence[Episode] | None = None
) -> list[Rescored]:
    return with_terms(episodes, rescore(reward, episodes, reward.reads), task, bank)


@dataclass(frozen=True)
class Split:
    """Episodes that the measures clearly prefer, and those that they clearly do not. `solved`: the first succeed."""

    good: list[Rescored]
    poor: list[Rescored]
    solved: bool


def split_by_measures(bank: Sequence[Rescored], env: Description) -> Split:
    """By success where any episode has it. Else by score, if the best beats passive play by random play's spread."""
    if good := [each for each in bank if each.episode.outcome.success]:
        return Split(good, [each for each in bank if not each.episode.outcome.success], solved=True)
    scores = {each: score for each in bank if np.isfinite(score := each.episode.outcome.merit[1])}
    passive = [score for each, score in scores.items() if each.episode.source in ("idle", "standing")]
    floor = np.median(passive) if passive else np.inf
    real = {e: score for e, score in scores.items() if e.natural or e.episode.source in (SAMPLED, SHORT_TRAINING)}
    earned = {each: score for each, score in real.items() if not each.episode.outcome.score_is_void}
    gain, spread = max(earned.values(), default=-np.inf) - floor, env.random.score_sd or 0.0
    if gain > spread:
        # A trained policy is not clumsy, so it is poor unless it is good.
        high, low, low_if_trained = floor + 0.5 * gain, floor + 0.35 * gain, floor + 0.5 * gain
    elif passive and spread:
        # Where nothing beats doing nothing, play that does harm is still clearly worse.
        high, low, low_if_trained = floor - 0.5 * spread, floor - 2 * spread, floor - 2 * spread
    else:
        return Split([], [], solved=False)
    poor = [e for e in scores if scores[e] < (low_if_trained if e.episode.source == SHORT_TRAINING else low)]
    return Split([each for each, score in earned.items() if score >= high], poor, solved=False)


def quickest(good: Sequence[Rescored]) -> list[Rescored]:
    """Those that succeed about as soon as any. A success that loiters first would hide that loitering pays."""
    soon = max(1.25 * min(each.arrival for each in good) + 1, min(good[0].prompt, good[0].horizon / 2))
    return [each for each in good if each.arrival <= soon]


def term_to_blame(winner: Rescored, loser: Rescored) -> str:
    """The term that does most to put `winner` ahead."""
    return max(winner.term_returns, key=lambda name: winner.term_returns[name] - loser.term_returns.get(name, 0.0))


def kendall_tau_b(x: np.ndarray, y: np.ndarray) -> float | None:
    """(concordant - discordant) / sqrt(pairs not tied in x * pairs not tied in y). Importing SciPy's takes a second."""
    a, b = np.sign(x[:, None] - x), np.sign(y[:, None] - y)
    pairs = float(np.abs(a).sum() * np.abs(b).sum())
    return float((a * b).sum()) / pairs**0.5 if pairs else None


def alignment(bank: Sequence[Rescored]) -> float | None:
    """The trajectory alignment coefficient, from -1 to 1. Successes tie, and so do scores that are close."""
    natural = [each for each in bank if each.natural]
    # A score that was had by failing is no reason to pay more.
    natural = [each for each in natural if not each.episode.outcome.score_is_void] or natural
    if len(natural) < _FEWEST_ALIGNED:
        return None
    scores = np.array([each.episode.outcome.merit[1] for each in natural])
    success = np.array([bool(each.episode.outcome.success) for each in natural])
    known = scores[np.isfinite(scores) & ~success]
    edges = np.linspace(known.min(), known.max(), _SCORE_LEVELS + 1)[1:-1] if len(known) else known
    grades = np.where(success, _SCORE_LEVELS, np.searchsorted(edges, scores))
    values = [each.optimistic_value if each.episode.outcome.success else each.value for each in natural]
    if natural[0].episode.outcome.success is None:
        values = [float(each.rewards.sum()) for each in natural]  # A score is not discounted.
    return kendall_tau_b(grades, np.round(values, 9))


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


def disagreements(first: Sequence[Rescored], second: Sequence[Rescored]) -> list[dict[str, object]]:
    """The episodes, each of another kind, whose places in the two rankings differ most."""
    values = np.array([[each.value for each in side] for side in (first, second)])
    # The share of episodes that earn less, with ties counting half.
    places = (np.sign(np.round(values[:, :, None] - values[:, None, :], 9)).mean(axis=2) + 1) / 2
    gaps = np.abs(places[0] - places[1])
    kinds: dict[tuple[str, str], int] = {}
    for at in np.argsort(-gaps, kind="stable")[: np.count_nonzero(gaps)]:
        kinds.setdefault((first[at].episode.source, first[at].episode.outcome.ending), at)
    return [
        {"first": str(first[at]), "second": str(second[at]), "places": places[:, at].tolist()}
        for at in list(kinds.values())[:MOST_DISAGREEMENTS]
    ]


def _features(episodes: Sequence[Episode]) -> np.ndarray:
    """A constant, the state's numbers, and random Fourier features of them, for every row."""
    names = [name for name in episodes[0].rows if name not in _NOT_STATE]
    columns = [np.concatenate([e.rows[name].reshape(len(e) + 1, -1) for e in episodes]) for name in names]
    zeros = np.zeros((len(episodes) + sum(map(len, episodes)), 1))
    x = np.nan_to_num(np.concatenate([zeros, *columns], axis=1), posinf=0, neginf=0)
    x = x[:, x.std(axis=0) > 0][:, :_MOST_INPUTS]
    x = (x - x.mean(axis=0)) / x.std(axis=0)
    rng, shape = np.random.default_rng(0), (x.shape[1], FOURIER_FEATURES)
    # Each wave follows only a few entries, as the potentials that people write do.
    waves = rng.normal(size=shape) * (rng.random(shape) < 2 / max(x.shape[1], 2))
    phases = rng.uniform(0, 2 * np.pi, FOURIER_FEATURES)
    return np.concatenate([np.ones((len(x), 1)), x, np.cos(x @ waves + phases)], axis=1)
