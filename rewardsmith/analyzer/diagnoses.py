"""Named causes for how a training went, each with its numbers. To add one, list a function in `DIAGNOSES`."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from ..data.description import Description
from ..data.episodes import Episode
from ..data.metrics import CurvePoint, Result, TrainingLog, counted, measures, number, pool
from ..stats.ranking import SIGNAL_Z, rate_lead, score_lead
from .milestones import where_it_leaves

# Many stretches of a curve are compared, so one must stand this many standard errors from another.
CLEAR = 3.0
SOLVED = 0.9
STILL = 0.04
MOST_OF_A_CODE = 2
_NOT_MOTION = {"action", "step", "horizon", "dt"}


@dataclass(frozen=True)
class Evidence:
    """`episodes` are those of the checkpoint that was kept, with all their fields.

    `successes` come from the bank, the cleanest first, and are compared by `fields`. The terms in `leading` lead to
    success, or may do for all that is known.
    """

    env: Description
    log: TrainingLog
    episodes: Sequence[Episode]
    successes: Sequence[Episode] = ()
    fields: Sequence[str] = ()
    leading: Collection[str] = ()

    @property
    def result(self) -> Result:
        assert self.log.result
        return self.log.result

    @property
    def solved(self) -> bool:
        return (self.result.success or 0.0) >= SOLVED

    def quarters(self) -> list[tuple[int, Result]]:
        """The training episodes in four stretches, each with its last step. Empty if the curve is too short."""
        points = [point for point in self.log.even_curve if point.result]
        if len(points) < 4:
            return []
        parts = [points[len(points) * at // 4 : len(points) * (at + 1) // 4] for at in range(4)]
        return [(part[-1].step, pool([point.result for point in part if point.result])) for part in parts]


def _gain(later: Result, earlier: Result, scale: float) -> bool:
    """Whether `later` is clearly better: in its rate, or else in score by a tenth of `scale`."""
    if abs(rate_lead(later, earlier)) > CLEAR and abs(later.rate - earlier.rate) >= 0.05:
        return later.rate > earlier.rate
    return score_lead(later, earlier) > CLEAR and (later.score or 0) - (earlier.score or 0) > 0.1 * scale


def _score_range(evidence: Evidence) -> float:
    scores = [p.result.score for p in evidence.log.curve if p.result and p.result.score is not None]
    return float(np.ptp([*scores, evidence.env.random.score or 0.0])) if scores else 0.0


def _hacking(evidence: Evidence) -> Iterator[str]:
    points = [(p, p.result, p.own_return) for p in evidence.log.even_curve if p.result and p.own_return is not None]
    if len(points) < 2:
        return
    _, last, earned = points[-1]
    spread, scale = np.ptp([own for _, _, own in points]), _score_range(evidence)
    fell = [(p, r, own) for p, r, own in points if earned - own > 0.1 * spread and _gain(r, last, 2 * scale)]
    if fell:
        peak, result, own = max(fell, key=lambda entry: (entry[1].rate, entry[1].score or 0.0))
        rising = max(points[-1][0].terms, key=lambda name: _episode_sum(points[-1][0], name) - _episode_sum(peak, name))
        yield (
            f"Own return rose from {number(own)} to {number(earned)} after step {peak.step:,}, while the measures fell "
            f"from {measures(result)} to {measures(last)}. `{rising}` gained most: it pays for something unwanted."
        )


def _episode_sum(point: CurvePoint, name: str) -> float:
    """A term's sum over an episode."""
    return point.terms[name].mean * point.result.length if name in point.terms and point.result else 0.0


def _early_end(evidence: Evidence) -> Iterator[str]:
    result, random = evidence.result, evidence.env.random
    ended = [e for e in evidence.episodes if e.outcome.terminated and not e.outcome.success]
    share = result.endings.get("failed", 0.0) + result.endings.get("terminated", 0.0)
    # An attempt that is bold enough to gain may also end sooner than flailing does.
    gains = score_lead(result, random) > SIGNAL_Z
    if ended and share >= 0.5 and result.length < 0.7 * random.length and not gains:
        yield (
            f"{share:.0%} of episodes end early without success. They last {number(result.length)} steps, against "
            f"{number(random.length)} in random play, and score no better. Ending must cost more than going on."
        )


def _stands_still(evidence: Evidence) -> Iterator[str]:
    env, result = evidence.env, evidence.result
    # Where only a score is asked for, resting in a good place may be the goal.
    if result.success is None and score_lead(result, env.idle) > SIGNAL_Z:
        return
    poor = [e for e in evidence.episodes if not e.outcome.success and not e.outcome.terminated]
    stops = [stop for e in poor if (stop := _last_move(e, env)) <= len(e) // 2]
    if 2 * len(stops) > len(evidence.episodes):
        when = "hardly moves at all" if max(stops) <= 1 else f"stops moving by step {max(stops)}"
        yield (
            f"In {len(stops)} of {len(evidence.episodes)} stored episodes it {when}, and waits for the time limit: no "
            f"field then changes by {STILL:.0%} of its range. Moving on must pay more than staying there."
        )


def _last_move(episode: Episode, env: Description) -> int:
    """The step after which every field stays close to its last value."""
    moved = np.zeros(len(episode) + 1, bool)
    for entry in env.fields:
        if entry.field.name not in _NOT_MOTION and entry.field.dtype != "bool":
            spans = [(high or 0.0) - (low or 0.0) for low, high in zip(entry.lows, entry.highs, strict=True)]
            rows = episode.rows[entry.field.name].reshape(len(moved), -1, len(spans))
            moved |= (np.abs(rows - rows[-1]) > STILL * np.array(spans) + 1e-9).any(axis=(1, 2))
    return int(np.flatnonzero(moved)[-1]) + 1 if moved.any() else 0


def _leaves(evidence: Evidence) -> Iterator[str]:
    result = evidence.result
    if result.success_at_end is not None and (result.success or 0.0) - result.success_at_end >= 0.3:
        held = [e.rows["success"].sum() for e in evidence.episodes if e.outcome.success]
        yield (
            f"It succeeds in {result.success:.0%} of episodes, but still does at the end of only "
            f"{result.success_at_end:.0%}; success lasts about {number(float(np.median(held)))} steps. "
            "Pay for staying, if staying matters."
        )


def _does_not_hold(evidence: Evidence) -> Iterator[str]:
    measure = evidence.env.task.measure
    missed = [e.rows["success"] for e in evidence.episodes if e.outcome.success is False and not e.outcome.failed]
    longest = [max(len(list(run)) for passes, run in groupby(tests) if passes) for tests in missed if tests.any()]
    if not evidence.solved and 2 * len(longest) >= len(evidence.episodes) > 0:
        steps = counted(measure.hold, "step")
        needed = {"any": f"for {steps} in a row", "end": f"for the last {steps}", "always": "at every step"}
        yield (
            f"In {len(longest)} of {len(evidence.episodes)} stored episodes the test of success passes, for about "
            f"{counted(int(np.median(longest)), 'step')} at a time at best, but it must pass "
            f"{needed[measure.success_when]}. Pay for staying well inside it."
        )


def _leaves_path(evidence: Evidence) -> Iterator[str]:
    if not evidence.solved and (
        said := where_it_leaves(evidence.successes, evidence.episodes, evidence.env, evidence.fields)
    ):
        yield said


def _stalls(evidence: Evidence) -> Iterator[str]:
    quarters, scale = evidence.quarters(), _score_range(evidence)
    if not quarters or evidence.result.success is None or evidence.result.success >= 0.5:
        return
    (_, second), (step, third), (_, last) = quarters[1:]
    level = not any(_gain(a, b, scale) or _gain(b, a, scale) for a, b in ((last, third), (last, second)))
    if level and _gain(last, evidence.env.random, scale):
        late = [point.terms for point in evidence.log.curve if point.step > step]
        paid = {name for terms in late for name, stats in terms.items() if stats.low or stats.high}
        unreached = [f"`{name}`" for name in late[-1] if name not in paid]
        beyond = f" It does not reach where {', '.join(unreached[:4])} would pay." if unreached else ""
        yield (
            f"It got part of the way and no further: {measures(third)} by step {step:,} and {measures(last)} at the "
            f"end, against {measures(evidence.env.random)} for random play.{beyond} The next stage needs a slope."
        )


def _still_learning(evidence: Evidence) -> Iterator[str]:
    quarters = evidence.quarters()
    if quarters and not evidence.solved and _gain(quarters[3][1], quarters[2][1], _score_range(evidence)):
        yield (
            f"It was still improving when training ended, from {measures(quarters[2][1])} in the third quarter to "
            f"{measures(quarters[3][1])} in the last. The design may be sound but slow."
        )


def _flat_term(evidence: Evidence) -> Iterator[str]:
    curve = evidence.log.curve
    for name in curve[-1].terms:
        stats = [point.terms[name] for point in curve if name in point.terms]
        means = np.array([each.mean for each in stats])
        if all(each.low == each.high == 0 for each in stats):
            yield f"`{name}` was 0 at every step of training: the policy never got to where it counts."
        elif len(stats) >= 4 and stats[-1].sd and not evidence.solved and np.ptp(means) < 0.05 * np.abs(means).mean():
            span = f"{number(means.min())} and {number(means.max())}"
            yield f"`{name}` stayed between {span} a step: the policy did not move it."


def _saturated_term(evidence: Evidence) -> Iterator[str]:
    curve = evidence.log.curve
    for name, last in () if evidence.solved else curve[-1].terms.items():
        stats = [point.terms[name] for point in curve if name in point.terms]
        low, high = min(each.low for each in stats), max(each.high for each in stats)
        first = curve[0].terms.get(name, last)
        if high > max(low, 0) and high - last.mean < 0.1 * (high - low) < (high - first.mean) / 2:
            yield (
                f"`{name}` rose from {number(first.mean)} to {number(last.mean)} a step, and its highest value is "
                f"{number(high)}. What comes next needs a slope of its own."
            )


def _drowning_term(evidence: Evidence) -> Iterator[str]:
    terms = evidence.log.curve[-1].terms
    sizes = {name: float(np.hypot(stats.mean, stats.sd)) for name, stats in terms.items()}
    name = max(sizes, key=lambda name: sizes[name])
    result = evidence.result
    ahead = evidence.solved or (result.success is None and score_lead(result, evidence.env.idle) > CLEAR)
    if (
        len(sizes) > 1
        and not ahead
        and name not in evidence.leading
        and sizes[name] > 0.9 * sum(sizes.values()) > 0.9 * sizes[name]
    ):
        share = sizes[name] / sum(sizes.values())
        yield f"`{name}` is {share:.1%} of the reward's size, so the other terms hardly count."


# By code, the gravest first. Each is given the `Evidence`, and yields a text for each instance of its cause.
DIAGNOSES: dict[str, Callable[[Evidence], Iterator[str]]] = {
    "reward-hacking": _hacking,
    "ends-early": _early_end,
    "leaves-path": _leaves_path,
    "stands-still": _stands_still,
    "leaves-success": _leaves,
    "does-not-hold": _does_not_hold,
    "stalls": _stalls,
    "still-learning": _still_learning,
    "drowning-term": _drowning_term,
    "saturated-term": _saturated_term,
    "flat-term": _flat_term,
}


def diagnose(evidence: Evidence) -> list[tuple[str, str]]:
    """Each diagnosis that holds, as its code and its text."""
    return [(code, text) for code, check in DIAGNOSES.items() for text in list(check(evidence))[:MOST_OF_A_CODE]]
