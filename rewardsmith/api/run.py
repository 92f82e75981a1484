"""`run`, `train` and `resume`."""

import itertools
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from ..errors import InputError, writing_to
from ..reward.spec import BASELINES
from ..runs.folder import RunFolder
from ..runs.layout import Layout
from ..runs.project import digests
from ..runs.project_files import current_task
from ..runs.summary import Confirmed, RunSummary, summarise_run
from ..search.context import templates_of, work_on
from ..search.human_feedback import Person
from ..search.loop import search
from ..search.progress import Listener, Silent
from ..search.train import Ablated, read_ablation, require_ablatable, train_one
from ..task.settings import identifier
from ..workers.cluster import Cluster, cluster_at
from .inputs import Resolved, StrPath, TaskLike, dotted, read_reward, resolve, starting_point, with_model
from .resume import adjust, differences, edited_settings, origin_of, unrecorded_differences


@dataclass(frozen=True)
class TrainResult(Confirmed):
    """Means over the seeds, on held-out episodes. `run` is the folder that keeps the policies."""

    run: str
    sim: str | None
    env_steps: int
    cpu_seconds: float
    baselines: dict[str, Any]
    ablation: list[Ablated] | None = None
    lost_episodes: int = 0
    warnings: list[str] = field(default_factory=list)


def run(
    task: TaskLike | None = None,
    *,
    out: StrPath | None = None,
    yes: bool = False,
    start_from: StrPath | None = None,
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

    `start_from` is a reward file, or a run whose best reward and policy are taken over. `person` is called after each
    round, and returns whether to go on; with one, a task with no measure is searched on preferences alone.

    `ray` is the address of a cluster to train on, where each job holds `ray_cpus` and `ray_gpus`. It is not stored.
    """
    listener, cluster = listener or Silent(), cluster_at(ray, ray_cpus, ray_gpus)
    start = starting_point(start_from)
    with resolve(task, settings) as resolved:
        if out is not None and Layout(Path(out)).header.exists():
            folder = RunFolder(Path(out))
            start.require_same(folder)
            return _go_on(folder, _take_over(folder, resolved, None), yes, listener, person, ray=cluster)
        by_eye = person is not None and not (resolved.task.measure.defined or yes)
        resolved = replace(resolved, task=replace(with_model(resolved.task, by_eye, listener), probed=start.probed))
        templates_of(resolved.task)
        folder = _create(resolved, out, listener, files=start.files, warm_start=start.warm, by_eye=by_eye)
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
    `retrials` and the tables `llm` and `sandbox` may change. After a confirmation, `rounds` lifts the old `stop_at`.
    Edits of those in the task file count too."""
    folder, changes = RunFolder(Path(run)), dotted(settings)
    listener, (edits, record) = listener or Silent(), edited_settings(folder)
    for difference in unrecorded_differences(folder):
        listener.say(difference)
    edits = {key: value for key, value in edits.items() if key not in changes}
    changes = edits | changes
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
    out: StrPath | None = None,
    ray: str | None = None,
    ray_cpus: float | None = None,
    ray_gpus: float | None = None,
    listener: Listener | None = None,
    **settings: Any,
) -> TrainResult:
    """Train a reward file, or the baseline `native` or `sparse`, on `seeds` seeds counting up from `seed`.

    `ablate` also trains it without each of its terms, on the same seeds. It may be added to a run that is done.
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
        if reward == "sparse" and not resolved.task.measure.defined:
            raise InputError("no-measure", "The `sparse` baseline pays the task's measure, and this task has none.")
        if ablate:
            require_ablatable(resolved.task)
        if out is not None and Layout(Path(out)).header.exists():
            folder = RunFolder(Path(out))
            changes = _take_over(folder, resolved, order)
        else:
            folder, changes = _create(resolved, out, listener, train=order), {}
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
    )


def _create(resolved: Resolved, out: StrPath | None, listener: Listener, **extra: Any) -> RunFolder:
    digests(resolved.task)  # A missing file is found before a folder is made.
    path = Path(out) if out else _new_folder(resolved.name)
    folder = RunFolder.create(path, resolved.task, resolved.home, **origin_of(resolved), **extra)
    folder.secrets = resolved.task.secrets
    listener.say(f"Run folder: {folder.path}")
    return folder


def _take_over(folder: RunFolder, resolved: Resolved, order: Any) -> dict[str, Any]:
    """The changes with which the same command, given again, goes on with `folder`."""
    changes = differences(folder, resolved.task, order)
    folder.secrets = resolved.task.secrets
    if resolved.file and resolved.file.name == folder.header.get("task_file"):
        folder.header["task_file_set"] = origin_of(resolved)["task_file_set"]
    return changes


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
            work_on(folder, task, listener, work, ray=ray)
        else:
            work_on(folder, task, listener, partial(search, approved=yes, person=person), ray=ray)
    return summarise_run(folder)
