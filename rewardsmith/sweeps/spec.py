"""Reading a sweep file into a `Grid`, with a clear message for each thing that can be wrong in it."""

import dataclasses
import fnmatch
import glob
import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..envs import bundled_tasks
from ..errors import InputError, suggest
from ..llm.calls import split_model
from ..recipes import bundled_recipes, load_recipe
from ..reward.spec import BASELINES
from ..task.settings import SECTIONS
from ..task.taskfile import home_of, parse_task, read_toml

MOST_CELLS = 10_000
_LISTS = ("tasks", "methods", "models", "baselines")
# The keys inside these are the user's own, and may hold dots.
_OPEN_TABLES = ("env_kwargs", "fields", "rules", "variants")
_TABLES = (*SECTIONS, *_OPEN_TABLES)
KEYS = (*_LISTS, "repeats", "vary", "guides", "horizon", *_TABLES)
# The list that a sweep has in place of each of these keys of a task.
_LIST_FOR = {"search.method": "methods", "search.model": "models", "env": "tasks"}
# How the work is done, which changes no result. So these may differ from one run of a sweep to the next.
_EXECUTION = ("search.workers", "search.max_usd", "search.clips", "llm.parallel", "llm.timeout", "llm.retries")
_PRICES = ("llm.input_price", "llm.output_price")


@dataclass(frozen=True)
class Grid:
    """A sweep file, with its globs expanded. `settings` and `vary` have dotted keys. `guides` are files, by task."""

    file: Path
    tasks: list[str]
    methods: list[str]
    models: list[str]
    baselines: list[str]
    repeats: int
    settings: dict[str, Any]
    vary: dict[str, list[Any]]
    workers: int | None
    max_usd: float | None
    guides: dict[str, Path]


class _BadSweep(Exception):
    """A fault in the file, which `read_grid` names."""


def read_grid(file: Path) -> Grid:
    data = read_toml(file, "sweep file")
    try:
        return _grid(data, file.resolve())
    except _BadSweep as error:
        raise InputError("bad-sweep", f"{file}: {error}") from None


def _grid(data: dict[str, Any], file: Path) -> Grid:
    _check_layout(data)
    tasks, methods, models, baselines = (_names(data, key) for key in _LISTS)
    methods = [_method(name, file.parent) for name in (methods if "methods" in data else ["default"])]
    if not tasks:
        raise _BadSweep('It names no tasks. Write, before any [table], `tasks = ["my_task.toml"]`.')
    if not (methods or baselines):
        raise _BadSweep("It has neither methods nor baselines, so there is nothing to run.")
    for name in baselines:
        if name not in BASELINES:
            raise _BadSweep(f"There is no baseline `{name}`. {suggest(name, BASELINES)}")
    if type(repeats := data.get("repeats", 1)) is not int or repeats < 1:
        raise _BadSweep(f"`repeats` is {repeats!r:.80} but should be a whole number, 1 or more.")
    settings = _settings(data)
    # Checked as a task's are, and then taken out, since they are the whole sweep's.
    limits = {name: settings.pop(f"search.{name}", None) for name in ("workers", "max_usd")}
    search = parse_task({"goal": "any", "env": "any", "search": limits}, file.parent, str(file)).search
    grid = Grid(
        file=file,
        tasks=_unique(match for name in tasks for match in _tasks(name, file, methods)),
        methods=_unique(methods),
        models=_unique("/".join(filter(None, split_model(name))) for name in models),
        baselines=baselines,
        repeats=repeats,
        settings=settings,
        vary=_vary(data.get("vary", {})),
        workers=search.workers,
        max_usd=search.max_usd,
        guides=_guides(data.get("guides", {}), file.parent),
    )
    _check_size(grid)
    return grid


def _check_layout(data: Mapping[str, Any]) -> None:
    if "goal" in data and "tasks" not in data:
        raise _BadSweep('This is a task file. A sweep file lists tasks, as in `tasks = ["my_task.toml"]`.')
    for key, value in data.items():
        if key not in KEYS:
            home = None if f"{key}s" in _LISTS else home_of(key)
            hint = f"It belongs under [{home}]." if home else suggest(key.lower(), KEYS)
            raise _BadSweep(f"`{key}` is not part of a sweep file. {hint}")
        if key in (*_TABLES, "vary", "guides") and not isinstance(value, dict):
            raise _BadSweep(f"`{key}` should be a table, [{key}].")
        if key in (*SECTIONS, "vary", "guides") and (stray := value.keys() & {*_LISTS, "repeats"}):
            raise _BadSweep(f"`{min(stray)}` is under [{key}]. It belongs at the top, before any [table].")


def _names(data: Mapping[str, Any], key: str) -> list[str]:
    names = [data[key]] if isinstance(data.get(key), str) else data.get(key, [])
    if not isinstance(names, list) or not all(isinstance(name, str) and name.strip() for name in names):
        raise _BadSweep(f"`{key}` is {names!r:.80} but should be a list of names, each in quotes.")
    if bad := next((name for name in names if not name.strip().isprintable()), None):
        raise _BadSweep(f"{bad!r} in `{key}` has a control character. In a path write / for \\.")
    return _unique(name.strip() for name in names)


def _unique(names: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(names))


def _method(name: str, folder: Path) -> str:
    load_recipe(name, folder)
    return name if name in bundled_recipes() else str((folder / Path(name).expanduser()).resolve())


def _tasks(name: str, file: Path, methods: list[str]) -> list[str]:
    """Files by their absolute paths, and bundled tasks by their names."""
    path, bundled = Path(name).expanduser(), bundled_tasks()
    if (file.parent / path).is_file():
        return [str((file.parent / path).resolve())]
    found = (file.parent / match for match in glob.glob(str(path), root_dir=file.parent, recursive=True))  # noqa: PTH207
    files = {str(match.resolve()) for match in found if match.suffix == ".toml" and match.is_file()}
    if matches := [*fnmatch.filter(bundled, name), *sorted(files - {str(file), *methods})]:
        return matches
    hint = "" if path.suffix else f" {suggest(name, bundled)}"
    raise _BadSweep(f"`{name}` matches no bundled task and no task file. Paths start from {file.parent}.{hint}")


def _settings(data: Mapping[str, Any]) -> dict[str, Any]:
    settings = dict(flattened({key: data[key] for key in ("horizon", *SECTIONS) if key in data}))
    for key in settings.keys() & _LIST_FOR.keys():
        raise _BadSweep(f"In place of `{key}`, write `{_LIST_FOR[key]} = [...]` at the top, before any [table].")
    if settings.get("search.clips"):
        raise _BadSweep("A sweep films nothing. Leave out `search.clips`, and use `rewardsmith clips` on a cell.")
    return {key: data[key] for key in _OPEN_TABLES if key in data} | settings


def _guides(table: Mapping[str, Any], folder: Path) -> dict[str, Path]:
    for name, file in table.items():
        if not isinstance(file, str):
            raise _BadSweep(
                f'`{name}` under [guides] is {file!r:.80} but should be a file, as in `my_task = "guide.py"`.'
            )
    return {name: folder / Path(file).expanduser() for name, file in table.items()}


def _vary(table: Mapping[str, Any]) -> dict[str, list[Any]]:
    vary: dict[str, list[Any]] = {}
    for written, values in flattened(table):
        if written in ("train.defaults", "defaults"):
            continue  # Accepted and ignored, as in a task file.
        key = _dotted(written)
        if key in vary:
            raise _BadSweep(f"[vary] has `{key}` twice.")
        if key in _LIST_FOR or key == "search.seed":
            raise _BadSweep(f"`{key}` cannot be under [vary]. Use `{_LIST_FOR.get(key, 'repeats')}`, at the top.")
        if changes_no_result(key):
            raise _BadSweep(f"`{key}` changes no result, so there is no sense in varying it.")
        if not isinstance(values, list) or not values:
            raise _BadSweep(f"`{key}` under [vary] is {values!r:.80} but should be a list of values, such as [4, 8].")
        if key in _TABLES or any(isinstance(value, dict) for value in values):
            raise _BadSweep(f"`{key}` under [vary] lists tables. Vary each of their settings: `{key}.NAME = [...]`.")
        if len({repr(value) for value in values}) < len(values):
            raise _BadSweep(f"`{key}` under [vary] lists a value twice.")
        vary[key] = values
    return vary


def _dotted(key: str) -> str:
    if "." not in key and (home := home_of(key)):
        return f"{home}.{key}"
    if key.partition(".")[0] in ("goal", "env", "horizon", *_TABLES):
        return key
    known = [f"{name}.{field.name}" for name, kind in SECTIONS.items() for field in dataclasses.fields(kind)]
    raise _BadSweep(f"`{key}` under [vary] is not a setting. {suggest(key, known)}")


def _check_size(grid: Grid) -> None:
    arms = len(grid.methods) * max(len(grid.models), 1) + len(grid.baselines)
    sizes = {
        "tasks": len(grid.tasks),
        "methods, models and baselines": arms,
        "points of [vary]": math.prod(map(len, grid.vary.values())),
        "repeats": grid.repeats,
    }
    if math.prod(sizes.values()) > MOST_CELLS:
        product = " x ".join(f"{min(size, 10**18):,} {name}" for name, size in sizes.items() if size > 1)
        raise _BadSweep(
            f"The grid ({product}) is past the limit of {MOST_CELLS:,} cells. Split it into several sweeps."
        )


def changes_no_result(key: str) -> bool:
    return key in (*_EXECUTION, *_PRICES) or key.startswith("sandbox.")


def flattened(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each value under its dotted key."""
    for key, value in table.items():
        if isinstance(value, Mapping):
            yield from flattened(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value
