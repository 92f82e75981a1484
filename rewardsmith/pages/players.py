"""Clips made ready to show: each episode's video, and the strips that are plotted in step with it."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from ..core.wording import number
from ..runs.clips import Clip, Clips, Series
from .charts import Axis, axis, trace


@dataclass(frozen=True)
class Strip:
    """One term or field on a scale of its own. `zero` is the height of 0, from the top, if the scale includes it."""

    name: str
    path: str
    zero: float | None
    span: str
    readings: list[str]


@dataclass(frozen=True)
class Episode:
    """`places` gives, for each of the clip's steps, the share of the video that has passed."""

    clip: Clip
    video: str | None
    places: list[float]
    terms: list[Strip]
    fields: list[Strip]


@dataclass(frozen=True)
class Player:
    episodes: list[Episode]
    why_no_video: str | None


def player(clips: Clips, address: Callable[[Path], str]) -> Player:
    """`address` says where the page finds a video file."""
    return Player([_episode(clip, clips.folder, address) for clip in clips.clips], clips.why_no_video)


def _episode(clip: Clip, folder: Path, address: Callable[[Path], str]) -> Episode:
    across = Axis(0, max(clip.length, 1), [])
    moving = {name: values for name, values in clip.fields.items() if len(set(values)) > 1}
    return Episode(
        clip,
        address(folder / clip.video) if clip.video else None,
        [round(step / across.high, 4) for step in clip.steps],
        _strips(clip.terms, clip.steps, across),
        [] if clip.video else _strips(moving or clip.fields, clip.steps, across),
    )


def _strips(series: Series, steps: list[int], across: Axis) -> list[Strip]:
    strips = []
    for name, values in series.items():
        known = [value for value in values if value is not None] or [0.0]
        up = axis(known, rounded=False)
        path = trace(list(zip(steps, values, strict=False)), across, up)
        zero = round(100 - up.at(0), 1) if up.low <= 0 <= up.high else None
        readings = ["" if value is None else number(value) for value in values]
        strips.append(Strip(name, path, zero, f"{number(min(known))} to {number(max(known))}", readings))
    return strips
