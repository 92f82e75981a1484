"""Which stored replies each cell of `replay/PATH` is served."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from ..core.errors import InputError
from .folder import INDEX, Cell, cell_folder, read_cells
from .plan import Planned


def with_replies(planned: list[Planned], home: Path) -> list[Planned]:
    """Each replayed cell with its own folder as its model, and a warning if another repeat has the same one.

    Paths start from `home`.
    """
    finder = _Finder(home)
    folders = {each.cell.name: finder.find(each.cell) for each in planned if each.provider == "replay"}
    users = defaultdict(list)
    for each in planned:
        users[each.cell.task, each.cell.arm, folders.get(each.cell.name)].append(each)

    def served(each: Planned) -> Planned:
        if (folder := folders.get(each.cell.name)) is None:
            return each
        task = replace(each.task, search=replace(each.task.search, model=f"replay/{folder}"))
        warning = (
            f"Several repeats replay the same replies, from {folder}. They differ only in their training seeds, and "
            "are not independent searches. Give each repeat its own replies, in subfolders r0, r1 and so on."
        )
        shared = len(users[each.cell.task, each.cell.arm, folder]) > 1
        return replace(each, task=task, warnings=(warning,) if shared else ())

    return [served(each) for each in planned]


class _Finder:
    def __init__(self, home: Path) -> None:
        self._home = home
        self._sweeps: dict[Path, dict[tuple[str, str | None, int], list[Cell]]] = {}

    def find(self, cell: Cell) -> Path:
        written = (cell.model or "").partition("/")[2]
        path, _, model = written.partition("#")
        if ((sweep := (self._home / Path(path).expanduser()).resolve()) / INDEX).is_file():
            return cell_folder(sweep, self._twin(cell, sweep, model))
        root, repeat = (self._home / Path(written).expanduser()).resolve(), f"r{cell.repeat}"
        places = [root / cell.task / (cell.method or ""), root / cell.task, root]
        place = next((place for place in places if place.is_dir()), root)
        # Once replies are kept by repeat, one that has none of its own must not fall back on another's.
        return place / repeat if (place / "r0").is_dir() or (place / repeat).is_dir() else place

    def _twin(self, cell: Cell, sweep: Path, model: str) -> Cell:
        """The cell of an earlier sweep that differs from this one only in its model."""
        if sweep not in self._sweeps:
            self._sweeps[sweep] = defaultdict(list)
            for earlier in read_cells(sweep):
                if earlier.model not in (None, "builtin"):
                    self._sweeps[sweep][earlier.task, earlier.method, earlier.repeat].append(earlier)
        twins = [
            earlier
            for earlier in self._sweeps[sweep][cell.task, cell.method, cell.repeat]
            if model in ("", earlier.model) and earlier.varied.items() <= cell.varied.items()
        ]
        if len(twins) == 1:
            return twins[0]
        wanted = f"{cell.task}, {cell.arm}, repeat {cell.repeat}"
        if not twins:
            raise InputError("no-replay", f"The sweep {sweep} has no cell with replies for {wanted}.")
        choice = f"Choose one, as in `{cell.model}#{twins[0].model}`"
        raise InputError("no-replay", f"The sweep {sweep} has several models for {wanted}. {choice}.")
