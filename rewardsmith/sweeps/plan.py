"""From a grid to the cells to run: each one's task, name and replies to replay."""

import hashlib
import itertools
import json
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any

from ..errors import InputError, suggest
from ..files import short_hash
from ..llm.calls import default_model
from ..rl.config import OWN_TRAINERS, settings_for, trainers_of
from ..runs.project import digests
from ..search.confirmation import fresh_seeds
from ..search.guide import read_guide_file
from ..search.guided import require_guide_source
from ..task.method import AGENT, takes_a_model
from ..task.secrets import is_secret
from ..task.settings import Parts, SearchSettings, Task
from .cells import INDEX, Cell, cell_folder, read_cells
from .spec import Grid, flattened

_LONGEST_PART, _LONGEST_NAME = 48, 160
# A baseline's training reads nothing in these, apart from the keys that follow.
_SEARCH_ONLY = ("goal", "search", "parts", "critic", "llm")
_ALSO_TRAINING = ("search.confirm_seeds", "search.confirm_with", "search.seed", "parts.checkpoint")
_PROMPT_ONLY = ("about", "unit", "labels", "hidden")


@dataclass(frozen=True)
class ResolvedTask:
    """`home` and `origin` are what a run folder records of where the task came from."""

    name: str
    task: Task
    home: Path | None
    origin: dict[str, Any]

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


Settings = Mapping[str, Any]
# Takes a task file or a bundled task's name, and the settings that beat its own.
Resolver = Callable[[str, Settings], ResolvedTask]
# By task, method and repeat.
CellIndex = Mapping[tuple[str, str | None, int], list[Cell]]


@dataclass(frozen=True)
class PlannedCell:
    """A cell and its task. `full_name` spells out every varied setting, for when its usual name is taken.

    `guide` is the source of the one that the sweep file names for its task.
    """

    cell: Cell
    task: Task
    resolved: ResolvedTask
    full_name: str
    warnings: tuple[str, ...] = ()
    guide: str | None = None

    @property
    def provider(self) -> str:
        return (self.cell.model or "").partition("/")[0]

    @property
    def header(self) -> dict[str, Any]:
        """What the cell's run.json records of it, besides its task."""
        coordinates = {key: getattr(self.cell, key) for key in ("task", "method", "model", "baseline", "repeat")}
        guide = {} if self.guide is None else {"guide": self.guide}
        return {"cell": coordinates, "prompts": None if self.cell.baseline else self.resolved.prompts, **guide}


def expand(grid: Grid, resolver: Resolver) -> list[PlannedCell]:
    """Every cell, by task, arm and repeat. Nothing is written, and no env is run."""
    for key, values in grid.vary.items():
        texts = (value for value in values if isinstance(value, str) and key.startswith(("env_kwargs.", "variants.")))
        if any(is_secret(key, text) for text in texts):
            raise InputError("bad-sweep", f"{grid.file}: `{key}` under [vary] holds a secret, which would name a cell.")
    planned: list[PlannedCell] = []
    for task in grid.tasks:
        for method in (*grid.methods, *grid.baselines):
            planned += _cells(grid, resolver, task, method)
    for name, count in Counter(each.cell.name for each in planned).items():
        if count > 1:
            message = f"Two cells would both be called {name}. Give each task and each recipe file a name of its own"
            raise InputError("bad-sweep", f"{message}, and list each value under [vary] once.")
    for key in grid.vary:
        if not any(key in each.cell.varied for each in planned):
            message = f"`{key}` under [vary] affects none of these methods and baselines."
            raise InputError("bad-sweep", f"{grid.file}: {message}")
    return _with_replies(_with_guides(planned, grid), grid.file.parent)


def _with_guides(planned: list[PlannedCell], grid: Grid) -> list[PlannedCell]:
    """A baseline is not criticised, so it has a use for a guide only if it is guided."""
    names = list(dict.fromkeys(each.cell.task for each in planned))
    for name in (name for name in grid.guides if name not in names):
        raise InputError(
            "bad-sweep", f"{grid.file}: `{name}` under [guides] is none of its tasks. {suggest(name, names)}"
        )
    sources = {name: read_guide_file(file) for name, file in grid.guides.items()}
    for each in planned:
        remedy = f'In {grid.file}, name one under [guides], as in `{each.cell.task} = "guide.py"`'
        require_guide_source(each.task, each.cell.task in sources, not each.cell.baseline, remedy)
    return [
        replace(each, guide=sources.get(each.cell.task)) if each.cell.guided or not each.cell.baseline else each
        for each in planned
    ]


def _cells(grid: Grid, resolver: Resolver, name: str, method: str) -> Iterator[PlannedCell]:
    """The cells of the task `name` under one method or baseline."""
    baseline = method if method in grid.baselines else None
    resolve = partial(_resolve, grid, resolver, name, method)
    vary = {key: values for key, values in grid.vary.items() if not baseline or _affects_training(key)}
    try:
        unvaried = resolve({}).settings if vary else {}
    except InputError:
        unvaried = {}  # The settings make sense only with the varied ones.
    seen = set()
    for values in itertools.product(*vary.values()):
        resolved = resolve(point := dict(zip(vary, values, strict=True)))
        for model in [None] if baseline else _models(grid, resolved.task):
            own = {k: v for k, v in point.items() if model not in (None, "builtin") or not k.startswith("llm.")}
            if (arm := repr((model, own))) not in seen:
                seen.add(arm)
                yield from _repeats(grid, resolved if own == point else resolve(own), baseline, model, own, unvaried)


def _models(grid: Grid, task: Task) -> list[str | None]:
    return ([*grid.models] or [task.search.model or default_model()[0]]) if takes_a_model(task) else [None]


def _resolve(grid: Grid, resolver: Resolver, name: str, method: str, point: Settings) -> ResolvedTask:
    """The task `name`, with the sweep's settings and one point of [vary]."""
    is_baseline = method in grid.baselines
    settings = {k: v for k, v in grid.settings.items() if not is_baseline or _affects_training(k)} | dict(point)
    if isinstance(prompts := settings.get("search.prompts"), str):
        settings["search.prompts"] = str(grid.file.parent / Path(prompts).expanduser())
    try:
        resolved = resolver(name, settings | {"search.method": "default" if is_baseline else method})
        if not resolved.task.measure.defined:
            raise InputError("no-measure", "The task has no [measure], so its cells could not be compared.")
        if resolved.task.search.minutes:
            raise InputError("bad-sweep", "`search.minutes` would give cells unequal budgets. Set `train.max_steps`.")
        digests(resolved.task)  # A missing file is found here, and not when the cell's turn comes.
    except InputError as error:
        where = ", ".join([Path(method).stem, *(f"{k}={v!s:.40}" for k, v in point.items())])
        raise InputError(error.code, f"{grid.file}, for {Path(name).name} ({where}): {error}") from None
    return resolved


def _affects_training(key: str) -> bool:
    """Whether a setting matters to a baseline, and not only to a search."""
    table, last = key.partition(".")[0], key.rpartition(".")[2]
    for_prompts = table in ("fields", "measure") and key.count(".") > (table == "fields") and last in _PROMPT_ONLY
    return key in _ALSO_TRAINING or not (table in _SEARCH_ONLY or for_prompts)


def _repeats(
    grid: Grid, resolved: ResolvedTask, baseline: str | None, model: str | None, point: Settings, unvaried: Settings
) -> Iterator[PlannedCell]:
    """One arm's cells. Their names leave out the values that they would have `unvaried`, so a grid can be widened."""
    # As the task has them, so that 4 and 4.0 are one value. A path stays as it was written.
    varied = {k: v if k == "search.prompts" else resolved.settings.get(k, v) for k, v in point.items()}
    unusual = {k: v for k, v in varied.items() if k not in unvaried or unvaried[k] != resolved.settings.get(k)}
    method = baseline or resolved.task.search.method
    arm = ", ".join([method, *([model] if model else []), *(f"{k}={_value_text(v)}" for k, v in varied.items())])
    guided = resolved.task.train.guided
    arm += ", guided" * (guided and "train.guided" not in varied)
    for repeat in range(grid.repeats):
        name, full_name = (cell_name(resolved.name, method, model, each, repeat) for each in (unusual, varied))
        cell = Cell(
            name, resolved.name, arm, None if baseline else method, model, baseline, varied, repeat, guided=guided
        )
        yield PlannedCell(cell, _task_of(cell, resolved.task), resolved, full_name)


def _task_of(cell: Cell, task: Task) -> Task:
    seed, count = task.search.seed + cell.repeat, task.search.confirm_seeds
    if cell.baseline:
        # A `train` run on the seeds and trainer that confirm this repeat's searches, with nothing of any method's.
        search = SearchSettings(seed=fresh_seeds(seed, 1)[0], confirm_seeds=count)
        train = settings_for(task, trainers_of(task)[-1])
        ours = [trainer.strip() in OWN_TRAINERS for trainer in trainers_of(task)]
        # `auto` is left to the probe, unless the baseline would take it for another learner than confirmation does.
        left = all(ours) or (not ours[-1] and train.algo == "ppo")
        train = replace(train, algo="auto") if task.train.algo == "auto" and left else train
        train = train if ours[-1] else replace(train, action_repeat=None, episode_steps=None, shared_replay=False)
        return replace(task, train=train, search=search, parts=Parts(checkpoint=task.parts.checkpoint))
    # Filming needs workers of its own, which would crowd out the shared ones.
    return task.updated("search", seed=seed, model=cell.model or "builtin", clips=0)


def cell_name(task: str, method: str, model: str | None, varied: Settings, repeat: int) -> str:
    """Such as `puck--eureka--openai-gpt--search.candidates=8--r0`. `method` may be a baseline."""
    parts = [_slug(task), _slug(method), *([_slug(model.replace("/", "-", 1))] if model else [])]
    parts += [f"{_slug(key)}={_slug(_value_text(varied[key]))}" for key in sorted(varied)]
    name = "--".join(parts)
    return f"{name if len(name) <= _LONGEST_NAME else _hashed(name, _LONGEST_NAME)}--r{repeat}"


def _value_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _slug(text: str) -> str:
    """Different texts give different slugs, even on a file system that ignores case."""
    plain = re.fullmatch(r"[a-z0-9_][a-z0-9_.-]*", text) and "--" not in text and len(text) <= _LONGEST_PART
    return text if plain else _hashed(text, _LONGEST_PART)


def _hashed(text: str, length: int) -> str:
    readable = re.sub(r"[^a-z0-9_.=]+", "-", text.lower())[: length - 9].strip("-.=")
    return f"{readable}-{short_hash(text, 8)}".lstrip("-")


def _with_replies(planned: list[PlannedCell], home: Path) -> list[PlannedCell]:
    """Each replayed cell with its own folder as its model, and a warning if another repeat has the same one."""
    index = cache(_cells_with_replies)
    folders = {each.cell.name: _replies(each.cell, home, index) for each in planned if each.provider == "replay"}
    users = Counter((each.cell.task, each.cell.arm, folders.get(each.cell.name)) for each in planned)

    def replayed(each: PlannedCell) -> PlannedCell:
        if (folder := folders.get(each.cell.name)) is None:
            return each
        task = each.task.updated("search", model=f"replay/{folder}")
        warning = (
            f"Several repeats replay the same replies, from {folder}. They differ only in their training seeds, and "
            "are not independent searches. Give each repeat its own replies, in subfolders r0, r1 and so on."
        )
        shared = users[each.cell.task, each.cell.arm, folder] > 1
        return replace(each, task=task, warnings=(warning,) if shared else ())

    return [replayed(each) for each in planned]


def _replies(cell: Cell, home: Path, index: Callable[[Path], CellIndex]) -> Path:
    """The folder that a cell replays: its match in another sweep, or the most specific one. Paths start at `home`."""
    written = (cell.model or "").partition("/")[2]
    path, _, model = written.partition("#")
    if ((sweep := (home / Path(path).expanduser()).resolve()) / INDEX).is_file():
        return cell_folder(sweep, _matching_cell(cell, index(sweep), sweep, model))
    root, repeat = (home / Path(written).expanduser()).resolve(), f"r{cell.repeat}"
    place = next(filter(Path.is_dir, [root / cell.task / (cell.method or ""), root / cell.task]), root)
    # Once replies are kept by repeat, one that has none of its own must not fall back on another's.
    return place / repeat if (place / "r0").is_dir() or (place / repeat).is_dir() else place


def _cells_with_replies(sweep: Path) -> CellIndex:
    index = defaultdict(list)
    for cell in read_cells(sweep):
        if cell.model == AGENT:
            raise InputError("bad-sweep", "A sweep runs by itself, so its model cannot be `agent`.")
        if cell.model not in (None, "builtin"):
            index[cell.task, cell.method, cell.repeat].append(cell)
    return index


def _matching_cell(cell: Cell, index: CellIndex, sweep: Path, model: str) -> Cell:
    """The cell of another sweep that differs from this one only in its model."""
    others = index[cell.task, cell.method, cell.repeat]
    matches = [other for other in others if model in ("", other.model) and other.varied.items() <= cell.varied.items()]
    wanted = f"{cell.task}, {cell.arm}, repeat {cell.repeat}"
    if not matches:
        raise InputError("no-replay", f"The sweep {sweep} has no cell with replies for {wanted}.")
    if len(matches) > 1:
        choice = f"Choose one, as in `{cell.model}#{matches[0].model}`"
        raise InputError("no-replay", f"The sweep {sweep} has several models for {wanted}. {choice}.")
    return matches[0]
