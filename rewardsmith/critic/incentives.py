"""Whether something other than the goal pays best. Each comparison is between episodes from the same start."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from ..data.metrics import number
from ..errors import Finding
from .returns import Contrast, Valued, contrast, culprit, direct

# Explored play is not optimal, so an alternative must beat it by this share.
MARGIN = 0.05


@dataclass(frozen=True)
class Start:
    """From one start: the good episode that earns most, and the poor ones."""

    goal: Valued
    poor: list[Valued]
    solved: bool

    def best(self, *sources: str) -> Valued | None:
        return max((v for v in self.poor if v.episode.source in sources), key=lambda v: v.value, default=None)

    def beats(self, other: Valued | None, margin: float = MARGIN) -> bool:
        return other is not None and other.value > self.goal.hope + margin * abs(self.goal.hope) + 1e-9

    def lives_off(self, other: Valued | None, *rivals: str) -> bool:
        """Whether `other` wins by a steady income, and one clearly above that of any episode of the `rivals`."""
        if (
            other is None
            or not self.beats(other)
            or other.rate * len(other.episode) < 0.1 * (other.value - self.goal.hope)
        ):
            return False
        rates = [valued.rate for valued in self.poor if valued.episode.source in rivals]
        return all(other.rate > rate + 0.1 * abs(rate) + 1e-9 for rate in rates)


def _idle(start: Start) -> tuple[Valued | None, bool]:
    other = start.best("idle", "standing")
    # Merely tying with progress is a fault only where there is an ending to be afraid of.
    risky = any(valued.episode.outcome.terminated for valued in start.poor)
    return other, start.beats(other, -MARGIN if risky and start.goal.hope > 0 else 0.0)


def _early_end(start: Start) -> tuple[Valued | None, bool]:
    ended = [v for v in start.poor if v.episode.outcome.terminated]
    soon = max(min((len(valued.episode) for valued in ended), default=0), len(start.goal.episode))
    other = max((v for v in ended if len(v.episode) <= soon), key=lambda valued: valued.value, default=None)
    if other is None or not start.beats(other, 0.0):
        return other, False
    # If lasting pays as much, the fault is not in the ending.
    lasting = [v.value for v in start.poor if v.natural and len(v.episode) > 2 * len(other.episode)]
    return other, all(other.value > value for value in lasting)


def _loiter(start: Start) -> tuple[Valued | None, bool]:
    other = start.best("waiting") if start.solved else None
    return other, start.lives_off(other, "idle", "standing")


def _farm(start: Start) -> tuple[Valued | None, bool]:
    other = start.best("back and forth")
    return other, start.lives_off(other, "waiting", "idle")


def _retreat(start: Start) -> tuple[Valued | None, bool]:
    other = start.best("retreating") if start.solved else None
    return other, start.lives_off(other, "idle", "standing", "waiting", "back and forth")


@dataclass(frozen=True)
class _Check:
    """`lacking` says why it may have nothing to compare; it is empty where another check of that code says so."""

    judge: Callable[[Start], tuple[Valued | None, bool]]
    doing: str
    remedy: str
    lacking: str


CHECKS = {
    "idle-pays": _Check(
        _idle,
        "Doing nothing",
        "Shrink `{term}`, or pay more for progress and for finishing.",
        "doing nothing does as well as any stored episode",
    ),
    "early-end-pays": _Check(
        _early_end,
        "Ending the episode by failing",
        "Make a bad ending cost more than all the steps that it saves, or shift `{term}` so that steps pay.",
        "no stored episode ends early by failing",
    ),
    "loiter-pays": _Check(
        _loiter,
        "Waiting short of success",
        "Pay `{term}` as a change from `prev`, or make success worth more than {flow} steps of it.",
        "no stored episode waits short of a success",
    ),
    "farmable": _Check(
        _farm,
        "Going back and forth",
        "Charge the way back in `{term}` as much as the way there pays, or pay only for a new record.",
        "no stored episode goes back and forth",
    ),
    "misranks": _Check(_retreat, "The lowest-scoring play", "Make `{term}` pay only for moving toward the goal.", ""),
}


def starts_of(bank: Sequence[Valued], whole: Contrast, margin: float) -> list[Start]:
    """The starts that have alternatives and a good episode: successes, if the bank has any."""
    starts = []
    for seed in dict.fromkeys(v.episode.seed for v in bank if v.episode.source == "idle"):
        own = contrast([valued for valued in bank if valued.episode.seed == seed], margin)
        if own.good and own.poor:
            starts.append(Start(max(direct(own.good), key=lambda valued: valued.hope), own.poor, own.solved))
    return [start for start in starts if start.solved] or ([] if whole.solved else starts)


def check_incentives(starts: Sequence[Start], has_success: bool) -> Iterator[Finding | tuple[str, str]]:
    """A finding for each fault seen from at least half of the starts, and (code, reason) for each open question."""
    for code, check in CHECKS.items():
        judged = [(start, other, pays) for start in starts for other, pays in [check.judge(start)] if other]
        guilty = [(start, other) for start, other, pays in judged if pays]
        if guilty and 2 * len(guilty) >= len(judged):
            guilty.sort(key=lambda pair: pair[1].value - pair[0].goal.hope)
            yield _finding(code, check, *guilty[len(guilty) // 2], f"{len(guilty)} of {len(judged)}")
        elif not check.lacking:
            continue
        elif has_success and not any(start.solved for start in starts):
            yield code, "Exploration found no success, so what finishing earns is not known."
        elif not starts:
            yield code, "No stored episode is clearly better than doing nothing."
        elif not judged and (has_success or code != "loiter-pays"):
            yield code, f"There is nothing to compare: {check.lacking}."


def _finding(code: str, check: _Check, start: Start, other: Valued, count: str) -> Finding:
    term, gamma = culprit(other, start.goal), start.goal.gamma
    goal = "finishing" if start.solved else "the highest-scoring play found"
    kept = "" if start.goal.hope == start.goal.value else " even if prompt and kept up"
    income = (
        f" That is {number(other.rate)} at every step, without limit." if code in ("loiter-pays", "farmable") else ""
    )
    message = (
        f"{check.doing} earns {number(other.value)}; {goal} earns {number(start.goal.hope)}{kept}.{income} "
        f"Seen from {count} starts. For instance: {other}; against {start.goal}."
    )
    remedy = check.remedy.format(term=term, flow=round(1 / (1 - gamma)) if gamma < 1 else "all the remaining")
    return Finding(code, message, remedy, term, severity="warning")
