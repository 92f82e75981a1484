"""Copying the files that a task names, for a run folder or an export."""

import ast
import hashlib
import shutil
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..core.errors import InputError
from ..core.references import files_of, is_reference, split_reference, with_file
from ..core.task import Task


def digests(task: Task) -> dict[str, str]:
    """A hash of each file that the task names. Line ends do not count."""
    found = {}
    for file in files_of(task):
        path = Path(task.folder, Path(file).expanduser())
        if not path.is_file():
            raise InputError("missing-file", f"There is no file {path}. Paths in a task start from its folder.")
        found[file] = hashlib.sha256(path.read_bytes().replace(b"\r\n", b"\n")).hexdigest()
    return found


def copy_files(task: Task, into: Path) -> None:
    """Copy the task's files, and the modules beside them that they import, to where `rehomed` expects them."""
    for file, home in _homes(task).items():
        path = Path(task.folder, Path(file).expanduser())
        _copy_with_imports(path, (into / home).parent, set())


def rehomed(task: Task, folder: Path) -> Task:
    """The task, naming the copies in `folder`."""
    homes = _homes(task)

    def moved(text: Any) -> Any:
        if text and is_reference(text):
            return with_file(text, homes[split_reference(text)[0]])
        return homes.get(text, text)

    measure = {name: moved(getattr(task.measure, name)) for name in ("success", "fail", "score")}
    return replace(
        task,
        env=moved(task.env),
        fields={name: replace(spec, source=moved(spec.source)) for name, spec in task.fields.items()},
        measure=replace(task.measure, **measure),
        episode=replace(task.episode, end_on=[moved(rule) for rule in task.episode.end_on]),
        folder=str(folder),
    )


def _homes(task: Task) -> dict[str, str]:
    """Files from the first folder go at the top, and those from any other in a numbered folder."""
    files = [Path(file) for file in files_of(task)]
    folders = list(dict.fromkeys(file.parent for file in files))
    homes = [Path(str(folders.index(file.parent) or ""), file.name).as_posix() for file in files]
    return dict(zip(files_of(task), homes, strict=True))


def _copy_with_imports(path: Path, into: Path, done: set[Path]) -> None:
    done.add(path)
    into.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(path, into / path.name)
    try:
        nodes = list(ast.walk(ast.parse(path.read_bytes()))) if path.suffix == ".py" else []
    except (SyntaxError, ValueError):
        return  # Loading the env reports this, with its line.
    names = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    names += [node.module for node in nodes if isinstance(node, ast.ImportFrom) and node.module]
    for beside in (path.with_name(f"{name}.py") for name in names):
        if beside.is_file() and beside not in done:
            _copy_with_imports(beside, into, done)
