"""From a grid to its cells, each with its name, the task that it runs and the shard that runs it."""

import hashlib
import itertools
import json
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from filelock import FileLock, Timeout

from ..errors import InputError
from ..llm.calls import default_model
from ..llm.cost import Budget, charged
from ..llm.provider import DEFAULT_URLS
from ..runs.project import digests
from ..search.confirmation import fresh_seeds
from ..task.secrets import is_secret
from ..task.settings import Parts, SearchSettings, Task
from ..task.taskfile import asks_a_model
from .folder import Cell
from .spec import Grid, changes_no_result, flattened

_LONGEST_PART, _LONGEST_NAME = 48, 160
_SEARCH_TABLES = ("goal", "search", "parts", "critic")
_ALSO_TRAINING = ("search.confirm_seeds", "search.seed", "parts.checkpoint")
_FOR_PROMPTS = ("about", "unit", "labels", "hidden")
T = TypeVar("T")


def cell_name(task: str, designer: str, model: str | None, varied: Mapping[str, Any], repeat: int) -> str:
    """Such as `puck--eureka--openai-gpt--search.candidates=8--r0`. `designer` is a method or a baseline."""
    parts = [_slug(task), _slug(designer), *([_slug(model.replace("/", "-", 1))] if model else [])]
    parts += [f"{_slug(key)}={_slug(shown(varied[key]))}" for key in sorted(varied)]
    name = "--".join(parts)
    return f"{name if len(name) <= _LONGEST_NAME else _hashed(name, _LONGEST_NAME)}--r{repeat}"


def arm_label(designer: str, model: str | None, varied: Mapping[str, Any]) -> str:
    return ", ".join([designer, *([model] if model else []), *(f"{k}={shown(v)}" for k, v in varied.items())])


def shown(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _slug(text: str) -> str:
    """Different texts give different slugs, even on a file system that ignores case."""
    plain = re.fullmatch(r"[a-z0-9_][a-z0-9_.-]*", text) and "--" not in text and len(text) <= _LONGEST_PART
    return text if plain else _hashed(text, _LONGEST_PART)


def _hashed(text: str, length: int) -> str:
    readable = re.sub(r"[^a-z0-9_.=]+", "-", text.lower())[: length - 9].strip("-.=")
    return f"{readable}-{hashlib.sha256(text.encode(errors='replace')).hexdigest()[:8]}".lstrip("-")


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


@dataclass(frozen=True)
class Shard:
    """Every `count`th cell, from the one at `index`."""

    index: int = 0
    count: int = 1

    @classmethod
    def parse(cls, text: str | None) -> "Shard":
        """`N/N` is `0/N`, so that an array may count from 0 or from 1."""
        found = re.fullmatch(r"([0-9]{1,6})/([0-9]{1,6})", "0/1" if text is None else text.strip())
        if not found or int(found[1]) > int(found[2]) or not int(found[2]):
            raise InputError("bad-flag", f"--shard is `{text}` but should be I/N with I from 0 to N-1, such as 2/8.")
        return cls(int(found[1]) % int(found[2]), int(found[2]))

    def of(self, cells: Sequence[T]) -> Sequence[T]:
        return cells[self.index :: self.count]

    @contextmanager
    def held(self, dir: Path) -> Iterator[None]:
        """Keep out any process that would take the same cells, and spend the same money."""
        locks = dir / ".locks"
        locks.mkdir(parents=True, exist_ok=True)
        try:
            with FileLock(locks / f"{self.index}-of-{self.count}", timeout=1):
                for other in locks.glob("*-of-*"):
                    if not other.name.endswith(f"-of-{self.count}"):
                        # Its other shards are looking too, each for a moment.
                        with FileLock(other, timeout=2):
                            pass
                yield
        except Timeout:
            message = f"Another process is working on these cells of {dir}. Shards that run together need the same N."
            raise InputError("run-busy", message) from None

    def budget(self, max_usd: float, planned: Sequence[Planned], dir: Path) -> Budget:
        """This shard's part of the limit, which goes by its number of cells with a paid model.

        What is left of every part shrinks alike where that is needed to keep the whole within the limit: after
        spending under another N, or on cells that have left the grid.
        """
        spent = {path.parent.name: charged(path) for path in dir.glob("cells/*/calls")}
        if self.count == 1:
            return Budget(max_usd, sum(spent.values()))
        shards = [Shard(index, self.count).of(planned) for index in range(min(self.count, len(planned)))]
        paid = [sum(each.provider in DEFAULT_URLS for each in cells) for cells in shards]
        used = [sum(spent.get(each.cell.name, 0.0) for each in cells) for cells in shards]
        left = [max(0.0, max_usd * count / (sum(paid) or 1) - usd) for count, usd in zip(paid, used, strict=True)]
        if self.index >= len(shards):
            return Budget(0.0, 0.0)
        scale = min(1.0, max(0.0, max_usd - sum(spent.values())) / (sum(left) or 1.0))
        return Budget(used[self.index] + left[self.index] * scale, used[self.index])
