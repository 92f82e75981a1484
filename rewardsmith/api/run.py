"""`run`, `train` and `resume`."""

import itertools
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from ..errors import InputError, Paused, writing_to
from ..reward.spec import BASELINES
from ..reward.static_checks import text_errors
from ..runs.folder import RunFolder
from ..runs.guide import GuideSummary
from ..runs.layout import GUIDE_POLICY, START_REWARD, Layout
from ..runs.project import digests
from ..runs.summary import Confirmed, RunSummary
from ..runs.task_files import current_task
from ..search.context import run_with_workers, templates_of
from ..search.guided import guided_command, require_guide_source
from ..search.human_feedback import Person
from ..search.jobs import refusal
from ..search.loop import search
from ..search.progress import Listener, Silent
from ..search.train import Ablated, read_ablation, require_ablatable, train_one
from ..task.field import identifier
from ..workers.cluster import Cluster, cluster_at
from .changes import adjust, differences, edited_settings, origin_of, unrecorded_differences
from .inputs import Resolved, Start, StrPath, TaskLike, dotted, read_reward, resolve, starting_point, with_model
from .results import InNotebook, RunResult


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
        folder = create_run(resolved, out, listener, start, **origin, by_eye=by_eye)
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
                if resolved.task.parts.needs_labels:
                    resolved = replace(resolved, task=with_model(resolved.task, False, listener))
            if resolved.task.train.guided or reward not in BASELINES:
                require_guide_source(resolved.task, start.guide is not None, searching=False)
            folder, changes = create_run(resolved, out, listener, start, train=order), {}
    summary = _go_on(folder, changes, False, listener, ablate=ablate, ray=cluster)
    if summary.status in ("waiting", "over-budget", "interrupted"):  # For want of labels.
        raise Paused(summary.status, f"{summary.message}\nThe run is {summary.run}.", summary.status)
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


def create_run(resolved: Resolved, out: StrPath | None, listener: Listener, start: Start, **extra: Any) -> RunFolder:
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
