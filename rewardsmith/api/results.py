"""`show`, `export`, `report` and `table`, and the lists of tasks and methods. Only `export` runs stored code."""

from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from ..envs import bundled_tasks, read_bundled
from ..errors import InputError, working_in, writing_to
from ..files import write_text
from ..recipes import bundled_recipes, load_recipe
from ..runs.folder import RunFolder
from ..runs.summary import RunSummary, summarise_run
from ..sweeps.cells import INDEX

if TYPE_CHECKING:
    from ..sweeps.table import Table

# Not taken from `inputs`, which loads NumPy and Gymnasium.
StrPath = str | PathLike[str]


@dataclass(frozen=True)
class Method:
    """`departs` says where ours differs from the paper, and `recipe` is its file."""

    name: str
    about: str
    paper: str
    departs: str
    recipe: str


class InNotebook:
    """Has a notebook show the figures, the reward and the clip of the folder `run`."""

    run: str

    def _repr_html_(self) -> str:
        from ..web.notebook import run_html

        return run_html(Path(self.run))


class RunResult(RunSummary, InNotebook):
    @classmethod
    def of(cls, folder: RunFolder) -> "RunResult":
        return cls(**vars(summarise_run(folder)))


def show(run: StrPath) -> RunSummary:
    """The state of a run, finished or not."""
    return RunResult.of(RunFolder(Path(run)))


def export(run: StrPath, candidate: str | None = None, *, out: StrPath) -> Path:
    """Write a candidate's reward, wrapper and policy into the folder `out`. By default, the run's best.

    The export is played once in a clean process. Its export.json has the figures, under `report`.
    """
    from ..exporter.package import write_export

    with working_in(folder := Path(out).resolve()):
        return write_export(RunFolder(Path(run)), candidate, folder)


def tasks() -> dict[str, str]:
    """The goal of each bundled task, by name."""
    return {name: read_bundled(name)["goal"].strip() for name in bundled_tasks()}


def methods() -> list[Method]:
    """The bundled recipes, ours first."""
    recipes = {path: load_recipe(name, Path()) for name, path in bundled_recipes().items()}
    return [Method(each.name, each.about, each.paper, each.departs, str(path)) for path, each in recipes.items()]


def report(run: StrPath, *, out: StrPath) -> Path:
    """Write one offline HTML page about a run or a sweep, finished or not, to the file `out`.

    The pages of a sweep's runs go in a folder beside it. Only earlier reports are replaced.
    """
    from ..web.report import report_page, require_replaceable

    path = Path(out).resolve()
    if path.is_dir():
        raise InputError("unwritable", f"{path} is a folder. Name a file, such as {path / 'report.html'}.")
    require_replaceable(path)
    if Path(run, INDEX).is_file():
        from ..sweeps.report import sweep_pages

        for file, page in sweep_pages(Path(run), path):
            _write(file, page)
    else:
        _write(path, report_page(Path(run)))
    return path


def _write(path: Path, page: str) -> None:
    with writing_to(path):
        write_text(path, page)


def table(sweep: StrPath) -> "Table":
    """The figures of a sweep, finished or not. The same folder always gives the same figures."""
    from ..sweeps.table import tabulate

    return tabulate(Path(sweep))


def format_table(table: "Table", format: str = "text") -> str:
    """A table as `text`, `markdown`, `csv`, `latex` or `json`."""
    from ..sweeps.formats import writer

    return writer(format)(table)
