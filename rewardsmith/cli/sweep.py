"""The `sweep` and `table` commands."""

import sys
from collections import defaultdict
from collections.abc import Sequence
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import rewardsmith

from ..data.metrics import number
from ..errors import InputError
from ..runs.figures import TITLES, columns, figure, peak_text
from . import options as o
from . import output
from .output import emit, printable, training
from .progress import live

Format = StrEnum("Format", ["text", "markdown", "csv", "latex", "json"])


if TYPE_CHECKING:
    from ..api.run import TrainResult
    from ..api.sweep import SweepEstimate, SweepResult
    from ..search.train import Change
    from ..sweeps.results import CellStatus

_MOST_NAMED = 5


def sweep(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A sweep file.", show_default=False)],
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Its folder. By default runs/ and its name.")] = None,
    workers: o.Workers = None,
    max_usd: o.MaxUsd = None,
    shard: Annotated[str | None, typer.Option(metavar="I/N", help="Only every Nth cell, for a job array.")] = None,
    ray: o.Ray = None,
    ray_cpus: o.RayCpus = None,
    ray_gpus: o.RayGpus = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only list the cells, with time and cost.")] = False,
    as_json: o.Json = False,
) -> None:
    """Run a grid of tasks, methods, models and repeats. Run it again to do what is missing."""
    from ..api import sweep as api  # Only now, which keeps --help quick.

    given: dict[str, Any] = {"out": out, "workers": workers, "max_usd": max_usd, "shard": shard}
    given |= {"ray": ray, "ray_cpus": ray_cpus, "ray_gpus": ray_gpus}
    if dry_run:
        with live() as listener:
            ahead = api.estimate_sweep(file, listener=listener, **given)
        emit(ahead, _estimate, as_json)
        return
    with live() as listener:
        try:
            result = api.sweep(file, listener=listener, **given)
        except KeyboardInterrupt:
            listener.say("To go on with the sweep, give the same command again.")
            raise
    emit(result, _summary, as_json)
    if not result.complete:
        print(printable(_unfinished(result.cells)), file=sys.stderr)
        raise typer.Exit(3)


def ablated_training(result: "TrainResult") -> str:
    from ..search.train import FEWEST_SEEDS, MEASURES

    ablation = result.ablation or []
    shown = [name for name in MEASURES if getattr(result, name) is not None]
    rows = [["without", *(title for name in shown for title in (TITLES[name], "change")), "the term"]]
    for each in ablation:
        rows.append([each.term, *(text for name in shown for text in _change(getattr(each, name), name)), each.verdict])
    note = "Changes are from the whole reward on the same seeds, with 95% intervals. Unclear does not mean useless."
    if len(result.per_seed) < FEWEST_SEEDS:
        note = f"Changes on so few seeds may be chance. A verdict takes --seeds {FEWEST_SEEDS} or more."
    faults = [f"Without {each.term}: {each.message}" for each in ablation if each.message]
    return "\n\n".join([training(result), output.table(rows), *faults, note])


def _change(change: "Change | None", name: str) -> list[str]:
    if change is None:
        return ["-", "-"]
    show = number if name == "score" else "{:.2f}".format
    span = f" ({show(change.interval[0])} to {show(change.interval[1])})" if change.interval else ""
    return [show(change.without), f"{'+' if change.change > 0 else ''}{show(change.change)}{span}"]


def _summary(result: "SweepResult") -> str:
    counts = ", ".join(f"{count:,} {status}" for status, count in result.counts.items()) or "none in this shard"
    cost = "unknown" if result.usd is None else f"${result.usd:.2f}"
    return (
        f"{_cells(result.cells)}\n\n{output.table([['Sweep', result.sweep], ['Cells', counts], ['Model cost', cost]])}"
    )


def _estimate(result: "SweepEstimate") -> str:
    seconds = result.wall_seconds
    time = f"{seconds / 3600:.1f} h" if seconds > 7200 else f"{seconds / 60:.1f} min"
    rows = [["Cells", f"{result.to_do:,} of {len(result.cells):,} to do"]]
    rows.append(["Training", f"{result.env_steps:,} env steps"])
    waiting = ", and the wait for replies" if result.llm_calls else ""
    rows.append(["Time", f"about {time} on {result.workers} workers{waiting}"])
    if result.llm_calls:
        tokens = f"about {result.input_tokens:,} tokens in and {result.output_tokens:,} out"
        cost = "unknown: set the prices in [llm]" if result.usd is None else f"about ${result.usd:.2f}"
        rows += [["Calls", f"{result.llm_calls:,}, {tokens}; more with repairs or long reasoning"], ["Cost", cost]]
    cells = [["cell", "status"], *([cell.name, cell.status] for cell in result.cells)]
    return f"{output.table(cells)}\n\n{output.table(rows)}"


def _cells(cells: Sequence["CellStatus"]) -> str:
    names = columns(cells)
    rows = [["cell", "status", *(TITLES[name] for name in names), "seeds", "peak"]]
    for cell in cells:
        figures = [figure(getattr(cell, name), name) for name in names]
        peak = peak_text(cell.peak) + " *" * cell.peak.parts if cell.peak else "-"
        rows.append([cell.name, cell.status, *figures, str(cell.seeds or "-"), peak])
    lost = "\n\n* Training peaked earlier and then lost it. The figures are those of the end of training."
    return output.table(rows) + lost * any(cell.peak.parts for cell in cells if cell.peak)


def _unfinished(cells: Sequence["CellStatus"]) -> str:
    """Each cause once, with the cells that it stopped."""
    causes = defaultdict(list)
    for cell in cells:
        if cell.status not in ("finished", "no-signal"):
            causes[cell.status, cell.message].append(cell.name)
    parts = []
    for (status, message), names in causes.items():
        more = f" and {len(names) - _MOST_NAMED:,} more" if len(names) > _MOST_NAMED else ""
        parts.append(f"{', '.join(names[:_MOST_NAMED])}{more}: {status}. {message}".strip())
    return "\n\n".join(["", *parts, "To go on with these cells, give the same command again."]).removeprefix("\n")


def table(
    sweep: Annotated[Path, typer.Argument(metavar="DIR", help="A sweep's folder.", show_default=False)],
    format: Annotated[Format | None, typer.Option(help="By default text.", show_default=False)] = None,
    as_json: o.Json = False,
) -> None:
    """Compare the arms of a sweep, with intervals and costs."""
    if as_json and format not in (None, Format.json):
        raise InputError("usage", f"Give either --json or --format {format}.")
    print(printable(rewardsmith.format_table(rewardsmith.table(sweep), "json" if as_json else format or "text")))
