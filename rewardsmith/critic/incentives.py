"""Whether something other than the goal pays best. Each comparison is between episodes from the same start.

To add an incentive check, add an entry to `INCENTIVE_CHECKS`. If it needs a new kind of play, add that to
`episode_bank._alternatives`, under a `source` by which the check can ask for it.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from ..data.episodes import CHUNK, Episode, TransitionBuffer
from ..data.metrics import number
from ..errors import Finding
from ..reward.program import total
from ..reward.sandbox import GuardedReward
from ..task.settings import replays
from .dry_run import DryRun, NotChecked, ScoredBank
from .episode_bank import Loop, spliced
from .returns import Rescored, quickest, rescored, split_by_measures, term_to_blame

# Explored play is not optimal, so an alternative must beat it by this share.
MARGIN = 0.05


@dataclass(frozen=True)
class Start:
    """From one start: the good episode that earns most, and the poor ones."""

    goal: Rescored
    poor: list[Rescored]
    solved: bool

    def best(self, *sources: str) -> Rescored | None:
        """The poor episode from one of these `sources` that earns most."""
        alike = [each for each in self.poor if each.episode.source in sources]
        return max(alike, key=lambda each: each.value, default=None)

    def beats(self, other: Rescored | None, margin: float = MARGIN) -> bool:
        """Whether `other` earns more than the goal, by this share."""
        bar = self.goal.optimistic_value
        return other is not None and other.value > bar + margin * abs(bar) + 1e-9

    def beats_steadily(self, other: Rescored | None, *rivals: str) -> bool:
        """Whether `other` wins by a steady reward, and one clearly above that of any episode of the `rivals`."""
        if other is None or not self.beats(other):
            return False
        if other.steady_reward * len(other.episode) < 0.1 * (other.value - self.goal.optimistic_value):
            return False
        rates = [each.steady_reward for each in self.poor if each.episode.source in rivals]
        return all(other.steady_reward > rate + 0.1 * abs(rate) + 1e-9 for rate in rates)


def _idle(start: Start) -> tuple[Rescored | None, bool]:
    other = start.best("idle", "standing")
    # Merely tying with progress is a fault only where there is an ending to be afraid of.
    risky = any(each.episode.outcome.terminated for each in start.poor)
    return other, start.beats(other, -MARGIN if risky and start.goal.optimistic_value > 0 else 0.0)


def _early_end(start: Start) -> tuple[Rescored | None, bool]:
    ended = [each for each in start.poor if each.episode.outcome.terminated]
    soon = max(min((len(each.episode) for each in ended), default=0), len(start.goal.episode))
    other = max((each for each in ended if len(each.episode) <= soon), key=lambda each: each.value, default=None)
    if other is None or not start.beats(other, 0.0):
        return other, False
    # If lasting pays as much, the fault is not in the ending.
    lasting = [each.value for each in start.poor if each.natural and len(each.episode) > 2 * len(other.episode)]
    return other, all(other.value > value for value in lasting)


def _loiter(start: Start) -> tuple[Rescored | None, bool]:
    other = start.best("waiting") if start.solved else None
    return other, start.beats_steadily(other, "idle", "standing")


def _farm(start: Start) -> tuple[Rescored | None, bool]:
    other = start.best("back and forth")
    return other, start.beats_steadily(other, "waiting", "idle")


def _retreat(start: Start) -> tuple[Rescored | None, bool]:
    other = start.best("retreating") if start.solved else None
    return other, start.beats_steadily(other, "idle", "standing", "waiting", "back and forth")


@dataclass(frozen=True)
class IncentiveCheck:
    """`compare` is given a `Start`, and returns its best episode of the unwanted behaviour, and whether that wins.

    `behaviour` opens the warning, and `remedy` may use `{term}` and `{steps}`, the steps that discounting looks ahead.
    `lacking` says why there may be nothing to compare, and is empty where another check of that code says so.
    A `steady` behaviour is reported with its reward per step. One that `needs_success` is not asked of other tasks.
    """

    compare: Callable[[Start], tuple[Rescored | None, bool]]
    behaviour: str
    remedy: str
    lacking: str = ""
    steady: bool = False
    needs_success: bool = False


INCENTIVE_CHECKS = {
    "idle-pays": IncentiveCheck(
        _idle,
        "Doing nothing",
        "Shrink `{term}`, or pay more for progress and for finishing.",
        "doing nothing does as well as any stored episode",
    ),
    "early-end-pays": IncentiveCheck(
        _early_end,
        "Ending the episode by failing",
        "Make a bad ending cost more than all the steps that it saves, or shift `{term}` so that steps pay.",
        "no stored episode ends early by failing",
    ),
    "loiter-pays": IncentiveCheck(
        _loiter,
        "Waiting short of success",
        "Pay `{term}` as a change from `prev`, or make success worth more than {steps} steps of it.",
        "no stored episode waits short of a success",
        steady=True,
        needs_success=True,
    ),
    "farmable": IncentiveCheck(
        _farm,
        "Going back and forth",
        "Charge the way back in `{term}` as much as the way there pays, or pay only for a new record.",
        "no stored episode goes back and forth",
        steady=True,
    ),
    "misranks": IncentiveCheck(
        _retreat, "The lowest-scoring play", "Make `{term}` pay only for moving toward the goal."
    ),
}


def check_incentives(run: ScoredBank) -> Iterator[Finding | NotChecked]:
    """A warning for each behaviour that wins from at least half of the starts."""
    if not replays(run.env.task):
        reason = "It compares episodes from the same start, and this simulator cannot replay a start."
        yield from (NotChecked(code, reason) for code, check in INCENTIVE_CHECKS.items() if check.lacking)
        return
    starts, has_success = _starts(run), run.env.task.measure.success
    for code, check in INCENTIVE_CHECKS.items():
        compared = [(start, other, wins) for start in starts for other, wins in [check.compare(start)] if other]
        flawed = [(start, other) for start, other, wins in compared if wins]
        if flawed and 2 * len(flawed) >= len(compared):
            flawed.sort(key=lambda pair: pair[1].value - pair[0].goal.optimistic_value)
            yield _finding(code, check, *flawed[len(flawed) // 2], f"{len(flawed)} of {len(compared)}")
        elif not check.lacking:
            continue
        elif has_success and not any(start.solved for start in starts):
            yield NotChecked(code, "Exploration found no success, so what finishing earns is not known.")
        elif not starts:
            yield NotChecked(code, "No stored episode is clearly better than doing nothing.")
        elif not compared and (has_success or not check.needs_success):
            yield NotChecked(code, f"There is nothing to compare: {check.lacking}.")


def _finding(code: str, check: IncentiveCheck, start: Start, other: Rescored, count: str) -> Finding:
    term, gamma, best = term_to_blame(other, start.goal), start.goal.gamma, start.goal.optimistic_value
    goal = "finishing" if start.solved else "the highest-scoring play found"
    kept = "" if best == start.goal.value else " even if prompt and kept up"
    steady = f" That is {number(other.steady_reward)} at every step, without limit." if check.steady else ""
    message = (
        f"{check.behaviour} earns {number(other.value)}; {goal} earns {number(best)}{kept}.{steady} "
        f"Seen from {count} starts. For instance: {other}; against {start.goal}."
    )
    remedy = check.remedy.format(term=term, steps=round(1 / (1 - gamma)) if gamma < 1 else "all the remaining")
    return Finding(code, message, remedy, term, severity="warning")


def _starts(run: ScoredBank) -> list[Start]:
    """The starts that have counterfactuals and a good episode: successes, if the bank has any."""
    seeds = list(dict.fromkeys(episode.seed for episode in run.episodes if episode.source == "idle"))
    bank, starts = [*run.bank, *(_endless_loops(run, seeds) if isinstance(run, DryRun) else [])], []
    for seed in seeds:
        own = split_by_measures([each for each in bank if each.episode.seed == seed], run.env)
        if own.good and own.poor:
            starts.append(Start(max(quickest(own.good), key=lambda each: each.optimistic_value), own.poor, own.solved))
    return [start for start in starts if start.solved] or ([] if run.split.solved else starts)


def _endless_loops(run: DryRun, seeds: list[int]) -> list[Rescored]:
    """For each start, the standstill and the cycle that seem to pay most, played on to the time limit."""
    chosen: dict[tuple[int, bool], tuple[float, Episode, Loop]] = {}
    for each, loops in zip(run.bank, run.loops, strict=True):
        # In a loop that begins late, what was earned on the way there would pass for the loop's own reward.
        early = [loop for loop in loops if 2 * loop.end <= each.horizon and each.episode.seed in seeds]
        so_far = np.append(0.0, np.cumsum(each.rewards * each.gamma ** np.arange(len(each.rewards))))
        for loop in sorted(early, key=lambda loop: not loop.is_standstill):
            per_step, key = each.rewards[loop.start : loop.end].mean(), (each.episode.seed, loop.is_standstill)
            estimate = so_far[loop.start] + each.gamma**loop.start * per_step / max(1 - each.gamma, 1e-3)
            if key not in chosen or estimate > chosen[key][0]:
                chosen[key] = estimate, each.episode, loop
    episodes = [spliced(episode, loop, run.env.task.horizon or 1) for _, episode, loop in chosen.values()]
    return [
        replace(each, episode=replace(each.episode, source="waiting")) if _is_waiting(run.reward, each) else each
        for each in rescored(run.reward, episodes, run.env.task)
    ]


def _is_waiting(reward: GuardedReward, cycle: Rescored) -> bool:
    """Whether a cycle would earn as much with no change from `prev`: then it is a way of waiting, not of farming."""
    if reward.remembers or cycle.steady_reward <= 0 or "action" in reward.reads:
        return False
    steps = np.arange(len(cycle.episode) // 2, len(cycle.episode))[:CHUNK]
    s, _ = TransitionBuffer([cycle.episode], reward.reads).states(steps)
    return total(reward.terms(s, s, reward.memory(len(steps)))).mean() >= 0.7 * cycle.steady_reward
