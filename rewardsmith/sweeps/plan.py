"""From a grid to its cells, each with the task that it runs."""

import hashlib
import itertools
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from ..core.errors import InputError
from ..core.parts import asks_a_model
from ..core.secrets import is_secret
from ..core.task import Parts, SearchSettings, Task
from ..llm.choose import default_model
from ..runs.project import digests
from ..search.confirmation import fresh_seeds
from .file import Grid, changes_no_result, flattened
from .folder import Cell
from .names import arm_label, cell_name

_SEARCH_TABLES = ("goal", "search", "parts", "critic")
_ALSO_TRAINING = ("search.confirm_seeds", "search.seed", "parts.checkpoint")
_FOR_PROMPTS = ("about", "unit", "labels", "hidden")


@dataclass(frozen=True)
class Source:
    """A resolved task. `home` and `header` are what a run folder records of where it came from."""

    name: str
    task: Task
    home: Path | None
    header: dict[str, Any]

    @cached_property
    def prompts(self) -> str | None:
        """A hash of the user's templates, which outlasts a move of their folder."""
        if not self.task.search.prompts:
            return None
        paths = sorted(Path(self.task.search.prompts).glob("*.j2"))
        texts = [(path.name, path.read_bytes().replace(b"\r\n", b"\n")) for path in paths]
        return hashlib.sha256(repr(texts).encode()).hexdigest()

    @cached_property
    def settings(self) -> dict[str, Any]:
        return dict(flattened(self.task.to_dict()))


# A task file or a bundled task's name, and the settings that beat its own.
Resolver = Callable[[str, Mapping[str, Any]], Source]


@dataclass(frozen=True)
class Planned:
    """A cell and its task. `full_name` spells out every varied setting, for when its usual name is taken."""

    cell: Cell
    task: Task
    source: Source
    full_name: str
    warnings: tuple[str, ...] = ()

    @property
    def provider(self) -> str:
        return (self.cell.model or "").partition("/")[0]


def plan(grid: Grid, resolver: Resolver) -> list[Planned]:
    """Every cell, by task, arm and repeat. Nothing is written, and no env is run."""
    for key, values in grid.vary.items():
        if key.startswith("env_kwargs.") and any(isinstance(value, str) and is_secret(key, value) for value in values):
            raise InputError("bad-sweep", f"{grid.file}: `{key}` under [vary] holds a secret, which would name a cell.")
    planned: list[Planned] = []
    for task in grid.tasks:
        for designer in (*grid.methods, *grid.baselines):
            planned += _Arms(grid, resolver, task, designer).cells()
    _require_distinct(planned)
    for key in grid.vary:
        if not any(key in each.cell.varied for each in planned):
            message = f"`{key}` under [vary] affects none of these methods and baselines."
            raise InputError("bad-sweep", f"{grid.file}: {message}")
    return planned


def affects_training(key: str) -> bool:
    """Whether a setting matters to a baseline, and not only to a search."""
    table, last = key.partition(".")[0], key.rpartition(".")[2]
    for_prompts = table in ("fields", "measure") and key.count(".") > (table == "fields") and last in _FOR_PROMPTS
    return key in _ALSO_TRAINING or not (table in (*_SEARCH_TABLES, "llm") or for_prompts)


def results_depend_on(key: str) -> bool:
    """The cell's own coordinates stand for the model, and a hash for the templates.

    Without a field's `truncate` there is the same result, or none.
    """
    idle = changes_no_result(key) or (key.startswith("fields.") and key.endswith(".truncate"))
    return not idle and key not in ("folder", "search.model", "search.prompts")


class _Arms:
    """The cells of one task under one method or baseline."""

    def __init__(self, grid: Grid, resolver: Resolver, task: str, designer: str) -> None:
        self._grid, self._resolver, self._task, self._designer = grid, resolver, task, designer
        self._baseline = designer if designer in grid.baselines else None
        self._sources: dict[str, Source] = {}

    def cells(self) -> Iterator[Planned]:
        vary = {key: values for key, values in self._grid.vary.items() if self._applies(key)}
        seen = set()
        for values in itertools.product(*vary.values()):
            point = dict(zip(vary, values, strict=True))
            for model in self._models(self._source(point).task):
                own = {k: v for k, v in point.items() if model not in (None, "builtin") or not k.startswith("llm.")}
                if (arm := repr((model, own))) not in seen:
                    seen.add(arm)
                    yield from self._repeats(model, own)

    def _applies(self, key: str) -> bool:
        return not self._baseline or affects_training(key)

    def _models(self, task: Task) -> list[str | None]:
        if self._baseline or not asks_a_model(task):
            return [None]
        return [*self._grid.models] or [task.search.model or default_model()[0]]

    def _repeats(self, model: str | None, point: dict[str, Any]) -> Iterator[Planned]:
        source = self._source(point)
        # As the task has them, so that 4 and 4.0 are one value. A path stays as it was written.
        varied = {k: v if k == "search.prompts" else source.settings.get(k, v) for k, v in point.items()}
        unusual = {key: value for key, value in varied.items() if not self._is_usual(key, source)}
        method = None if self._baseline else source.task.search.method
        designer = method or self._designer
        arm = arm_label(designer, model, varied)
        for repeat in range(self._grid.repeats):
            name, full_name = (cell_name(source.name, designer, model, each, repeat) for each in (unusual, varied))
            cell = Cell(name, source.name, arm, method, model, self._baseline, varied, repeat)
            yield Planned(cell, _task_of(cell, source.task), source, full_name)

    def _is_usual(self, key: str, source: Source) -> bool:
        """A value that the cell would have without [vary] is left out of its name, so the grid can be widened."""
        return key in self._usual and self._usual[key] == source.settings.get(key)

    @cached_property
    def _usual(self) -> dict[str, Any]:
        try:
            return self._source({}).settings
        except InputError:
            return {}  # The settings make sense only with the varied ones.

    def _source(self, point: Mapping[str, Any]) -> Source:
        if (key := repr(point)) not in self._sources:
            self._sources[key] = self._resolve(point)
        return self._sources[key]

    def _resolve(self, point: Mapping[str, Any]) -> Source:
        settings = {key: value for key, value in self._grid.settings.items() if self._applies(key)} | dict(point)
        if isinstance(prompts := settings.get("search.prompts"), str):
            settings["search.prompts"] = str(self._grid.file.parent / Path(prompts).expanduser())
        settings["search.method"] = "default" if self._baseline else self._designer
        try:
            source = self._resolver(self._task, settings)
            if not source.task.measure.defined:
                raise InputError("no-measure", "The task has no [measure], so its cells could not be compared.")
            digests(source.task)  # A missing file is found now, and not when the cell's turn comes.
        except InputError as error:
            where = ", ".join([Path(self._designer).stem, *(f"{k}={v!s:.40}" for k, v in point.items())])
            raise InputError(error.code, f"{self._grid.file}, for {Path(self._task).name} ({where}): {error}") from None
        return source


def _task_of(cell: Cell, task: Task) -> Task:
    seed, count = task.search.seed + cell.repeat, task.search.confirm_seeds
    if cell.baseline:
        # A `train` run on the very seeds that confirm this repeat's searches, with nothing of any method's in it.
        search = SearchSettings(seed=fresh_seeds(seed, count)[0], confirm_seeds=count)
        return replace(task, search=search, parts=Parts(checkpoint=task.parts.checkpoint))
    # Filming needs workers of its own, which would crowd out the shared ones.
    return replace(task, search=replace(task.search, seed=seed, model=cell.model or "builtin", clips=0))


def _require_distinct(planned: list[Planned]) -> None:
    for name, count in Counter(each.cell.name for each in planned).items():
        if count > 1:
            message = f"Two cells would both be called {name}. Give each task and each recipe file a name of its own"
            raise InputError("bad-sweep", f"{message}, and list each value under [vary] once.")
