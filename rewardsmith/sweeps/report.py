"""A sweep's report: one offline page with its tables and charts of result against budget, and one for each run."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from urllib.parse import quote

from ..errors import InputError
from ..stats.aggregate import Estimate
from ..web.charts import Axis, axis, svg_path
from ..web.render import Assets, render
from ..web.report import report_page, require_replaceable
from . import formats
from .groups import Group, by_task, mean_of
from .table import Table, tabulate

# A run's page takes far longer to make than its line of the table. A larger sweep links to folders instead.
MOST_PAGES = 100


@dataclass(frozen=True)
class Series:
    """`style` numbers the arm alike in every chart. A baseline has only its `end`, and no `steps`."""

    arm: str
    style: int
    points: list[tuple[float, float]]
    steps: float | None
    end: Estimate
    seeds: int
    fail_rate: float | None


@dataclass(frozen=True)
class BudgetChart:
    task: str
    measure: str
    x: Axis
    y: Axis
    series: list[Series]
    can_fail: bool

    def path(self, series: Series) -> str:
        return svg_path(series.points, self.x, self.y)


def sweep_pages(dir: Path, out: Path) -> Iterator[tuple[Path, str]]:
    """Each file to write, with `out` last. The runs' pages go in a folder beside it, and are checked first."""
    table = tabulate(dir)
    folders = {each.cell.name: Path(each.run) for each in table.cells if each.run}
    targets, paged = dict(folders), len(folders) <= MOST_PAGES
    files = {name: out.with_name(f"{out.stem}-runs") / f"{name}.html" for name in folders if paged}
    for file in files.values():
        require_replaceable(file)
    for name, file in files.items():
        try:
            page = report_page(folders[name])
        except (InputError, OSError):
            continue  # Its folder is linked, and `report` on that says what is wrong.
        targets[name] = file
        yield file, page
    page = render(
        "sweep.html.j2",
        assets=Assets.named("sweep.css"),
        name=Path(table.sweep).name,
        table=table,
        tasks=by_task(table.cells),
        charts=budget_charts(table),
        links={name: _link(target, out.parent) for name, target in targets.items()},
        paged=paged,
        formats=formats,
    )
    yield out, page


def _link(target: Path, start: Path) -> str:
    if target.drive != start.drive:
        return target.as_uri()
    return "./" + quote(os.fsencode(Path(os.path.relpath(target, start)).as_posix()))


def budget_charts(table: Table) -> list[BudgetChart]:
    styles = {each.arm: index for index, each in enumerate(table.overall)}
    ends = {(row.task, row.arm): end for row in table.rows if row.measure and (end := getattr(row, row.measure))}
    charts = (_chart(groups, ends, styles) for groups in by_task(table.cells).values())
    return [chart for chart in charts if chart]


def mean_progress(runs: Sequence[Sequence[tuple[int, float]]]) -> list[tuple[float, float]]:
    """The means of steps and of the best so far, round by round. A run that ended early stays where it was."""
    begun = [run for run in runs if run]
    rounds = ([run[min(at, len(run) - 1)] for run in begun] for at in range(max(map(len, begun), default=0)))
    return [(fmean(steps for steps, _ in points), fmean(best for _, best in points)) for points in rounds]


def _chart(
    groups: Sequence[Group], ends: Mapping[tuple[str, str], Estimate], styles: Mapping[str, int]
) -> BudgetChart | None:
    series = [_series(g, styles[g.arm], ends[g.task, g.arm]) for g in groups if (g.task, g.arm) in ends]
    if not series:
        return None
    measure = groups[0].measure or ""
    heights = [best for each in series for _, best in each.points] + [each.end.value for each in series]
    heights += [end for each in series if each.steps is not None for end in each.end.interval or ()]
    across = axis([0, 1, *(each.steps or 0 for each in series)])
    up = axis((0, 1) if measure == "success" else heights)
    return BudgetChart(groups[0].task, measure, across, up, series, any(group.can_fail for group in groups))


def _series(group: Group, style: int, end: Estimate) -> Series:
    steps = None if group.baseline else mean_of(each.spent.env_steps for each in group.results if each.spent)
    points = mean_progress([each.progress for each in group.results])
    return Series(group.arm, style, points, steps, end, group.seeds, mean_of(group.fail_rates))
