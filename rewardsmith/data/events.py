"""An episode in a few lines: its turning points, what was done and paid between them, and why it ended."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby, pairwise

import numpy as np

from ..reward.source import may_read
from .description import COMMON_FIELDS, Description, FieldRange
from .episodes import Episode
from .metrics import counted, listed, number

# Shares of an entry's scale: a smaller change is none, and a smaller bend is no turning point.
STILL = 0.02
BEND = 0.08
# An entry that turns more often than this is summarised.
FEW_TURNS = 4
# A vector of up to this many entries is shown whole.
SHORT = 4
MOST_MOVING = 14
MOST_STAGES = 8
MOST_CONSTANTS = 10
MOST_TERMS = 5
MOST_ACTION_ENTRIES = 6
_LONGEST_NAME = 40


@dataclass(frozen=True, eq=False)
class Track:
    """Entry `index` of a flattened field, at the start and after each step. Changes are judged against `scale`."""

    entry: FieldRange
    index: int
    values: np.ndarray
    scale: float

    @property
    def name(self) -> str:
        field = self.entry.field
        if not field.shape:
            return field.name
        *outer, last = map(int, np.unravel_index(self.index, field.shape))
        label = _short(field.labels[last]) if len(field.labels) == field.shape[-1] else last
        return f"{field.name}[{', '.join(map(str, [*outer, label]))}]"

    @property
    def choices(self) -> Sequence[str]:
        """The names of its values, if it is a flag or a labelled integer."""
        field = self.entry.field
        if field.dtype == "bool":
            return ("false", "true")
        return () if field.shape and len(field.labels) == field.shape[-1] else field.labels

    @cached_property
    def finite(self) -> np.ndarray:
        """The values, with the first finite one in the place of any other."""
        known = np.isfinite(self.values)
        return np.where(known, self.values, self.values[known.argmax()] if known.any() else 0.0)

    @cached_property
    def turns(self) -> np.ndarray:
        """The steps at which it differs from the step before."""
        return np.flatnonzero((np.diff(self.finite) != 0) | np.diff(np.isfinite(self.values))) + 1

    @cached_property
    def is_whole(self) -> bool:
        ends = [end or 0.0 for end in (self.entry.lows[self._column], self.entry.highs[self._column])]
        return bool((np.append(self.finite, ends) % 1 == 0).all())

    @property
    def is_stage(self) -> bool:
        """A flag, a labelled integer, or a whole number that seldom changes and is no coordinate."""
        shape = self.entry.field.shape
        is_coordinate = shape in ((2,), (3,)) and self.scale > 1
        return bool(self.choices) or (self.is_whole and len(self.turns) <= FEW_TURNS and not is_coordinate)

    @cached_property
    def moves(self) -> bool:
        if self.is_whole or not np.isfinite(self.values).all():
            return len(self.turns) > 0
        return bool(np.ptp(self.finite) > STILL * self.scale)

    @cached_property
    def shown_scale(self) -> float:
        """Untrained play may spin an angle through many turns, which must not blur a skilled episode's one turn."""
        return min(self.scale, 5 * float(np.ptp(self.finite)) or self.scale) if self.moves else self.scale

    @property
    def differs_by_start(self) -> bool:
        return self.entry.lows[self._column] != self.entry.highs[self._column]

    @property
    def _column(self) -> int:
        return self.index % len(self.entry.lows)

    def text(self, value: float) -> str:
        """To three digits of its scale, which hides rounding noise and shows a small change on a large value."""
        if not math.isfinite(value):
            return str(value)
        if value % 1 == 0 and 0 <= value < len(self.choices):
            return _short(self.choices[int(value)])
        rounded = round(float(value), max(2 - math.floor(math.log10(self.shown_scale)), 0)) + 0.0
        return f"{rounded:.7g}" if abs(rounded) < 1e7 else f"{rounded:.4g}"


def track_at(episode: Episode, entry: FieldRange, index: int) -> Track:
    values, scales = _columns(episode, entry)
    return Track(entry, index, values[:, index], float(scales[index]))


def _columns(episode: Episode, entry: FieldRange) -> tuple[np.ndarray, np.ndarray]:
    """A field as (rows, entries), and each entry's scale: its range here or in untrained play, whichever is wider."""
    rows = episode.rows[entry.field.name]
    values = rows.reshape(len(rows), rows[0].size).astype(float)
    values = np.where(np.abs(values) > 1e150, np.copysign(np.inf, values), values)
    finite = np.where(np.isfinite(values), values, np.nan)
    spans = [min((high or 0.0) - (low or 0.0), 1e150) for low, high in zip(entry.lows, entry.highs, strict=True)]
    own = np.fmax.reduce(finite) - np.fmin.reduce(finite)
    # The last term keeps the rounding of a float32 from passing for motion.
    scales = np.fmax(np.fmax(own, np.resize(spans, len(own))), np.fmax(1e-4 * np.fmax.reduce(np.abs(finite)), 1e-9))
    if set(entry.field.labels) == set("wxyz"):
        scales = np.maximum(scales, 1.0)
    elif len(scales) <= 3 and set(entry.field.labels) <= set("xyz"):
        scales = np.maximum(scales, 0.25 * scales.max(initial=0.0))
    return values, scales


def find_tracks(episode: Episode, env: Description, fields: Sequence[str]) -> tuple[list[Track], list[Track]]:
    """The entries that change, and those that stay at a value which other episodes do not share. Both are bounded.

    An entry that repeats an earlier one is left out, and the bare observation comes last.
    """
    entries = {entry.field.name: entry for entry in env.fields if entry.field.name in episode.rows}
    names = [name for name in dict.fromkeys(fields) if name in entries and name not in COMMON_FIELDS]
    kept: dict[str, list[Track]] = {"moving": [], "stage": [], "constant": []}
    room = {"moving": MOST_MOVING, "stage": MOST_STAGES, "constant": MOST_CONSTANTS}
    seen: list[Track] = []
    for name in sorted(names, key=lambda name: name == "obs" and name not in env.task.fields):
        entry = entries[name]
        if len(kept["moving"]) >= MOST_MOVING and entry.field.dtype == "float64":
            continue
        values, scales = _columns(episode, entry)
        indices = np.arange(len(scales))
        if len(scales) > 64:
            indices = np.sort(np.argsort(-np.ptp(np.nan_to_num(values, posinf=0, neginf=0), axis=0) / scales)[:SHORT])
        own = [Track(entry, int(at), values[:, at], float(scales[at])) for at in indices]
        # A short vector is taken or left as a whole.
        for group in [own] if len(scales) <= SHORT and name != "obs" else [[track] for track in own]:
            copies = [any(_repeats(track, other, env) for other in seen) for track in group]
            if any(copies) and all(copy or (t.is_whole and not t.moves) for t, copy in zip(group, copies, strict=True)):
                continue
            by_kind = [("stage" if track.is_stage else "moving", track) for track in group if track.moves]
            by_kind = by_kind or [("constant", track) for track in group if track.differs_by_start]
            for kind, track in [(kind, track) for kind, track in by_kind if len(kept[kind]) < room[kind]]:
                kept[kind].append(track)
                seen += [] if track in seen else group
    changing = sorted(kept["moving"] + kept["stage"], key=lambda track: seen.index(track))
    return changing, kept["constant"]


def _repeats(track: Track, other: Track, env: Description) -> bool:
    """Whether it is a copy of `other`, its negative, or its value a step ago."""
    field, spec = track.entry.field, env.task.fields.get(other.entry.field.name)
    is_source = spec and field.name in (spec.expr or spec.source or "")
    if track.is_whole and not is_source and not (field.name == "obs" and spec):
        # Two flags or counts may well agree in one episode.
        return False
    ours, theirs, slack = track.finite, other.finite, 1e-5 * min(track.scale, other.scale)
    pairs = [(ours, theirs), (ours, -theirs), *([(ours[1:], theirs[:-1])] if len(track.turns) > 1 else [])]
    return any(abs(a[-1] - b[-1]) <= slack + 1e-6 * abs(b[-1]) and np.allclose(a, b, 1e-6, slack) for a, b in pairs)


def first_success(episode: Episode) -> int | None:
    flags = episode.rows.get("success")
    return int(flags.argmax()) if flags is not None and flags.any() else None


def turning_points(episode: Episode, tracks: Sequence[Track], most: int) -> list[int]:
    """Up to `most` steps from 0 to the last: the first success, the turns of stages, then the sharpest bends."""
    points = {0, len(episode)}
    stages = [track for track in tracks if track.is_stage and len(track.turns) <= FEW_TURNS]
    wanted = [first_success(episode) or 0]
    wanted += [int(track.turns[turn]) for turn in range(FEW_TURNS) for track in stages if turn < len(track.turns)]
    paths = [_path(track) for track in tracks if track not in stages and track.is_stage <= (len(track.choices) == 2)]
    # A quarter of the points are kept for motion.
    for step in wanted:
        if len(points) < max(most - (most // 4 if paths else 0), 3):
            points.add(step)
    if paths:
        columns = np.stack(paths, axis=1)
        # Once success is won for good, what follows matters less.
        won = episode.outcome.success and wanted[0] > 1
        settled = wanted[0] if won else len(episode)
        while len(points) < most and (bend := _sharpest_bend(columns, sorted(points), settled)):
            points.add(bend)
    for step in wanted:
        if len(points) < most:
            points.add(step)
    return sorted(points)


def _path(track: Track) -> np.ndarray:
    """What is fitted. Of an entry that swings, it is the way travelled, which bends where that begins or ends."""
    if _swings(track.finite) <= FEW_TURNS:
        return (track.finite - track.finite[0]) / math.sqrt(track.scale * max(np.ptp(track.finite), 1e-9))
    travelled = np.append(0.0, np.cumsum(np.abs(np.diff(track.finite))))
    return 0.5 * travelled / travelled[-1]


def _swings(values: np.ndarray) -> int:
    """How often they cross the middle third of their range."""
    low, third = values.min(), np.ptp(values) / 3
    sides = (values > low + 2 * third).astype(int) - (values < low + third)
    return int(np.count_nonzero(np.diff(sides[sides != 0])))


def _sharpest_bend(columns: np.ndarray, points: Sequence[int], settled: int) -> int | None:
    """The step that lies farthest from the straight lines through `points`, if that is far."""
    steps = np.arange(len(columns))
    gaps = np.abs(columns - np.stack([np.interp(steps, points, column[points]) for column in columns.T], axis=1))
    gaps[settled + 1 :] /= 4
    gaps[gaps.max(axis=1) <= BEND] = 0.0
    return int((gaps**2).sum(axis=1).argmax()) or None


def describe_events(
    episode: Episode,
    env: Description,
    fields: Sequence[str],
    terms: Mapping[str, np.ndarray] | None = None,
    most: int = 8,
) -> list[str]:
    """At most `most` + 2 lines: the start, what stayed as it was, each stretch up to a turning point, and the end.

    A stretch has the values that changed in it, as they are at its last step. `fields` come in order of importance,
    and `terms` have one value for each step.
    """
    tracks, constants = find_tracks(episode, env, fields)
    points = turning_points(episode, tracks, max(most, 2))
    lines = [f"start: {', '.join(_values(tracks, episode, 0))}"] if tracks else []
    if constants:
        lines.append(f"throughout: {', '.join(_values(constants, episode, 0))}")
    shown: dict[Track, float | None] = {track: float(track.values[0]) for track in tracks}
    for start, end in pairwise(points):
        parts = [", ".join(_changes(episode, shown, start, end)) or "no change"]
        parts += [describe_actions(episode, env, start, end), describe_pay(terms, start, end) if terms else ""]
        lines.append(f"{describe_steps(start, end)}: {'; '.join(filter(None, parts))}")
    return [*lines, f"end: {describe_ending(episode, env)}"]


def describe_steps(start: int, end: int) -> str:
    """Those after row `start`, up to row `end`."""
    return f"step {end}" if end == start + 1 else f"steps {start + 1}-{end}"


def _changes(episode: Episode, shown: dict[Track, float | None], start: int, end: int) -> list[str]:
    """`shown` has each track's value as last given, or None after it swung, and is brought up to date."""
    turned, moved, swinging = list(_success_changes(episode, start, end)), [], {}
    for track, last in shown.items():
        turns, values = track.turns[(track.turns > start) & (track.turns <= end)], track.finite[start : end + 1]
        value, least = track.text(track.values[end]), 0.0 if track.is_whole else STILL * track.shown_scale
        if track.choices == ("false", "true") and len(turns) > 2:
            turned.append(f"{track.name} flickers (true {values[1:].mean():.0%} of the time)")
        elif track.is_stage and 0 < len(turns) <= 2:
            turned.append(_turned(track.name, {int(at): track.text(track.values[at]) for at in turns}, end))
        elif not track.choices and np.ptp(values) > least and _swings(values) > 2:
            swinging[track] = f"{track.name} swings {track.text(values.min())} to {track.text(values.max())}"
        elif last is None or (value != track.text(last) and not abs(float(track.values[end]) - last) <= least):
            moved.append(track)
        else:
            continue
        shown[track] = None if track in swinging else float(track.values[end])
    swings = [listed(swinging.values(), 3)] if swinging else []
    return [*turned, *_values(moved, episode, end), *swings]


def _success_changes(episode: Episode, start: int, end: int) -> Iterator[str]:
    flags = episode.rows.get("success", np.zeros(end + 1, bool))[start : end + 1].astype(bool)
    turns = np.flatnonzero(np.diff(flags)) + 1
    if len(turns) > 2:
        yield f"success flickers (true {flags[1:].mean():.0%} of the time)"
    elif len(turns):
        yield _turned("success", {start + int(at): str(flags[at]).lower() for at in turns}, end)


def _turned(name: str, values: Mapping[int, str], end: int) -> str:
    if list(values) == [end]:
        return f"{name} turns {values[end]}"
    return f"{name} turns " + " and ".join(f"{value} at {step}" for step, value in values.items())


def _values(tracks: Sequence[Track], episode: Episode, step: int) -> list[str]:
    """A short vector is given whole at the start, and where more than one of its entries is asked for."""
    said = []
    for _, group in groupby(tracks, lambda track: track.entry.field.name):
        first, *others = group
        field = first.entry.field
        if field.shape and (others or step == 0) and math.prod(field.shape) <= SHORT:
            whole = [track_at(episode, first.entry, at) for at in range(math.prod(field.shape))]
            said.append(f"{field.name} [{' '.join(track.text(track.values[step]) for track in whole)}]")
        else:
            said += [f"{track.name} {track.text(track.values[step])}" for track in (first, *others)]
    return said


def describe_actions(episode: Episode, env: Description, start: int, end: int) -> str:
    entry = next((entry for entry in env.fields if entry.field.name == "action"), None)
    if entry is None or "action" not in episode.rows or not episode.rows["action"].size:
        return ""
    values, scales = _columns(episode, entry)
    actions = values[start + 1 : end + 1]
    tracks = [Track(entry, at, values[:, at], float(scales[at])) for at in range(min(len(scales), MOST_ACTION_ENTRIES))]
    if len(scales) > MOST_ACTION_ENTRIES:
        return f"mean |action| {number(float(np.abs(actions).mean()))}"
    if env.discrete:
        names = [
            " ".join(track.text(value) for track, value in zip(tracks, row, strict=True)) for row in actions.tolist()
        ]
        return "actions " + _sequence(names if len(tracks) == 1 else [f"[{name}]" for name in names])
    labelled = len(entry.field.labels) == len(tracks)
    said = []
    for track, column in zip(tracks, np.nan_to_num(actions.T, posinf=0, neginf=0), strict=True):
        digits = max(1 - math.floor(math.log10(track.scale / 2)), 0)
        mean, sd = (f"{round(float(value), digits) + 0.0:g}" for value in (column.mean(), column.std()))
        label = f"{_short(entry.field.labels[track.index])} " if labelled else ""
        said.append(label + mean + (f"±{sd}" if column.std() > 0.2 * track.scale else ""))
    return f"action [{(', ' if labelled else ' ').join(said)}]"


def _sequence(names: Sequence[str]) -> str:
    """In order if that is short, else as the cycle that they repeat, else by how often each is taken."""

    def runs(names: Sequence[str]) -> list[str]:
        return [name + (f" x{count}" if (count := len(list(run))) > 1 else "") for name, run in groupby(names)]

    if len(whole := runs(names)) <= 6:
        return ", ".join(whole)
    for period in range(2, min(len(names) // 2, 40) + 1):
        if names[period:] == names[:-period] and len(cycle := runs(names[:period])) <= 6:
            return f"({', '.join(cycle)}) over and over"
    return "mixed: " + listed([f"{name} {count / len(names):.0%}" for name, count in Counter(names).most_common()], 3)


def describe_pay(terms: Mapping[str, np.ndarray], start: int, end: int) -> str:
    with np.errstate(all="ignore"):
        sums = {name: float(np.sum(values[start:end], dtype=float)) for name, values in terms.items()}
        gross = {name: float(np.abs(values[start:end]).sum()) for name, values in terms.items()}
    # What is left of gains and losses that cancel is rounding.
    sums = {name: 0.0 if abs(value) < 1e-6 * gross[name] else value for name, value in sums.items() if gross[name]}
    largest = sorted(sums, key=lambda name: -abs(sums[name]))
    return "paid " + (listed([f"{_short(name)} {number(sums[name])}" for name in largest], MOST_TERMS) or "nothing")


def describe_ending(episode: Episode, env: Description) -> str:
    """Such as `it failed, and after 12 steps the env terminated it`."""
    outcome = episode.outcome
    verdict = {"succeeded": "it succeeded, and ", "failed": "it failed, and "}.get(outcome.ending, "")
    verdict = verdict or ("no success, and " if outcome.success is False else "")
    return f"{verdict}after {counted(len(episode), 'step')} {why_ended(episode, env)}"


def why_ended(episode: Episode, env: Description) -> str:
    """An expression in `end_on` can be told from the env's own end if it is a field, or has rows under its text."""
    task, outcome, rows = env.task, episode.outcome, episode.rows
    if outcome.lost:
        return "the env raised an exception"
    if not outcome.terminated:
        early = len(episode) < min(task.horizon or 0, task.episode.time_limit or math.inf)
        return "the env truncated it early" if early else "the time limit was reached"
    if "fail" in task.episode.end_on and outcome.failed:
        return "`end_on` ended it on `fail`"
    if "success" in task.episode.end_on and outcome.success_at_end:
        return "`end_on` ended it on `success`"
    hidden = {name for name, spec in task.fields.items() if spec.hidden}
    causes = [] if task.episode.ignore_termination else ["the env terminated it"]
    for rule in (rule for rule in task.episode.end_on if rule not in ("success", "fail")):
        secret = ".py:" in rule or may_read(f"({rule}\n)", hidden)
        cause = "`end_on` ended it" + ("" if secret else f" on `{_short(' '.join(rule.split()), 80)}`")
        flag = rows.get(rule.strip().removeprefix("s."))
        if flag is not None and (flag[-1] > 0).all():
            return cause
        causes += [cause] if flag is None else []
    return listed(dict.fromkeys(causes), 3, " or ") or "`end_on` ended it"


def _short(text: str, most: int = _LONGEST_NAME) -> str:
    text = " ".join(text.split())
    return text if len(text) <= most else text[: most - 3] + "..."
