"""A sweep's folder: the index of its cells, a run folder for each, and their errors."""

import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..files import read_json, read_text, write_json, write_text
from ..runs.layout import HEADER

FORMAT = 1
INDEX = "sweep.json"
# The statuses of a cell that has its result.
DONE = ("finished", "no-signal")
_PLAIN_NAME = re.compile(r"\w[\w.=+-]*")


@dataclass(frozen=True)
class Cell:
    """One run of a sweep. `arm` labels everything but its task and its repeat, which counts from 0.

    A baseline has no method, and a method that asks no model has no model. `varied` holds the settings of `[vary]`
    that apply to it: for a baseline, only those that affect training.
    """

    name: str
    task: str
    arm: str
    method: str | None
    model: str | None
    baseline: str | None
    varied: dict[str, Any]
    repeat: int


def read_cells(dir: Path) -> list[Cell]:
    """The cells of the grid that was last run in `dir`, begun or not."""
    from pydantic import TypeAdapter, ValidationError

    path = dir / INDEX
    if not path.is_file():
        raise InputError("not-a-sweep", f"{dir} is not a sweep's folder: it has no {INDEX}.")
    index = read_json(path, remedy := "Delete it, and run the sweep again to list the cells anew.")
    if not isinstance(index, dict) or not isinstance(index.get("format"), int):
        raise InputError("not-a-sweep", f"{dir} is not a sweep's folder: its {INDEX} is not one of ours.")
    if index["format"] > FORMAT:
        versions = f"has format {index['format']}, and this rewardsmith reads up to {FORMAT}"
        raise InputError("newer-format", f"{dir} {versions}. Upgrade rewardsmith.")
    try:
        cells = TypeAdapter(list[Cell]).validate_python(index.get("cells"))
    except ValidationError:
        raise InputError("corrupt", f"{path} is damaged. {remedy}") from None
    for cell in cells:
        if not _PLAIN_NAME.fullmatch(cell.name) or _links_outside(dir, cell):
            raise InputError("corrupt", f"The cell `{cell.name}` of {path} leads out of {dir}.")
    return cells


def write_cells(dir: Path, cells: Sequence[Cell]) -> None:
    write_json(dir / INDEX, {"format": FORMAT, "cells": [asdict(cell) for cell in cells]})


def cell_folder(dir: Path, cell: Cell) -> Path:
    return dir / "cells" / cell.name


def run_folders(dir: Path) -> list[Path]:
    """Those of all cells that have begun, including any that have left the grid."""
    return sorted(header.parent for header in dir.glob(f"cells/*/{HEADER}"))


def cell_error(dir: Path, cell: Cell) -> str | None:
    """The fault that stopped the sweep's last try at the cell, which may have left no run folder to say it in."""
    path = _error_path(dir, cell)
    return read_text(path, "error").strip() if path.is_file() else None


def record_error(dir: Path, cell: Cell, message: str | None) -> None:
    """None clears it."""
    if message is None:
        _error_path(dir, cell).unlink(missing_ok=True)
    else:
        write_text(_error_path(dir, cell), message + "\n")


def _error_path(dir: Path, cell: Cell) -> Path:
    return dir / "errors" / f"{cell.name}.txt"


def _links_outside(dir: Path, cell: Cell) -> bool:
    paths = (cell_folder(dir, cell), _error_path(dir, cell))
    links = (link for path in paths for link in (path, path.parent) if link.is_symlink())
    return any(not link.resolve().is_relative_to(dir.resolve()) for link in links)
