"""A candidate's stored clips. Reading them runs no stored code, so somebody else's run folder is safe."""

import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from ..files import read_json
from .layout import RESULT, Layout

Kind = Literal["best", "typical", "worst"]
KINDS: tuple[Kind, ...] = ("best", "typical", "worst")
Series = dict[str, list[float | None]]


@dataclass(frozen=True)
class Clip:
    """One episode of `length` env steps. `terms` and `fields` hold a value for each of `steps`.

    `video` and `sheet` name files in the clips' folder. The video spans the episode evenly in its `seconds`.
    """

    kind: Kind
    video: str | None
    sheet: str | None
    seconds: float | None
    length: int
    success: bool | None
    score: float | None
    ending: str
    steps: list[int]
    terms: Series
    fields: Series


@dataclass(frozen=True)
class Clips:
    """A candidate's episodes, best first, and the `folder` that holds their files."""

    folder: Path
    clips: list[Clip]
    why_no_video: str | None


def read_clips(run_path: Path, id: str) -> Clips | None:
    """None if the candidate has not been filmed. A file that is missing, or lies outside the folder, is left out."""
    folder = Layout(run_path.resolve()).clips(id)
    if not _is_name(id) or not _is_own_file(folder / RESULT):
        return None
    from pydantic import TypeAdapter  # It is slow to import, and `--help` must not wait for it.

    def own(name: str | None, suffix: str) -> str | None:
        return name if name and _is_name(name) and name.endswith(suffix) and _is_own_file(folder / name) else None

    def parse(data: dict[str, Any]) -> Clips:
        finite = json.loads(json.dumps(data), parse_constant=lambda _: None)
        return TypeAdapter(Clips).validate_python({**finite, "folder": folder})

    try:
        found = read_json(folder / RESULT, "Delete its folder to redo it.", parse)
    except FileNotFoundError:
        return None  # It is being filmed again.
    clips = [replace(clip, video=own(clip.video, ".mp4"), sheet=own(clip.sheet, ".jpg")) for clip in found.clips]
    return replace(found, clips=clips)


def _is_name(name: Any) -> bool:
    return isinstance(name, str) and name.strip(".") != "" and not set(name) & set("/\\:\0")


def _is_own_file(path: Path) -> bool:
    """A link, in the file's place or a folder's, could put any of the reader's files into a report."""
    try:
        return path.is_file() and path.resolve() == path
    except OSError:
        return False
