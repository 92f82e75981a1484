"""What may change when a run goes on, and how the task that is given differs from the one that it stored."""

import dataclasses
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..llm.calls import check_model
from ..rl.config import algorithm_name, settings_for
from ..runs.folder import RunFolder
from ..runs.project import digest
from ..runs.task_files import changed_since_start, mended_files
from ..task.secrets import kwargs_without_secrets
from ..task.settings import SECTIONS, USUAL_STEPS, Task
from ..task.taskfile import overlay, parse_task, read_toml
from .inputs import Resolved, require_servable

# What a task means. If any of it changes, old results no longer compare with new ones.
_MEANING = ("goal", "env", "horizon", "env_kwargs", "fields", "measure", "episode", "rules", "variants")
_ADJUSTABLE_TABLES = ("llm", "sandbox")
_ADJUSTABLE = (
    "search.rounds",
    "search.model",
    "search.workers",
    "search.max_usd",
    "search.stop_at",
    "search.tune",
    "search.retrials",
    "search.clips",
    "search.guide_attempts",
)


def adjust(folder: RunFolder, changes: Mapping[str, Any]) -> None:
    """A change to None lifts that setting."""
    changes = {key: value for key, value in changes.items() if not _keeps_learner(folder, key, value)}
    for key in changes:
        if key not in _ADJUSTABLE and key.partition(".")[0] not in _ADJUSTABLE_TABLES:
            message = f"`{key}` cannot change in {folder.path}, as old results would not compare. Start a new run."
            raise InputError("changed-task", message)
    stored = folder.stored_task
    tables = {
        name: dataclasses.asdict(getattr(stored, name))
        for name in ("search", "train", "parts", "critic", *_ADJUSTABLE_TABLES)
    }
    for table, _, key in (key.partition(".") for key, value in changes.items() if value is None):
        tables[table][key] = None
    data = overlay({"goal": stored.goal, "env": stored.env, "measure": vars(stored.measure), **tables}, changes)
    task = parse_task(data, folder.home or folder.path, "The new settings")
    if task.search.rounds < folder.state.rounds_done:
        done = f"this run has done {folder.state.rounds_done}"
        raise InputError("bad-task", f"--rounds is the total, and {done}; {task.search.rounds} is too few.")
    if task.search.model and changes.keys() & {"search.model", "search.max_usd"}:
        model = check_model(task.search.model, task.llm, task.search.max_usd)
        task = task.updated("search", model=model)
    if not folder.header.get("train"):
        require_servable(task, folder.header.get("by_eye", False))
    folder.save_settings(**{name: getattr(task, name) for name in tables})


def _keeps_learner(folder: RunFolder, key: str, value: Any) -> bool:
    """Whether this change only says again how the run trains, as `auto` does for a stored `ppo`."""
    task = folder.stored_task
    if key == "train.algo" and "auto" in (value, task.train.algo):
        meant = settings_for(task.updated("train", algo=str(value))).algo
        return value == task.train.algo or meant == algorithm_name(folder.algo)
    return key == "train.guided" and value == task.train.guided


def differences(folder: RunFolder, task: Task, order: Any) -> dict[str, Any]:
    """The settings in which `task` differs from the run's. A different meaning is refused here."""
    old, new = folder.stored_task.to_dict(), json.loads(json.dumps(task.to_dict()))
    if folder.stored_task.measure.drafted and not task.measure.defined:
        new["measure"] = old["measure"]
        new["rules"] |= {name: rule for name, rule in old["rules"].items() if rule["drafted"]}
    changed = [f"`{key}`" for key in _MEANING if old[key] != new[key]]
    home = Path(task.folder)
    changed += [] if changed else sorted({*folder.project.changed(home)} - mended_files(folder, home))
    changed += ["the reward to train"] if order != folder.header.get("train") else []
    if changed:
        message = f"{folder.path} holds a different run ({', '.join(changed)} changed). Choose another --out."
        raise InputError("changed-task", message)
    # An old run keeps the steps that were the default, or that its bundled task had.
    was_default = not folder.header["homes"] or (old["train"]["steps"] == USUAL_STEPS and not task.train.max_steps)
    if folder.header.get("before_format_6") and task.train.steps == "auto" and was_default:
        new["train"] |= {"steps": old["train"]["steps"], "max_steps": None}
    tables = [name for name, table in new.items() if name not in _MEANING and name in SECTIONS]
    pairs = ((f"{table}.{key}", value, old[table][key]) for table in tables for key, value in new[table].items())
    return {key: value for key, value, before in pairs if value != before and value is not None}


def origin_of(resolved: Resolved) -> dict[str, Any]:
    """What a run records of the user's task file and recipe, so that `resume` can tell what was edited since."""
    origin: dict[str, Any] = {"recipe": [str(file), digest(file)]} if (file := resolved.recipe) else {}
    if resolved.file:
        data = read_toml(resolved.file, "task file")
        origin |= {"task_file": resolved.file.name, "task_file_meant": _meaning(data), "task_file_set": _settings(data)}
    return origin


def edited_settings(folder: RunFolder) -> tuple[dict[str, Any], dict[str, Any]]:
    """The settings that were edited in the task file, and the run's new record of it. Other edits are refused."""
    header, stored = folder.header, folder.stored_task
    if (recipe := header.get("recipe")) and Path(recipe[0]).is_file() and digest(Path(recipe[0])) != recipe[1]:
        raise changed_since_start(f"The recipe {recipe[0]}")
    if (
        (approved := header.get("approved_draft"))
        and (draft := folder.paths.drafted_measures).is_file()
        and digest(draft) != approved
    ):
        raise changed_since_start(f"The approved draft {draft}")
    if not ((name := header.get("task_file")) and (home := folder.home)):
        return {}, {}
    data = read_toml(home / name, "task file")
    # Runs of formats 1 and 2 recorded the meaning with its secrets.
    if header["task_file_meant"] not in (_meaning(data), _meaning_with_secrets(data)):
        raise changed_since_start(f"The task in {home / name}")
    now, in_force = _settings(data), _settings(stored.to_dict())
    before = header.get("task_file_set", now)
    usual = _settings(Task("", "").to_dict())
    edits = {key: now.get(key, usual.get(key)) for key in sorted({*now, *before}) if now.get(key) != before.get(key)}
    edits = {key: value for key, value in edits.items() if key not in in_force or value != in_force[key]}
    return edits, {"task_file_set": now}


def unrecorded_differences(folder: RunFolder) -> list[str]:
    """A run of format 1 or 2 cannot tell an edited setting from one that a flag overrode, and so only says it."""
    if "task_file_set" in folder.header or not ((name := folder.header.get("task_file")) and (home := folder.home)):
        return []
    in_force, written = _settings(folder.stored_task.to_dict()), _settings(read_toml(home / name, "task file"))
    return [
        f"The run keeps `{key}` at {in_force.get(key)}, although {name} says {value}."
        for key, value in written.items()
        if value != in_force.get(key)
    ]


def _meaning(data: Mapping[str, Any]) -> str:
    return _meaning_with_secrets({**data, **kwargs_without_secrets(data, {})})


def _meaning_with_secrets(data: Mapping[str, Any]) -> str:
    # Runs store this text, and those of formats 1 to 3 had no rules or variants.
    return repr([data.get(key) for key in _MEANING if key not in ("rules", "variants") or data.get(key)])


def _settings(data: Mapping[str, Any]) -> dict[str, Any]:
    """All that is not the task's meaning, by dotted key, as JSON keeps it."""
    tables = {name: table for name, table in data.items() if name not in (*_MEANING, "folder", "probed")}
    flat = {
        f"{name}.{key}" if key else name: value
        for name, table in tables.items()
        for key, value in (table.items() if isinstance(table, Mapping) else [("", table)])
    }
    flat.pop("train.defaults", None)  # A task file may have it, to no effect.
    return json.loads(json.dumps(flat, default=str))
