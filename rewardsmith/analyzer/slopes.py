"""Whether a reward leads along a successful episode: each stretch, against staying in the state at its start.

That one comparison serves terms that pay for a state, for a change and for a record alike.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby, pairwise

import numpy as np

from ..data.description import Description
from ..data.episodes import Episode, rescore
from ..data.events import describe_steps, find_tracks, turning_points
from ..data.metrics import listed, number
from ..reward.program import Terms
from ..reward.sandbox import GuardedReward
from .milestones import is_rate
from .successes import arrival, is_skilled

# A term's gain at a step counts if it is more than this share of a strong gain of that term's.
FAINT = 0.02
# A loss counts if it is more than this share of the median stretch's gain or loss.
LOSS = 0.1
SHORTEST = 3


@dataclass(frozen=True)
class Stretch:
    """`gains` has, by term and step, how much more the steps after row `start` pay than staying there would."""

    start: int
    end: int
    gains: Terms

    @property
    def gain(self) -> float:
        return float(sum(values.sum() for values in self.gains.values()))


def find_stretches(
    reward: GuardedReward, episode: Episode, paid: Terms, env: Description, fields: Sequence[str]
) -> list[Stretch]:
    """Those between its turning points in which something changes, up to its success."""
    tracks, last = find_tracks(episode, env, fields)[0], arrival(episode, env)
    points = [*(point for point in turning_points(episode, tracks, 8) if point < last), last]
    spans = [
        (start, end)
        for start, end in pairwise(points)
        if any(np.ptp(track.finite[start : end + 1]) > 0.05 * np.ptp(track.finite) for track in tracks)
    ]
    stayed = rescore(reward, [_staying(episode, env, *span) for span in spans], reward.reads)
    nothing = np.zeros(len(episode))
    return [
        Stretch(start, end, {name: paid[name][start:end] - still.get(name, nothing)[start:end] for name in paid})
        for (start, end), still in zip(spans, stayed, strict=True)
    ]


def _staying(episode: Episode, env: Description, start: int, end: int) -> Episode:
    """The episode up to row `start`, and then at rest in that state with no action."""
    steps = np.arange(end + 1)
    rows = {name: values[np.minimum(steps, start)] for name, values in episode.rows.items()}
    for name in rows.keys() & {entry.field.name for entry in env.fields if is_rate(entry.field)}:
        # A speed that never changes is a target or a limit.
        if (episode.rows[name] != episode.rows[name][0]).any():
            rows[name][start + 1 :] = 0
    rows["action"][start + 1 :] = 0
    return replace(episode, rows={**rows, "step": steps}, outcome=replace(episode.outcome, length=end))


def leading_terms(stretches: Sequence[Stretch]) -> set[str]:
    """Those that pay for going on in some stretch."""
    return {name for stretch in stretches for name, gains in stretch.gains.items() if gains.sum() > 0}


def describe_slopes(stretches: Sequence[Stretch], episode: Episode) -> list[str]:
    """Where no term leads on, and where going on pays less than staying."""
    if not stretches:
        return []
    gains = {name: np.concatenate([stretch.gains[name] for stretch in stretches]) for name in stretches[0].gains}
    # A quantile, so that one bonus does not make all the slopes of its term look faint.
    strong = {name: np.quantile(own[own > 0], 0.9, method="lower") for name, own in gains.items() if (own > 0).any()}
    typical = float(np.median([abs(stretch.gain) for stretch in stretches]))

    def losing(stretch: Stretch) -> list[str]:
        sums = {name: float(own.sum()) for name, own in stretch.gains.items()}
        return [name for name in sums if sums[name] < min(0.1 * stretch.gain, -FAINT * np.abs(gains[name]).sum())]

    def leads(stretch: Stretch, steps: slice) -> bool:
        return any((stretch.gains[name][steps] > FAINT * strong[name] + 1e-12).any() for name in strong)

    falling, flat = [], list[int]()
    for stretch in stretches:
        # A blind search makes detours, for which a reward rightly pays less. Only the score can tell them.
        rise = episode.scores[stretch.end - 1] - episode.scores[max(stretch.start - 1, 0)]
        if rise < 0 and not is_skilled(episode):
            continue
        if stretch.gain < -max(LOSS * typical, 1e-9) and losing(stretch):
            falling += [stretch] if rise > 0 or is_skilled(episode) else []
        # What is paid only at its last step does not lead there.
        elif not leads(stretch, slice(-1)):
            flat += range(stretch.start, stretch.end - leads(stretch, slice(-1, None)))
    lines = []
    if spans := _spans(flat, SHORTEST):
        lines.append(f"The reward is flat in {spans}: no term pays more for going on than for staying.")
    if falling:
        spans = _spans([step for stretch in falling for step in range(stretch.start, stretch.end)], 1)
        terms = listed(dict.fromkeys(f"`{name:.40}`" for stretch in falling for name in losing(stretch)), 3)
        lost = number(-sum(stretch.gain for stretch in falling))
        lines.append(f"The reward falls in {spans}: through {terms}, going on pays {lost} less than staying.")
    return lines


def _spans(rows: Sequence[int], shortest: int) -> str:
    """The steps that follow these rows, as runs."""
    runs = [[row for _, row in run] for _, run in groupby(enumerate(rows), lambda pair: pair[1] - pair[0])]
    return " and ".join(describe_steps(run[0], run[-1] + 1) for run in runs if len(run) >= shortest)


def effort_terms(reward: GuardedReward, episode: Episode, env: Description) -> set[str]:
    """Those that only charge for acting, and so cannot be what leads to success."""
    strongest = next(entry for entry in env.fields if entry.field.name == "action").high or 1.0
    actions = episode.rows["action"]
    plays = [
        replace(episode, rows={**episode.rows, "action": np.full_like(actions, level)}) for level in (0, strongest)
    ]
    idle, busy = rescore(reward, plays, reward.reads)
    return {name for name in busy if not np.any(idle.get(name, 0)) and (busy[name] < 0).all()}
