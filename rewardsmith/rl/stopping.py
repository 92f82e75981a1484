"""When a training ends under `steps = "auto"`. It goes by the training's log alone, so a pause changes nothing."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise, takewhile
from statistics import fmean

from ..data.metrics import SOLVED, CurvePoint, Evaluation, Result, Stop, TrainingLog
from ..task.settings import Task
from .hyperparameters import FIRST_STOP, TrainConfig

# Once solved, a task counts as staying so down to this success, as a check has few episodes.
STILL_SOLVED = 0.85
# It must stay solved until the steps have doubled. A policy that is still changing may yet lose it, and gets longer.
STAYS_SOLVED, STAYS_SOLVED_IF_CHANGING = 2, 4
# Stretches of the training so far. A curve has moved if its last quarter differs from the middle by `LEVEL_SHARE` of
# its range, and is still changing if that differs from the third quarter by `CHANGING_SHARE`.
MIDDLE, THIRD_QUARTER, LAST_QUARTER = (3 / 8, 5 / 8), (1 / 2, 3 / 4), (3 / 4, 1.0)
LEVEL_SHARE, CHANGING_SHARE = 0.05, 0.1
# With fewer episodes in a stretch, noise would hide a gain and pass for level.
FEWEST_EPISODES = 30
# Checks come at least this many times as far in as the last. They may cost these shares of the steps, where the
# training's own episodes often succeed and where they do not.
CHECK_SPACING, CHECK_SHARE, BLIND_CHECK_SHARE = 1.15, 0.2, 0.05

Reading = Callable[[CurvePoint], float | None]


def check_is_due(log: TrainingLog, task: Task, config: TrainConfig) -> bool:
    """Whether to play the policy now, to see if it solves the task."""
    if not task.measure.success or log.env_steps < _first_stop(config) / STAYS_SOLVED:
        return False
    if not log.checks or _has_stayed_solved(log, task, config):
        return True
    spent = sum(check.result.episodes * check.result.length for check in log.checks)
    spent *= config.evaluation_cost(log.checks[0].result.episodes)
    hopeful = max(_values(_within(log, LAST_QUARTER), _rate), default=0.0) >= 0.5 or solved_since(log, task)
    affordable = spent <= (CHECK_SHARE if hopeful else BLIND_CHECK_SHARE) * log.env_steps
    return affordable and log.env_steps >= CHECK_SPACING * log.checks[-1].step


def why_stop(log: TrainingLog, task: Task, config: TrainConfig) -> Stop | None:
    """None while the training should go on."""
    latest = log.checks[-1] if log.checks and log.checks[-1].step == log.env_steps else None
    if latest and _solves(latest.result, task, SOLVED) and _has_stayed_solved(log, task, config):
        return "solved"
    if log.env_steps >= config.iterations * config.size:
        return "max_steps"
    return "levelled off" if log.env_steps >= _patience(log, task, config) and _is_level(log) else None


def solved_since(log: TrainingLog, task: Task) -> int | None:
    """The step of the first check that solved the task and has been followed by none that lost it."""
    streak: list[Evaluation] = [*takewhile(lambda c: _solves(c.result, task, STILL_SOLVED), reversed(log.checks))]
    return min((check.step for check in streak if _solves(check.result, task, SOLVED)), default=None)


def _solves(result: Result, task: Task, success: float) -> bool:
    missed = any(rule.shortfall(result.rules.get(name)) for name, rule in task.rules.items() if rule.is_bounded)
    return (result.success or 0.0) >= success and not missed


def _has_stayed_solved(log: TrainingLog, task: Task, config: TrainConfig) -> bool:
    if not (since := solved_since(log, task)) or log.env_steps < _first_stop(config):
        return False
    changing = any(_moved(log, each, THIRD_QUARTER, CHANGING_SHARE) for each in (_rate, _own_return))
    return log.env_steps >= since * (STAYS_SOLVED_IF_CHANGING if changing else STAYS_SOLVED)


def _first_stop(config: TrainConfig) -> float:
    return FIRST_STOP * config.schedule * config.size


def _patience(log: TrainingLog, task: Task, config: TrainConfig) -> float:
    """The steps before which a flat curve ends nothing. A first success may come late, and with no warning."""
    half = config.iterations * config.size / 2
    mostly_fails = task.measure.success and fmean(_values(_within(log, LAST_QUARTER), _rate) or [0.0]) < 0.5
    return half if mostly_fails else min(config.schedule * config.size, half)


def _is_level(log: TrainingLog) -> bool:
    counts = (sum(p.result.episodes for p in _within(log, each) if p.result) for each in (MIDDLE, LAST_QUARTER))
    curves = _rate, _score, _own_return, _step_reward
    return min(counts) >= FEWEST_EPISODES and not any(_moved(log, read, MIDDLE, LEVEL_SHARE) for read in curves)


def _moved(log: TrainingLog, read: Reading, stretch: tuple[float, float], share: float) -> bool:
    """Whether a curve differs between this `stretch` and the last quarter, by more than its noise too.

    It is taken to have moved if too few episodes have ended to tell.
    """
    before, late = _within(log, stretch), _within(log, LAST_QUARTER)
    if not (any(point.result for point in before) and any(point.result for point in late)):
        return True
    whole, earlier, later = (_values(points, read) for points in (log.curve, before, late))
    if not (earlier and later):
        return False
    recent = whole[len(whole) // 2 - 1 :]
    noise = math.sqrt(fmean((b - a) ** 2 for a, b in pairwise(recent)) / 2 * (1 / len(earlier) + 1 / len(later)))
    span = 1.0 if read is _rate else max(whole) - min(whole)
    return abs(fmean(later) - fmean(earlier)) > max(share * span, noise, 1e-9 * max(map(abs, whole)))


def _within(log: TrainingLog, stretch: tuple[float, float]) -> list[CurvePoint]:
    return [point for point in log.curve if stretch[0] < point.step / log.env_steps <= stretch[1]]


def _values(points: Sequence[CurvePoint], read: Reading) -> list[float]:
    return [value for value in map(read, points) if value is not None]


def _rate(point: CurvePoint) -> float | None:
    return point.result.rate if point.result else None


def _score(point: CurvePoint) -> float | None:
    return point.result.score if point.result else None


def _own_return(point: CurvePoint) -> float | None:
    return point.own_return


def _step_reward(point: CurvePoint) -> float:
    """Of all the steps, where the curves above may be of only some envs' episodes."""
    return sum(term.mean for term in point.terms.values())
