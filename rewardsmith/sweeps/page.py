"""A sweep's report: one offline page, and one for each of its runs."""

import os
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import quote

from ..core.errors import InputError
from ..pages.frame import Assets, render
from ..pages.offline import report_page
from ..pages.replacing import require_replaceable
from .budgets import budget_charts
from .groups import by_task
from .sheets import KEY, label, note, sheets
from .table import tabulate

# A run's page takes far longer to make than its line of the table. A larger sweep links to folders instead.
MOST_PAGES = 100


def sweep_pages(dir: Path, out: Path) -> Iterator[tuple[Path, str]]:
    """Each file to write, with `out` last. The runs' pages go in a folder beside it, and are checked first."""
    table = tabulate(dir)
    folders = {outcome.cell.name: Path(outcome.run) for outcome in table.cells if outcome.run}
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
    values = {
        "name": Path(table.sweep).name,
        "table": table,
        "tasks": by_task(table.cells),
        "sheets": sheets(table),
        "label": label,
        "charts": budget_charts(table),
        "links": {name: _link(target, out.parent) for name, target in targets.items()},
    }
    yield out, render("sweep.html.j2", assets=Assets.named("sweep.css"), key=KEY, note=note, paged=paged, **values)


def _link(target: Path, start: Path) -> str:
    if target.drive != start.drive:
        return target.as_uri()
    return "./" + quote(os.fsencode(Path(os.path.relpath(target, start)).as_posix()))
