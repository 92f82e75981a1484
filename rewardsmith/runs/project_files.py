"""Where a run finds its project's files, in the user's folder or among its own copies, and how it learns of more."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from ..errors import InputError, working_in
from ..task.secrets import without_secrets
from ..task.settings import PICKLED, Secrets, Task
from ..task.taskfile import read_toml
from .folder import RunFolder
from .project import located, remove_copies


def current_task(run: RunFolder) -> Task:
    """The task on the user's own files, which must be unchanged, or else on the run's copies."""
    if home := run.home:
        _require_unchanged(run, home)
    if home is None or run.project.missing(home):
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
        without_secrets(read_toml(run.home / name, "task file").get("env_kwargs", {}), secrets)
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
) -> None:
    """Take in the files that a job of `task` has used. Refuse the job if a known one has changed or gone."""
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


def changed_since_start(what: str, remedy: str = "Start a new run, or undo the change.") -> InputError:
    why = "has changed since this run began, so new results would not compare with its old ones"
    return InputError("changed-task", f"{what} {why}. {remedy}")


def _require_unchanged(run: RunFolder, home: Path) -> None:
    for name in run.project.changed(home):
        undo = "Remove it" if name in run.project.absent else f"Restore it (the run's copy is {run.copy_of(name)})"
        remedy = f"{undo}, or start a new run. {run.reuse_advice}"
        raise changed_since_start(str(located(home, name)), remedy.strip())
