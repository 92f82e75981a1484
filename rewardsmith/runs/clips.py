"""A candidate's stored clips. Reading them runs no stored code, so somebody else's run folder is safe."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from ..errors import InputError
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
    try:
        data = read_json(folder / RESULT)
        why = data["why_no_video"]
        return Clips(folder, [_clip(entry, folder) for entry in data["clips"]], None if why is None else str(why))
    except FileNotFoundError:
        return None  # It is being filmed again.
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError):
        raise InputError("corrupt", f"{folder / RESULT} is damaged. Delete its folder to redo it.") from None


def _clip(entry: dict[str, Any], folder: Path) -> Clip:
    def file(name: Any, suffix: str) -> str | None:
        return name if _is_name(name) and name.endswith(suffix) and _is_own_file(folder / name) else None

    return Clip(
        kind=KINDS[KINDS.index(entry["kind"])],
        video=file(entry["video"], ".mp4"),
        sheet=file(entry["sheet"], ".jpg"),
        seconds=_number(entry["seconds"]),
        length=int(entry["length"]),
        success=None if entry["success"] is None else bool(entry["success"]),
        score=_number(entry["score"]),
        ending=str(entry["ending"]),
        steps=[int(step) for step in entry["steps"]],
        terms=_series(entry["terms"]),
        fields=_series(entry["fields"]),
    )


def _is_name(name: Any) -> bool:
    return isinstance(name, str) and name.strip(".") != "" and not set(name) & set("/\\:\0")


def _is_own_file(path: Path) -> bool:
    """A link, in the file's place or a folder's, could put any of the reader's files into a report."""
    try:
        return path.is_file() and path.resolve() == path
    except OSError:
        return False


def _series(table: dict[str, Any]) -> Series:
    return {name: [_number(value) for value in values] for name, values in table.items()}


def _number(value: Any) -> float | None:
    return None if value is None or not math.isfinite(value) else float(value)
