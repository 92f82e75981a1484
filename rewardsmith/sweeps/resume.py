"""Laying a plan over what earlier runs have left: finished cells, and stored replies."""

import json
from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..runs.folder import RunFolder
from .folder import INDEX, Cell, cell_folder, read_cells
from .plan import Planned, results_depend_on
from .spec import flattened

RESULTS = ("finished", "no-signal")
_WORK = ("calls/*.reply.md", "calls/*.json", "candidates/*/stage-*", "candidates/*/seed-*")
_MOST_NAMED = 10


@dataclass(frozen=True)
class Matched:
    """`stale` cells failed under other settings before they did any work, and can start again."""

    planned: list[Planned]
    runs: dict[str, RunFolder]
    stale: set[str]

    def has_result(self, each: Planned) -> bool:
        return each.cell.name in self.runs and self.runs[each.cell.name].state.status in RESULTS


def stamp(each: Planned) -> dict[str, Any]:
    """What a cell's run.json records of it, besides its task."""
    cell = each.cell
    place = {"task": cell.task, "method": cell.method, "model": cell.model, "baseline": cell.baseline}
    return {"cell": {**place, "repeat": cell.repeat}, "prompts": None if cell.baseline else each.source.prompts}


def match(planned: list[Planned], dir: Path) -> Matched:
    """Give each cell the folder that already holds it, and refuse to go on with one that has changed."""
    runs, kept = _read_runs(dir)
    by_place = defaultdict(list)
    for name, run in runs.items():
        by_place[repr(run.header.get("cell"))].append(name)
    wanted = [_wanted(each) for each in planned]
    # A setting that moved into [vary] can change the name that a cell would be given, so its folder is looked for.
    found = [
        next((name for name in (each.cell.name, *by_place[repr(stamp(each)["cell"])]) if kept.get(name) == own), None)
        for each, own in zip(planned, wanted, strict=True)
    ]
    taken, named, changed = set(found), [], {}
    for each, own, held in zip(planned, wanted, found, strict=True):
        name = held or (each.full_name if each.cell.name in taken else each.cell.name)
        named.append(replace(each, cell=replace(each.cell, name=name)))
        if name in kept:
            keys = sorted(key for key in {*own, *kept[name]} if own.get(key) != kept[name].get(key))
            project, home = runs[name].project, Path(each.task.folder)
            if keys := [*keys, *project.changed(home), *project.missing(home)]:
                changed[name] = keys
    stale = {name for name in changed if _is_blank(runs[name])}
    if refused := {name: keys for name, keys in changed.items() if name not in stale}:
        raise _changed(dir, refused)
    return Matched(named, runs, stale)


def _read_runs(dir: Path) -> tuple[dict[str, RunFolder], dict[str, dict[str, Any]]]:
    """Each cell's run and its fingerprint, by name."""
    runs, kept = {}, {}
    for path in sorted(dir.glob("cells/*/run.json")):
        try:
            run = RunFolder(path.parent)
            kept[path.parent.name] = _stored(run)
        except (InputError, KeyError, TypeError, AttributeError):
            continue  # A damaged cell fails when its turn comes, and the rest go on.
        runs[path.parent.name] = run
    return runs, kept


def _stored(run: RunFolder) -> dict[str, Any]:
    marks = {key: run.header.get(key) for key in ("cell", "prompts")}
    return _fingerprint(run.stored_task.to_dict(), marks)


def _wanted(each: Planned) -> dict[str, Any]:
    return _fingerprint(json.loads(json.dumps(each.task.to_dict())), stamp(each))


def _fingerprint(task: dict[str, Any], marks: dict[str, Any]) -> dict[str, Any]:
    """All that a cell's result depends on but its files. A baseline reads no goal and asks no model."""
    unread = ("goal", "llm.", "critic.") if (marks["cell"] or {}).get("baseline") else ()
    settings = {key: v for key, v in flattened(task) if results_depend_on(key) and not key.startswith(unread)}
    return {**settings, **marks}


def _is_blank(run: RunFolder) -> bool:
    return run.state.status == "failed" and not any(any(run.path.glob(pattern)) for pattern in _WORK)


def _changed(dir: Path, cells: dict[str, list[str]]) -> InputError:
    lines = [f"\n  {name}: {', '.join(keys)}" for name, keys in list(cells.items())[:_MOST_NAMED]]
    more = f"\n  and {len(cells) - _MOST_NAMED:,} more" if len(cells) > _MOST_NAMED else ""
    return InputError(
        "changed-task",
        f"These cells of {dir} began with other settings or files, so their results would not compare with new ones:"
        f"{''.join(lines)}{more}\nUndo the change, list both values under [vary], choose another --out, or delete "
        f"their folders from {dir / 'cells'}.",
    )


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
