"""The stages that successful episodes pass through, and the first of them that a failing policy does not reach.

Starts and goals differ between episodes, so a stage is never a place. It is a flag that turns, a distance that closes
or a quantity that leaves its rest, and it counts only if every known success has it.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np

from ..data.description import Description, FieldRange
from ..data.episodes import Episode
from ..data.events import FEW_TURNS, STILL, Track, find_tracks, track_at
from ..task.field import Field
from .successes import arrival, is_skilled

# So many successes from different starts show that what they share is no accident.
CORROBORATING = 3
# A distance has closed if it falls below this share of what it was.
CLOSED = 0.3
_PLACES, _MOST_POSITIONS = ((2,), (3,)), 6
_RATE = re.compile(r"(?<![a-z])(q|lin|ang)?vel|speed|spin\b|gyro|accel", re.IGNORECASE)


def is_rate(field: Field) -> bool:
    return "/s" in field.unit or bool(_RATE.search(field.name))


@dataclass(frozen=True)
class Milestone:
    """`met` flags the rows of an episode at which it holds. `missed` says how some episodes fell short of it."""

    reached: str
    met: Callable[[Episode], np.ndarray]
    missed: Callable[[Sequence[Episode]], str]
    is_flag: bool = False

    def step(self, episode: Episode) -> int | None:
        flags = self.met(episode)
        return int(flags.argmax()) if flags.any() else None


def find_milestones(
    successes: Sequence[Episode], others: Sequence[Episode], env: Description, fields: Sequence[str]
) -> list[tuple[int, Milestone]]:
    """In order, each with its step in the first of `successes`. `others` show which starting values are usual."""
    way = [_until(episode, arrival(episode, env)) for episode in successes]
    tracks, constants = find_tracks(way[0], env, fields)
    tracks = [track for track in tracks if not is_rate(track.entry.field) and np.isfinite(track.values).all()]
    sure = len({episode.seed for episode in way}) >= CORROBORATING
    # Of an object that is lifted and carried, the height has one start and says more than the entries that vary.
    alike = [track for track in tracks if _has_one_start(track, [*way, *others])]
    telling = [
        t
        for t in tracks
        if t in alike or t.entry.field.shape not in _PLACES or all(t.entry is not a.entry for a in alike)
    ]
    candidates = [found for track in telling if (found := _of_track(track, way, track in alike, sure))]
    candidates += _gaps(way, [track.entry for track in (*tracks, *constants)], tracks)
    steps = [(each.step(way[0]), each) for each in candidates if all(each.step(e) is not None for e in way)]
    return sorted(((step, each) for step, each in steps if step), key=lambda pair: pair[0])


def _until(episode: Episode, step: int) -> Episode:
    rows = {name: values[: step + 1] for name, values in episode.rows.items()}
    return replace(episode, rows=rows, outcome=replace(episode.outcome, length=step))


def _has_one_start(track: Track, episodes: Sequence[Episode]) -> bool:
    starts = [track_at(episode, track.entry, track.index).finite[0] for episode in episodes]
    return bool(np.ptp(starts) <= (0.0 if track.is_whole else STILL * track.scale))


def _of_track(track: Track, way: Sequence[Episode], same_start: bool, sure: bool) -> Milestone | None:
    def values(episode: Episode) -> np.ndarray:
        return track_at(episode, track.entry, track.index).finite

    name, own = f"`{track.name}`", track.finite
    slack = 0.0 if track.is_whole else STILL * track.scale
    if track.choices or (track.is_stage and set(own) == {0, 1}):
        if not same_start or len(track.turns) > (FEW_TURNS if sure else 1):
            return None
        value = own[track.turns[0]] if len(track.choices) <= 2 else own[-1]
        said = track.text(value)
        return Milestone(
            f"{name} turns {said}", lambda e: values(e) == value, lambda _: f"{name} never turns {said}", True
        )
    is_scalar = not track.entry.field.shape
    if is_scalar and min(track.entry.low or 0.0, own.min()) >= 0 and not same_start:
        return _closing(name, values, way, track)
    # What a blind search did on its way may have had nothing to do with its success.
    if not (sure or (same_start and (is_skilled(way[0]) or track.is_stage))):
        return None
    rests = np.abs(own[: len(own) // 10 + 2] - own[0]).max() <= slack
    is_cell = track.is_whole and track.entry.field.shape in _PLACES
    if is_cell or not (rests or is_scalar):
        return None
    side = 1.0 if own.max() - own[0] >= own[0] - own.min() else -1.0
    least = min(float((side * (values(episode) - values(episode)[0])).max()) for episode in way) / 2
    least = float(np.ceil(least)) if track.is_whole else least
    if least <= 2 * slack:
        return None

    def moved(episode: Episode) -> np.ndarray:
        change = values(episode) - values(episode)[0]
        # Towards another goal, the right way may be the other one.
        return side * change if sure else np.abs(change)

    verb = ("rises" if side > 0 else "falls") if sure else "changes"
    by = f"{verb} by {track.text(least)}"
    return Milestone(
        f"{name} {by}",
        lambda episode: moved(episode) >= least,
        lambda episodes: f"{name} never {by} (at most by {track.text(max(moved(e).max() for e in episodes))})",
    )


def _closing(
    name: str, distance: Callable[[Episode], np.ndarray], way: Sequence[Episode], like: Track
) -> Milestone | None:
    """If the distance closes in all the successes."""
    nearest, start = max(distance(e).min() for e in way), min(distance(e)[0] for e in way)
    if not nearest < CLOSED * start:
        return None
    bar = nearest + 0.2 * (start - nearest)
    bar = float(np.floor(bar)) if like.is_whole and bar >= nearest // 1 + 1 else bar
    falls = f"falls to {like.text(bar)}"
    return Milestone(
        f"{name} {falls}",
        lambda episode: distance(episode) <= bar,
        lambda episodes: f"{name} never {falls} (at best {like.text(min(distance(e).min() for e in episodes))})",
    )


def _gaps(way: Sequence[Episode], entries: Sequence[FieldRange], tracks: Sequence[Track]) -> Iterator[Milestone]:
    """Between positions that meet, where no field holds that distance already."""
    places = {e.field.name: e for e in entries if e.field.shape in _PLACES and not is_rate(e.field)}
    for one, other in combinations(list(places.values())[:_MOST_POSITIONS], 2):
        a, b = one.field, other.field
        if (a.shape, a.unit, a.labels) != (b.shape, b.unit, b.labels):
            continue

        def distance(episode: Episode, a: str = a.name, b: str = b.name) -> np.ndarray:
            return np.linalg.norm(episode.rows[a].astype(float) - episode.rows[b], axis=1)

        own = distance(way[0])
        # One episode may pass something by chance.
        stays = own[-1] < CLOSED * own[0] or len(way) >= CORROBORATING
        if stays and not any(np.allclose(own, track.finite, atol=1e-5) for track in tracks):
            like = Track(one, 0, own, float(own.max()) or 1.0)
            if found := _closing(f"the distance from `{a.name}` to `{b.name}`", distance, way, like):
                yield found


def where_it_leaves(
    successes: Sequence[Episode], episodes: Sequence[Episode], env: Description, fields: Sequence[str]
) -> str | None:
    """Only if most of the policy's `episodes` that do not succeed leave the path at one stage."""
    failing = [episode for episode in episodes if not episode.outcome.success]
    if not (successes and failing and (milestones := find_milestones(successes, failing, env, fields))):
        return None
    stops = [_first_missed([each for _, each in milestones], episode) for episode in failing]
    at, count = Counter(stops).most_common(1)[0]
    if at is None or 2 * count <= len(failing) or count < min(len(episodes), 2):
        return None
    leaving = [episode for episode, stop in zip(failing, stops, strict=True) if stop == at]
    step, missed = milestones[at]
    share = f"In {count} of the {len(failing)} stored episodes without success,"
    fault = f"{missed.missed(leaving)}, which the successful episode does by step {step}."
    if not at:
        return f"{share} {'it misses the first stage: ' * (len(milestones) > 1)}{fault}"
    latest = milestones[:at][-2:]
    passed = " and ".join(each.reached for _, each in latest)
    return f"{share} {passed}, as in the successful episode by step {latest[-1][0]}. But {fault}"


def _first_missed(milestones: Sequence[Milestone], episode: Episode) -> int | None:
    """None if it meets them all, or turns a later flag and so has found another way."""
    met = [each.step(episode) is not None for each in milestones]
    at = met.index(False) if False in met else None
    if at is None or any(each.is_flag and done for each, done in zip(milestones[at:], met[at:], strict=True)):
        return None
    return at
