"""Reading what is stored. Only `export` runs stored code, or imports anything slow."""

from dataclasses import dataclass
from pathlib import Path

from ..core.errors import working_in
from ..core.taskfile import read_toml
from ..envs.bundled import bundled_tasks
from ..recipes.loading import bundled_recipes, load_recipe
from ..runs.folder import RunFolder
from ..runs.summary import RunSummary, summarise_run
from .inputs import StrPath


@dataclass(frozen=True)
class Method:
    """`departs` says where ours differs from the paper, and `recipe` is its file."""

    name: str
    about: str
    paper: str
    departs: str
    recipe: str


def show(run: StrPath) -> RunSummary:
    """The state of a run, finished or not."""
    return summarise_run(RunFolder(Path(run)))


def export(run: StrPath, candidate: str | None = None, *, out: StrPath) -> Path:
    """Write a candidate's reward, wrapper and policy into the folder `out`. By default, the run's best.

    The export is played once in a clean process. Its export.json has the figures, under `report`.
    """
    from ..exporter.package import write_export

    with working_in(folder := Path(out).resolve()):
        return write_export(RunFolder(Path(run)), candidate, folder)


def tasks() -> dict[str, str]:
    """The goal of each bundled task, by name."""
    return {name: read_toml(path, "task file")["goal"].strip() for name, path in bundled_tasks().items()}


def methods() -> list[Method]:
    """The bundled recipes, ours first."""
    recipes = {path: load_recipe(name, Path()) for name, path in bundled_recipes().items()}
    return [Method(each.name, each.about, each.paper, each.departs, str(path)) for path, each in recipes.items()]
