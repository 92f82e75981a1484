"""`run`, `train` and `resume`, and what may change when a run goes on."""

import dataclasses
import itertools
import json
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from ..errors import InputError, writing_to
from ..llm.calls import check_model
from ..reward.spec import BASELINES
from ..reward.static_checks import text_errors
from ..rl.config import settings_for
from ..runs.folder import RunFolder
from ..runs.guide import GuideSummary
from ..runs.layout import GUIDE_POLICY, START_REWARD, Layout
from ..runs.project import digest, digests
from ..runs.summary import Confirmed, RunSummary
from ..runs.task_files import changed_since_start, current_task, mended_files
from ..search.context import run_with_workers, templates_of
from ..search.guided import guided_command, require_guide_source
from ..search.human_feedback import Person
from ..search.jobs import refusal
from ..search.loop import search
from ..search.progress import Listener, Silent
from ..search.train import Ablated, read_ablation, require_ablatable, train_one
from ..task.secrets import kwargs_without_secrets
from ..task.settings import SECTIONS, Task, identifier
from ..task.taskfile import overlay, parse_task, read_toml
from ..workers.cluster import Cluster, cluster_at
from .inputs import (
    Resolved,
    Start,
    StrPath,
    TaskLike,
    dotted,
    read_reward,
    require_servable,
    resolve,
    starting_point,
    with_model,
)
from .results import InNotebook, RunResult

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


@dataclass(frozen=True)
class TrainResult(Confirmed, InNotebook):
    """Means over the seeds, on held-out episodes. `run` is the folder that keeps the policies."""

    run: str
    sim: str | None
    env_steps: int
    cpu_seconds: float
    baselines: dict[str, Any]
    ablation: list[Ablated] | None = None
    lost_episodes: int = 0
    warnings: list[str] = field(default_factory=list)
    guide: GuideSummary | None = None
    message: str = ""


def run(
    task: TaskLike | None = None,
    *,
    out: StrPath | None = None,
    yes: bool = False,
    start_from: StrPath | None = None,
    guide: StrPath | None = None,
    person: Person | None = None,
    ray: str | None = None,
    ray_cpus: float | None = None,
    ray_gpus: float | None = None,
    listener: Listener | None = None,
    **settings: Any,
) -> RunSummary:
    """Search for a reward, and confirm the best on fresh seeds.

    `settings` beat the task's: any key of a task file (`goal=`, `measure={...}`, and `env=`, which may be a
    factory), and the bare names of `[train]` and `[search]` (`steps=`, `rounds=`, `model=`). `yes` approves
    drafted measures. A run that must wait comes back with that status. If `out` holds this same run, it goes on.

    `start_from` is a reward file, `"native"` for the env's own reward, or a run whose best reward and policy are taken
    over. `person` is called after each round, and returns whether to go on; with one, a task with no measure is
    searched on preferences alone.

    `guide` is a file with a rough controller, whose episodes show the critic and the designer what success looks like.
    Without one, a language model is asked for it if exploration finds no success. With `guided=True` every training
    learns from its episodes too, and it may also be a run, for its best policy, as `start_from` then is by default.

    `ray` is the address of a cluster to train on, where each job holds `ray_cpus` and `ray_gpus`. It is not stored.
    """
    listener, cluster = listener or Silent(), cluster_at(ray, ray_cpus, ray_gpus)
    with resolve(task, settings) as resolved:
        start = starting_point(start_from, guide, resolved.task)
        if out is not None and Layout(Path(out)).header.exists():
            folder = RunFolder(Path(out))
            return _go_on(folder, _take_over(folder, resolved, None, start), yes, listener, person, ray=cluster)
        if START_REWARD in start.files:
            _require_sound_text(read_reward(start.files[START_REWARD]))
        by_eye = person is not None and not (resolved.task.measure.defined or yes)
        resolved = replace(resolved, task=with_model(resolved.task, by_eye, listener))
        require_guide_source(resolved.task, start.guide is not None, searching=True)
        templates_of(resolved.task)
        origin = {"warm_start": start.warm, "from_native": start.native}
        folder = _create(resolved, out, listener, start, **origin, by_eye=by_eye)
    return _go_on(folder, {}, yes, listener, person, ray=cluster)


def resume(
    run: StrPath,
    *,
    yes: bool = False,
    person: Person | None = None,
    ray: str | None = None,
    ray_cpus: float | None = None,
    ray_gpus: float | None = None,
    listener: Listener | None = None,
    **settings: Any,
) -> RunSummary:
    """Go on with a run after any stop. `rounds` (the total), `model`, `workers`, `max_usd`, `stop_at`, `tune`,
    `retrials`, `guide_attempts` and the tables `llm` and `sandbox` may change. After a confirmation, `rounds` lifts the
    old `stop_at`. Edits of those in the task file count too."""
    folder, changes = RunFolder(Path(run)), dotted(settings)
    listener, (edits, record) = listener or Silent(), edited_settings(folder)
    for difference in unrecorded_differences(folder):
        listener.say(difference)
    edits = {key: value for key, value in edits.items() if key not in changes}
    changes = edits | changes
    if changes.get("train.guided") and not folder.stored_task.train.guided:
        problem = f"{folder.path} began without --guided, and guided figures would not compare with its own"
        raise InputError("changed-task", f"{problem}. For a guided policy, give:\n  {guided_command(folder)}")
    folder.header |= record
    if edits:
        listener.say(f"Edited in {folder.header['task_file']}: {', '.join(edits)}.")
    if "search.rounds" in changes and folder.state.confirmations:
        changes.setdefault("search.stop_at", None)
    return _go_on(folder, changes, yes, listener, person, ray=cluster_at(ray, ray_cpus, ray_gpus))


def train(
    task: TaskLike | None,
    reward: StrPath,
    *,
    seeds: int = 1,
    ablate: bool = False,
    guide: StrPath | None = None,
    out: StrPath | None = None,
    ray: str | None = None,
    ray_cpus: float | None = None,
    ray_gpus: float | None = None,
    listener: Listener | None = None,
    **settings: Any,
) -> TrainResult:
    """Train a reward file, or the baseline `native` or `sparse`, on `seeds` seeds counting up from `seed`.

    `ablate` also trains it without each of its terms, on the same seeds. It may be added to a run that is done.
    `guide` is a file with a rough controller. It is played for the critic, and has no part in training unless
    `guided=True`. Then it may also be a run, for its best policy, and `sparse` is trained under it too, to compare.
    """
    if ablate and reward in BASELINES:
        raise InputError(
            "bad-flag", f"The baseline `{reward}` has no terms to leave out. --ablate needs a reward file."
        )
    if seeds < 1:
        raise InputError("bad-task", f"--seeds is a count of at least 1, not {seeds}.")
    listener, cluster = listener or Silent(), cluster_at(ray, ray_cpus, ray_gpus)
    order = {"reward": str(reward) if reward in BASELINES else read_reward(reward), "seeds": seeds}
    with resolve(task, settings) as resolved:
        start = starting_point(None, guide, resolved.task)
        if reward == "sparse" and not resolved.task.measure.defined:
            raise InputError("no-measure", "The `sparse` baseline pays the task's measure, and this task has none.")
        if ablate:
            require_ablatable(resolved.task)
        if out is not None and Layout(Path(out)).header.exists():
            folder = RunFolder(Path(out))
            changes = _take_over(folder, resolved, order, start)
        else:
            if reward not in BASELINES:
                _require_sound_text(str(order["reward"]))
            require_guide_source(resolved.task, start.guide is not None, searching=False)
            folder, changes = _create(resolved, out, listener, start, train=order), {}
    summary = _go_on(folder, changes, False, listener, ablate=ablate, ray=cluster)
    assert summary.best and summary.best.confirmed
    spent = summary.spent
    return TrainResult(
        **vars(summary.best.confirmed),
        run=summary.run,
        sim=summary.sim,
        env_steps=spent.env_steps,
        cpu_seconds=spent.cpu_seconds,
        baselines=summary.baselines,
        ablation=read_ablation(folder) if ablate else None,
        lost_episodes=spent.lost_episodes,
        warnings=summary.warnings,
        guide=summary.guide,
        message=summary.message,
    )


def _require_sound_text(source: str) -> None:
    """Before a folder is made, so that the same command works once the file is mended."""
    if errors := text_errors(source):
        raise refusal(errors)


def _create(resolved: Resolved, out: StrPath | None, listener: Listener, start: Start, **extra: Any) -> RunFolder:
    digests(resolved.task)  # A missing file is found before a folder is made.
    path = Path(out) if out else _new_folder(resolved.name)
    task = replace(resolved.task, probed=start.probed)
    folder = RunFolder.create(
        path, task, resolved.home, start.files, **origin_of(resolved), **start.guide_header, **extra
    )
    folder.secrets = resolved.task.secrets
    listener.say(f"Run folder: {folder.path}")
    return folder


def _take_over(folder: RunFolder, resolved: Resolved, order: Any, start: Start) -> dict[str, Any]:
    """The changes with which the same command, given again, goes on with `folder`."""
    if (guided := folder.stored_task.train.guided) != resolved.task.train.guided:
        raise InputError(
            "changed-task",
            f"{folder.path} holds a run {'with' if guided else 'without'} --guided. Choose another --out.",
        )
    start.require_same(folder)
    changes = differences(folder, resolved.task, order)
    if isinstance(start.guide, str) and start.guide != folder.header.get("guide"):
        _replace_guide(folder, start.guide)
    folder.secrets = resolved.task.secrets
    if resolved.file and resolved.file.name == folder.header.get("task_file"):
        folder.header["task_file_set"] = origin_of(resolved)["task_file_set"]
    return changes


def _replace_guide(folder: RunFolder, guide: str) -> None:
    """A guide that was refused can be mended, and one can be given while a model's is awaited."""
    with folder.locked():
        if folder.paths.has_begun():
            raise InputError("changed-task", f"{folder.path} did not begin with this guide. Choose another --out.")
        folder.header["guide"] = guide
        folder.header.pop("guide_policy", None)
        folder.save_settings()
        (folder.path / GUIDE_POLICY).unlink(missing_ok=True)


def _new_folder(name: str) -> Path:
    stem = f"{identifier(name).replace('_', '-')}-{time.strftime('%Y%m%d-%H%M%S')}"
    with writing_to(runs := Path("runs").absolute()):
        runs.mkdir(exist_ok=True)
        for count in itertools.count(1):
            with suppress(FileExistsError):
                (path := runs / (stem if count == 1 else f"{stem}-{count}")).mkdir()
                break
    return path


def _go_on(
    folder: RunFolder,
    changes: Mapping[str, Any],
    yes: bool,
    listener: Listener,
    person: Person | None = None,
    ablate: bool | None = None,
    ray: Cluster | None = None,
) -> RunSummary:
    """`ablate` left at None does as the run was last asked to."""
    with folder.locked():
        if changes:
            adjust(folder, changes)
        if ablate is not None and ablate != folder.header.get("ablate", False):
            folder.header["ablate"] = ablate
            folder.save_settings()
        task = current_task(folder)
        if order := folder.header.get("train"):
            seeds = [task.search.seed + index for index in range(order["seeds"])]
            work = partial(train_one, reward=order["reward"], seeds=seeds, ablating=folder.header.get("ablate", False))
            run_with_workers(folder, task, listener, work, ray=ray)
        else:
            run_with_workers(folder, task, listener, partial(search, approved=yes, person=person), ray=ray)
    return RunResult.of(folder)


def adjust(folder: RunFolder, changes: Mapping[str, Any]) -> None:
    """A change to None lifts that setting."""
    changes = {key: value for key, value in changes.items() if not _keeps_learner(folder.stored_task, key, value)}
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


def _keeps_learner(task: Task, key: str, value: Any) -> bool:
    """Whether this change only says again how the run trains, as `auto` does for a stored `ppo`."""
    if key == "train.algo" and "auto" in (value, task.train.algo):
        return settings_for(task.updated("train", algo=str(value))).algo == settings_for(task).algo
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
