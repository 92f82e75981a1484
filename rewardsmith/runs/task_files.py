"""A run and the user's files: which ones its task runs on, which its jobs have used, and which may be mended."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from ..errors import InputError, working_in
from ..task.references import PICKLED, files_of
from ..task.secrets import kwargs_without_secrets
from ..task.settings import Secrets, Task
from ..task.taskfile import read_toml
from .folder import RunFolder
from .project import Project, digest, located, remove_copies, trainer_files, without_trainers


def current_task(run: RunFolder) -> Task:
    """The task on the user's own files, unchanged but for a mended trainer, or else on the run's copies."""
    mended = mended_files(run, home) if (home := run.home) else set()
    if home:
        _require_unchanged(run, home, mended)
    if home is None or {*run.project.missing(home)} - mended:
        return copied_task(run)
    task = task_at(run, home)
    # A pickled factory is only in the run.
    return replace(task, env=str(run.copy_of(task.env))) if task.env.endswith(PICKLED) else task


def copied_task(run: RunFolder) -> Task:
    """The task on the run's copies of its files."""
    require_whole_copies(run)
    return run.project.on_copies(task_at(run, Path(*run.header["homes"][-1:])), run.paths.project)


def task_at(run: RunFolder, home: Path) -> Task:
    """The stored task in the folder `home`, with the secrets that only the user's task file keeps."""
    task, secrets = run.stored_task, dict[str, str]()
    if (name := run.header.get("task_file")) and run.home:
        kwargs_without_secrets(read_toml(run.home / name, "task file"), secrets)
    secrets |= task.secrets.values if task.secrets else {}
    return replace(task, folder=str(home), secrets=Secrets(secrets) if secrets else None)


def require_whole_copies(run: RunFolder, but: Collection[str] = ()) -> None:
    project = run.project
    for name in sorted(project.files.keys() - but):
        if not (copy := run.copy_of(name)).is_file() or not project.is_same(name, copy):
            fault = "was too large to keep" if name in project.too_large else "is not the file that it began with"
            raise InputError("corrupt", f"The run's {copy} {fault}. Copy the original, `{name}`, to there.")


def note_files(
    run: RunFolder,
    task: Task,
    read: Collection[str],
    written: Collection[str],
    roots: list[str],
    absent: Collection[str],
    for_trainer: Collection[str] = (),
    stored: bool = True,
) -> None:
    """Take in the files that a job of `task` has used. Refuse the job if a known one has changed or gone.

    If its result is to be `stored`, they can no longer be mended.
    """
    home = Path(task.folder)
    if home.is_relative_to(run.path):
        return
    with run.saving, working_in(run.path):
        old = run.project
        # Compiled code and other programs write unseen, but only where the sandbox lets them.
        writable = [located(home, folder) for folder in task.sandbox.writes]
        changed = (located(home, name) for name in (*old.changed(home), *old.missing(home)) if name[-3:] != ".py")
        outputs = {*written, *(str(path) for path in changed if any(map(path.is_relative_to, writable)))}
        known = {str(located(home, name)) for name in (*old.files, *old.absent, *old.outputs)}
        new = {path for path in read if not Path(path).is_relative_to(run.path)} - known
        outputs -= {str(located(home, name)) for name in old.outputs}
        if new or outputs & known or {*absent} - known or not old.traced:
            project = old.extended(replace(run.stored_task, folder=task.folder), new, outputs, roots, absent)
            if not (project.changed(home) or project.missing(home)):
                moved = [name for name, place in project.places.items() if old.places.get(name) != place]
                project.copy({name: located(home, name) for name in moved}, run.paths.project)
                run.save_project(replace(project, traced=True))
                remove_copies(run.paths.project, {*old.places.values()} - {*project.places.values()})
        _require_unchanged(run, home)
        for name in run.project.missing(home):
            raise InputError("changed-task", f"{located(home, name)} has gone. Resume to go on with the run's copy.")
        if trainer_files(task):
            _note_env_needs(run, task, {*read, *absent} - {*for_trainer}, [] if for_trainer else roots)
        if stored and trainer_files(task):
            paths = set(read)
            relied_on = {name for name in run.project.files if str(located(home, name)) in paths}
            if relied_on - {*(before := run.header.get("relied_on", []))}:
                run.header["relied_on"] = sorted({*before, *relied_on})
                run.save_settings()


def _note_env_needs(run: RunFolder, task: Task, paths: Collection[str], roots: Collection[str]) -> None:
    """Keep apart the files and import roots that the task needs without its trainers."""
    project, home, old = run.project, Path(task.folder), run.header.get("env_needs", {"files": [], "roots": []})
    names = {name for name in (*project.files, *project.absent) if str(located(home, name)) in paths}
    names |= {*old["files"], *files_of(without_trainers(run.stored_task))}
    own_roots = {*old["roots"], *(root for root in project.roots if str(located(home, root)) in roots)}
    if (needs := {"files": sorted(names), "roots": sorted(own_roots)}) != old:
        needs["files"] = sorted(names | (project.files.keys() - project.unreached_by(task, names)))
        run.header["env_needs"] = needs
        run.save_settings()


def env_project(run: RunFolder) -> Project:
    """The run's project, without what only its trainers have used."""
    if not (needs := run.header.get("env_needs")):
        return run.project
    return run.project.part(without_trainers(run.stored_task), needs["files"], needs["roots"])


def mendable_files(run: RunFolder, home: Path) -> set[str]:
    """Those that only a trainer of the user's needs, and that no stored result has come from."""
    task = replace(run.stored_task, folder=str(home))
    if not trainer_files(task) or home.is_relative_to(run.path):
        return set()
    named = files_of(without_trainers(task))
    return run.project.unreached_by(task, [*named, *run.header.get("relied_on", [])])


def mended_files(run: RunFolder, home: Path) -> set[str]:
    """The mendable files that have changed, and those that have gone with that change."""
    if not (changed := {*run.project.changed(home)}):
        return set()
    mendable = mendable_files(run, home)
    return mendable & {*changed, *run.project.missing(home)} if changed & mendable else set()


def take_mended_trainer(run: RunFolder, task: Task) -> None:
    """Make the mended files the run's own. The caller holds the lock."""
    home, old = Path(task.folder), run.project
    if mended := mended_files(run, home):
        kept = {name: known for name, known in old.files.items() if name not in mended}
        there = [str(path) for name in mended if (path := located(home, name)).is_file()]
        stored = replace(run.stored_task, folder=task.folder)
        project = replace(
            old, files=kept | {name: digest(located(home, name)) for name in mended & trainer_files(stored)}
        ).extended(stored, there)
        new = [name for name, place in project.places.items() if name in mended or old.places.get(name) != place]
        project.copy({name: located(home, name) for name in new}, run.paths.project)
        run.save_project(project)
        remove_copies(run.paths.project, {*old.places.values()} - {*project.places.values()})


def changed_since_start(what: str, remedy: str = "Start a new run, or undo the change.") -> InputError:
    why = "has changed since this run began, so new results would not compare with its old ones"
    return InputError("changed-task", f"{what} {why}. {remedy}")


def _require_unchanged(run: RunFolder, home: Path, but: Collection[str] = ()) -> None:
    for name in (name for name in run.project.changed(home) if name not in but):
        if name in mendable_files(run, home):
            raise changed_since_start(str(located(home, name)), "No result has come from it yet, so just resume.")
        undo = "Remove it" if name in run.project.absent else f"Restore it (the run's copy is {run.copy_of(name)})"
        remedy = f"{undo}, or start a new run. {run.reuse_advice}"
        raise changed_since_start(str(located(home, name)), remedy.strip())
