"""The commands that show a run as a page."""

from pathlib import Path
from typing import Annotated

import typer

import rewardsmith

from . import options as o
from .output import emit


def report(
    run: o.Run,
    out: Annotated[Path, typer.Option(metavar="FILE", help="A new HTML file, or an old report.", show_default=False)],
    as_json: o.Json = False,
) -> None:
    """Write one offline page with a run's result, clips, rewards, curves and prompts; or about a sweep."""
    path = rewardsmith.report(run, out=out)
    emit({"out": str(path)}, lambda _: f"Wrote {path}.", as_json)


def review(
    run: o.Run,
    port: Annotated[int, typer.Option(metavar="N", help="By default any free port.", show_default=False)] = 0,
) -> None:
    """Serve a local page to watch clips, choose between them, leave remarks and start the next round."""
    rewardsmith.review(run, port=port)
