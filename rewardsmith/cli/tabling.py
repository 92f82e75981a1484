"""The command that tables a sweep."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

import rewardsmith

from ..core.errors import InputError
from . import options as o
from .output import printable

Format = StrEnum("Format", ["text", "markdown", "csv", "latex", "json"])


def table(
    sweep: Annotated[Path, typer.Argument(metavar="DIR", help="A sweep's folder.", show_default=False)],
    format: Annotated[Format | None, typer.Option(help="By default text.", show_default=False)] = None,
    as_json: o.Json = False,
) -> None:
    """Compare the arms of a sweep, with intervals and costs."""
    if as_json and format not in (None, Format.json):
        raise InputError("usage", f"Give either --json or --format {format}.")
    print(printable(rewardsmith.format_table(rewardsmith.table(sweep), "json" if as_json else format or "text")))
