"""What a Ray node is sent, and how it runs that: in a confined worker, on a copy of the user's files.

Nodes share no disk with the driver. Each file is copied under its whole path on the driver, so that relative paths
between files still hold.
"""

import hashlib
import json
import os
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import wait
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from ..errors import InputError, writing_to
from ..files import from_json
from ..runs.layout import RESULT
from ..task.references import files_of, is_reference, split_reference, texts_in, with_file
from ..task.settings import Task
from .job import Call, Job, Profile, Shipment, task_in
from .pool import Pool
from .results import Scratch
from .wire import Message, describe_error

# Contents by relative path. None stands for a folder, and "." for the path itself.
Files = dict[str, bytes | None]


@dataclass(frozen=True)
class Resources:
    """What one job holds on a node."""

    cpus: float
    gpus: float

    def __str__(self) -> str:
        return f"{self.cpus:g} CPU and {self.gpus:g} GPU"

    def capacity(self, nodes: Iterable[Mapping[str, float]]) -> int:
        """How many such jobs fit at once on nodes with these resources."""
        needs = {name: amount for name, amount in (("CPU", self.cpus), ("GPU", self.gpus)) if amount}
        return sum(min(int(node.get(name, 0) / amount + 1e-6) for name, amount in needs.items()) for node in nodes)


@dataclass(frozen=True)
class RemoteJob:
    """A job as it leaves the driver, with absolute paths. Jobs with one `worker_key` can share a warm worker.

    `named` gives the path of each shipped file that the task names, and `programs` are the executable ones.
    """

    function: str
    args: dict[str, Any]
    inputs: dict[str, str]
    resources: Resources
    profile: Profile
    shipment: Shipment
    named: dict[str, str]
    programs: list[str]
    worker_key: str

    @classmethod
    def of(cls, job: Job, profile: Profile, resources: Resources) -> Self:
        shipment, paths, named = job.shipment, [*profile.paths, *job.shipment.roots], {}
        if data := task_in(job.call.args):
            task = from_json(Task, data)
            paths.insert(0, task.folder)
            shipped = {path for file in map(Path, shipment.files) for path in (file, *file.parents[:-1])}
            for name in (*files_of(task), *texts_in(task.all_kwargs)):
                if (path := Path(os.path.expanduser(name))) in shipped:  # noqa: PTH111 - any text may be here
                    named[name] = str(path)
        profile = replace(profile, paths=tuple(dict.fromkeys(str(Path(path).absolute()) for path in paths)))
        inputs = {name: str(Path(path).absolute()) for name, path in job.inputs.items()}
        programs = [file for file in shipment.files if os.access(file, os.X_OK)]
        key = hashlib.sha256(repr((profile, profile.secrets, shipment)).encode()).hexdigest()
        return cls(job.call.name, job.call.args, inputs, resources, profile, shipment, named, programs, key)


def pack_project(files: Iterable[str], folders: Iterable[str]) -> Files:
    """The user's `files`, and the `folders` of their import path even where those are empty."""
    return {**dict.fromkeys(map(_relative, folders)), **{_relative(file): _read(Path(file)) for file in files}}


def pack(path: Path) -> Files:
    """A file, a folder with all but the links in it, or nothing where there is neither."""
    files: Files = {}
    for found in (path, *(inner for inner in path.rglob("*") if not inner.is_symlink())):
        try:
            if found.is_dir() or found.is_file():
                files[found.relative_to(path).as_posix()] = None if found.is_dir() else _read(found)
        except InputError:
            if found.exists():  # The run deletes files that later ones supersede.
                raise
    return files


def unpack(files: Files, path: Path) -> None:
    with writing_to(path):
        for name, content in files.items():
            if Path(name).anchor or ".." in Path(name).parts:
                raise ValueError(f"The file `{name}` leads out of its folder.")
            target = path / name
            (target if content is None else target.parent).mkdir(parents=True, exist_ok=True)
            if content is not None:
                target.write_bytes(content)


def _read(file: Path) -> bytes:
    try:
        return file.read_bytes()
    except OSError as error:
        raise InputError("unreadable", f"Cannot read {file}: {error.strerror}.") from None


def _relative(path: str) -> str:
    """An absolute path on the driver, as a relative one within a copy."""
    return Path(*Path(os.path.normpath(path)).parts[1:]).as_posix()


class NodeRunner:
    """Runs one job at a time. The copy of the project and the worker stay for the next job, if they suit it."""

    def __init__(self) -> None:
        self._scratch = Scratch(_node_folder())
        self._project = self._scratch.path.resolve() / "project"
        self._folder = self._scratch.path / "job"
        self._pool: Pool | None = None
        self._worker_key = ""

    def run(self, job: RemoteJob, project: Files, inputs: dict[str, Files], beat_seconds: float) -> Iterator[Message]:
        """Beats, and then either an error or the result with its files."""
        try:
            if job.worker_key != self._worker_key:
                self._replace_worker(job, project)
            yield from self._run(job, inputs, beat_seconds)
        except Exception as error:
            yield {"error": self._with_driver_paths(describe_error(error))}
        finally:
            shutil.rmtree(self._folder, ignore_errors=True)

    def close(self) -> None:
        if self._pool is not None:
            self._pool.close()
        self._scratch.remove()

    def _replace_worker(self, job: RemoteJob, project: Files) -> None:
        self._worker_key = ""
        if self._pool is not None:
            self._pool.close()
        shutil.rmtree(self._project, ignore_errors=True)
        unpack(project, self._project)
        for program in job.programs:
            Path(self._copy_of(program)).chmod(0o755)
        for file in job.shipment.too_large:
            if not Path(file).is_file():
                raise InputError("too-large", f"{file} is too large to send. Put it at that path on every node.")
            link = Path(self._copy_of(file))
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(file)
        profile = replace(job.profile, paths=tuple(map(self._copy_of, job.profile.paths)))
        self._pool, self._worker_key = Pool(1, profile, self._scratch.path / "workers"), job.worker_key

    def _run(self, job: RemoteJob, inputs: dict[str, Files], beat_seconds: float) -> Iterator[Message]:
        assert self._pool is not None
        paths = {name: self._folder / "in" / _relative(path) for name, path in job.inputs.items()}
        for name, files in inputs.items():
            unpack(files, paths[name])
        if task := task_in(job.args):
            task.update(self._with_node_paths(task, job.named), folder=self._copy_of(job.profile.paths[0]))
        beat: Message = {}
        out = self._folder / "out"
        local: Job = Job(Call(job.function, job.args), out, paths, on_progress=lambda done: beat.update(beat=done))
        running, pause = self._pool.submit(local), beat_seconds / 5
        while not wait([running], pause).done:
            if beat:
                pause = beat_seconds
                yield dict(beat)
        result = self._with_driver_paths(running.result())
        (out / RESULT).unlink()
        yield {"result": result, "files": pack(out)}

    def _copy_of(self, path: str) -> str:
        return str(self._project / _relative(path))

    def _with_node_paths(self, value: Any, named: dict[str, str]) -> Any:
        """A part of a task, with the files that it names by absolute paths replaced by their copies."""
        if isinstance(value, dict):
            return {key: self._with_node_paths(inner, named) for key, inner in value.items()}
        if isinstance(value, list):
            return [self._with_node_paths(inner, named) for inner in value]
        if isinstance(value, str) and is_reference(value):
            file = split_reference(value)[0]
            return with_file(value, self._copy_of(named[file])) if file in named else value
        return self._copy_of(named[value]) if isinstance(value, str) and value in named else value

    def _with_driver_paths(self, message: Message) -> Message:
        return json.loads(json.dumps(message).replace(json.dumps(str(self._project))[1:-1], ""))


def _node_folder() -> Path:
    """One folder for all of a user's runners on this node, so that each sweeps up after those that were killed."""
    user = 0  # Windows gives each user a folder, and every file this owner.
    if sys.platform != "win32":
        user = os.getuid()
    folder = Path(tempfile.gettempdir(), f"rewardsmith-node-{user}")
    with writing_to(folder):
        folder.mkdir(mode=0o700, exist_ok=True)
        if folder.lstat().st_uid != user:
            raise InputError("unwritable", f"{folder} on a node is somebody else's. Start Ray with another TMPDIR.")
        (folder / "keep").touch()  # A runner that leaves must not remove the folder under one that arrives.
    return folder
