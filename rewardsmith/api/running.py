"""Starting and resuming runs."""

import dataclasses
import itertools
import json
import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from ..core.errors import InputError
from ..core.fields import identifier
from ..core.task import Task
from ..core.taskfile import overlay, parse_task, read_toml
from ..llm.choose import check_model, default_model
from ..runs import snapshot
from ..runs.folder import RunFolder
from ..runs.summary import Confirmed, RunSummary, summarise_run
from ..search.bench import work_on
from ..search.loop import search
from ..search.models import templates_of
from ..search.progress import Listener, Silent
from ..search.single import BASELINES, train_one
from .inputs import Resolved, StrPath, TaskLike, dotted, read_reward, resolve

# What a task means. If any of it changes, old results no longer compare with new ones.
_MEANING = ("goal", "env", "horizon", "env_kwargs", "fields", "measure", "episode")
_ADJUSTABLE_TABLES = ("llm", "sandbox")
_ADJUSTABLE = ("search.rounds", "search.model", "search.workers", "search.max_usd", "search.stop_at")


@dataclass(frozen=True)
class TrainResult(Confirmed):
    """Means over the seeds, on episodes that chose nothing. `run` is the folder that keeps the policies."""

    run: str
    sim: str | None
    env_steps: int
    cpu_seconds: float
    baselines: dict[str, Any]


def run(
    task: TaskLike | None = None,
    *,
    out: StrPath | None = None,
    yes: bool = False,
    listener: Listener | None = None,
    **settings: Any,
) -> RunSummary:
    """Search for a reward, and confirm the best on fresh seeds.

    `settings` beat the task's: any key of a task file (`goal=`, `measure={...}`, and `env=`, which may be a
    factory), and the bare names of `[train]` and `[search]` (`steps=`, `rounds=`, `model=`). `yes` approves
    drafted measures. A run that must wait comes back with that status. If `out` holds this same run, it goes on.
    """
    listener = listener or Silent()
    with resolve(task, settings) as resolved:
        if out is not None and Path(out, "run.json").exists():
            folder = RunFolder(Path(out))
            return _go_on(folder, _differences(folder, resolved.task, None), yes, listener)
        resolved = replace(resolved, task=_with_model(resolved.task, listener))
        templates_of(resolved.task)
        folder = _create(resolved, out, listener)
    return _go_on(folder, {}, yes, listener)


def resume(run: StrPath, *, yes: bool = False, listener: Listener | None = None, **settings: Any) -> RunSummary:
    """Go on with a run after any stop. `rounds` (the total), `model`, `workers`, `max_usd`, `stop_at`
    and the tables `llm` and `sandbox` may change."""
    folder = RunFolder(Path(run))
    _require_same_task_file(folder)
    return _go_on(folder, dotted(settings), yes, listener or Silent())


def train(
    task: TaskLike | None,
    reward: StrPath,
    *,
    seeds: int = 1,
    out: StrPath | None = None,
    listener: Listener | None = None,
    **settings: Any,
) -> TrainResult:
    """Train a reward file, or the baseline `native` or `sparse`, on `seeds` seeds counting up from `seed`."""
    if seeds < 1:
        raise InputError("bad-task", f"--seeds is a count of at least 1, not {seeds}.")
    listener = listener or Silent()
    order = {"reward": str(reward) if reward in BASELINES else read_reward(reward), "seeds": seeds}
    with resolve(task, settings) as resolved:
        if reward == "sparse" and not resolved.task.measure.defined:
            raise InputError("no-measure", "The `sparse` baseline pays the task's measure, and this task has none.")
        if out is not None and Path(out, "run.json").exists():
            folder = RunFolder(Path(out))
            changes = _differences(folder, resolved.task, order)
        else:
            folder, changes = _create(resolved, out, listener, train=order), {}
    summary = _go_on(folder, changes, False, listener)
    assert summary.best and summary.best.confirmed
    spent = summary.spent
    return TrainResult(
        **vars(summary.best.confirmed),
        run=summary.run,
        sim=summary.sim,
        env_steps=spent.env_steps,
        cpu_seconds=spent.cpu_seconds,
        baselines=summary.baselines,
    )


def _with_model(task: Task, listener: Listener) -> Task:
    name, why = (task.search.model, None) if task.search.model else default_model()
    model = check_model(name, task.llm, task.search.max_usd)
    if model == "builtin" and not task.measure.defined:
        message = "The task has no measure, and `builtin` cannot draft one. Add a [measure], or name a --model."
        raise InputError("no-measure", message)
    if model == "builtin" and (task.critic.reviews or task.search.read_failures):
        raise InputError(
            "bad-task", "`critic.reviews` and `search.read_failures` need a language model; name a --model."
        )
    listener.say(why or f"Using {model}.")
    return replace(task, search=replace(task.search, model=model))


def _create(resolved: Resolved, out: StrPath | None, listener: Listener, **extra: Any) -> RunFolder:
    snapshot.digests(resolved.task)
    if resolved.file:
        extra.update(task_file=resolved.file.name, task_file_meant=_meaning_of(resolved.file))
    folder = RunFolder.create(Path(out) if out else _new_folder(resolved.name), resolved.task, resolved.home, **extra)
    listener.say(f"Run folder: {folder.path}")
    return folder


def _new_folder(name: str) -> Path:
    stem = f"{identifier(name).replace('_', '-')}-{time.strftime('%Y%m%d-%H%M%S')}"
    for count in itertools.count(1):
        path = Path("runs", stem if count == 1 else f"{stem}-{count}")
        path.parent.mkdir(exist_ok=True)
        try:
            path.mkdir()
            break
        except FileExistsError:
            continue
    return path


def _go_on(folder: RunFolder, changes: Mapping[str, Any], yes: bool, listener: Listener) -> RunSummary:
    with folder.locked():
        if changes:
            _adjust(folder, changes)
        task = folder.task()
        if order := folder.header.get("train"):
            seeds = [task.search.seed + index for index in range(order["seeds"])]
            work_on(folder, task, listener, partial(train_one, reward=order["reward"], seeds=seeds))
        else:
            work_on(folder, task, listener, partial(search, approved=yes))
    return summarise_run(folder)


def _adjust(folder: RunFolder, changes: Mapping[str, Any]) -> None:
    for key in changes:
        if key not in _ADJUSTABLE and key.partition(".")[0] not in _ADJUSTABLE_TABLES:
            message = f"`{key}` cannot change in {folder.path}, as old results would not compare. Start a new run."
            raise InputError("changed-task", message)
    stored = folder.stored_task
    tables = {name: dataclasses.asdict(getattr(stored, name)) for name in ("search", "train", *_ADJUSTABLE_TABLES)}
    data = overlay({"goal": stored.goal, "env": stored.env, **tables}, changes)
    task = parse_task(data, folder.path, "The new settings")
    if task.search.rounds < folder.state.rounds_done:
        done = f"this run has done {folder.state.rounds_done}"
        raise InputError("bad-task", f"--rounds is the total, and {done}; {task.search.rounds} is too few.")
    if task.search.model and changes.keys() & {"search.model", "search.max_usd"}:
        model = check_model(task.search.model, task.llm, task.search.max_usd)
        task = replace(task, search=replace(task.search, model=model))
    folder.save_settings(**{name: getattr(task, name) for name in tables})


def _differences(folder: RunFolder, task: Task, order: Any) -> dict[str, Any]:
    """The settings in which `task` differs from the run's. A different meaning is refused here."""
    old, new = folder.stored_task.to_dict(), json.loads(json.dumps(task.to_dict()))
    if folder.stored_task.measure.drafted and not task.measure.defined:
        new["measure"] = old["measure"]
    changed = [f"`{key}`" for key in _MEANING if old[key] != new[key]]
    changed += [file for file, digest in snapshot.digests(task).items() if folder.header["files"].get(file) != digest]
    changed += ["the reward to train"] if order != folder.header.get("train") else []
    if changed:
        message = f"{folder.path} holds a different run ({', '.join(changed)} changed). Choose another --out."
        raise InputError("changed-task", message)
    tables = [name for name, table in new.items() if name not in _MEANING and isinstance(table, dict)]
    pairs = ((f"{table}.{key}", value, old[table][key]) for table in tables for key, value in new[table].items())
    return {key: value for key, value, before in pairs if value != before and value is not None}


def _meaning_of(file: Path) -> str:
    data = read_toml(file, "task file")
    return repr([data.get(key) for key in _MEANING])


def _require_same_task_file(folder: RunFolder) -> None:
    name = folder.header.get("task_file")
    if name and folder.home and _meaning_of(folder.home / name) != folder.header["task_file_meant"]:
        raise InputError(
            "changed-task",
            f"The task in {folder.home / name} has changed since this run began, so new results would not compare "
            "with its old ones. Start a new run, or undo the change.",
        )
