"""A user's project: every file of theirs that the env imports or opens, hashed and copied as one."""

import hashlib
import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from ..core.dependencies import Dependencies
from ..core.errors import InputError
from ..core.files import keep_executable, write_bytes
from ..core.references import PICKLED, files_of, is_reference, split_reference, texts_in, with_file
from ..core.secrets import redacted
from ..core.task import Task

# A larger file, and any that would take the total past the second figure, is hashed and listed but not copied.
LARGEST_COPIED, MOST_COPIED = 32 * 2**20, 256 * 2**20


@dataclass(frozen=True)
class Project:
    """A file's name is its path from the task's folder, or the path by which the task names it.

    `files` has each one's digest. A copy keeps them as they lie to one another: `places` says where each goes in it,
    and `folder` where the task's folder is. `roots` are the folders that modules are imported from.
    """

    files: dict[str, str] = field(default_factory=dict)
    places: dict[str, str] = field(default_factory=dict)
    folder: str = "."
    roots: list[str] = field(default_factory=list)
    too_large: list[str] = field(default_factory=list)
    # Files that looked like inputs, until the env was seen to write them.
    outputs: list[str] = field(default_factory=list)
    # Files that the env looked for in vain. It would run otherwise if they appeared.
    absent: list[str] = field(default_factory=list)
    # Whether a worker has watched the env run. Until then, only what reading the code finds is known.
    traced: bool = False

    @classmethod
    def named_by(cls, task: Task) -> "Project":
        return cls(digests(task)).extended(task)

    def extended(
        self,
        task: Task,
        read: Iterable[str] = (),
        written: Iterable[str] = (),
        roots: Iterable[str] = (),
        absent: Iterable[str] = (),
    ) -> "Project":
        """With what a job has used, by absolute paths. What the env writes is its output, and no part of it."""
        home = Path(task.folder)
        beside = [located(home, name).parent for name in files_of(task) if not name.endswith(PICKLED)]
        folders = list(dict.fromkeys([*beside, home, *(located(home, root) for root in [*self.roots, *roots])]))
        paths = {name: located(home, name) for name in self.files}
        needs = Dependencies(home, folders)
        needs.add([*paths.values(), *map(Path, read)], texts_in(task.env_kwargs))
        paths |= {_name(path, home): path for path in sorted(needs.found - {*paths.values()})}
        made = {*map(Path, written), *(located(home, name) for name in self.outputs)}
        outputs = {*self.outputs, *(name for name in (*paths, *self.absent) if located(home, name) in made)}
        paths = {name: path for name, path in paths.items() if name not in outputs}
        # A pickled factory lies nowhere in particular.
        lying = {name: path for name, path in paths.items() if name != task.env}
        used = [folder for folder in folders if any(path.is_relative_to(folder) for path in lying.values())]
        top = Path(os.path.commonpath([home, *used, *(path.parent for path in lying.values())]))
        return replace(
            self,
            files={name: self.files.get(name) or digest(path) for name, path in paths.items()},
            places={name: _name(path, top) if name in lying else path.name for name, path in paths.items()},
            folder=_name(home, top),
            roots=[_name(folder, home) for folder in used],
            too_large=self._too_large({name: path for name, path in lying.items() if name not in files_of(task)}),
            outputs=sorted(outputs),
            absent=sorted({*self.absent, *(_name(Path(path), home) for path in absent)} - outputs),
        )

    def _too_large(self, paths: Mapping[str, Path]) -> list[str]:
        """Room goes first to what is copied already, and then to code."""
        left_out, total = [], 0
        for name in sorted(paths, key=lambda name: (name not in self.places, not name.endswith(".py"))):
            size = paths[name].stat().st_size if paths[name].is_file() else 0
            fits = size <= LARGEST_COPIED and total + size <= MOST_COPIED
            if name in self.too_large or not (fits or name in self.places):
                left_out.append(name)
            else:
                total += size
        return left_out

    def changed(self, home: Path) -> list[str]:
        """The files that are there, and are not as they were."""
        there = {name: path for name in (*self.files, *self.absent) if (path := located(home, name)).is_file()}
        return [name for name, path in there.items() if name in self.absent or not self.is_same(name, path)]

    def missing(self, home: Path) -> list[str]:
        return [name for name in self.files if not (name.endswith(PICKLED) or located(home, name).is_file())]

    def is_same(self, name: str, path: Path) -> bool:
        # Runs of formats 1 and 2 hashed a file with its secrets.
        return self.files[name] in (digest(path, secrets) for secrets in (False, True))

    def copy(self, sources: Mapping[str, Path], into: Path) -> None:
        """Put the files `sources`, by name, in their places under `into`, without the secrets in them."""
        for name, source in sources.items():
            if name not in self.too_large:
                write_bytes(into / self.places[name], redacted(source.name, source.read_bytes()))
                keep_executable(source, into / self.places[name])
        if not any(Path(place).is_relative_to(self.folder) for place in self.places.values()):
            write_bytes(into / self.folder / ".keep", b"")  # Relative paths start there, so it must exist.

    def on_copies(self, task: Task, copy: Path) -> Task:
        """The task, naming the files in the folder `copy`."""

        def from_folder(place: str) -> str:
            return _name(Path("/", place), Path("/", self.folder))

        def moved(text: Any) -> Any:
            if text and is_reference(text):
                return with_file(text, from_folder(self.places[split_reference(text)[0]]))
            return from_folder(self.places[text]) if text in self.places else text

        def argument(value: Any) -> Any:
            if isinstance(value, dict):
                return {key: argument(inner) for key, inner in value.items()}
            if isinstance(value, list):
                return list(map(argument, value))
            if isinstance(value, str) and Path(value).is_absolute() and (place := self._place_of(Path(value), task)):
                return f"./{from_folder(place)}"
            return value

        measure = {name: moved(getattr(task.measure, name)) for name in ("success", "fail", "score")}
        return replace(
            task,
            env=moved(task.env),
            env_kwargs=argument(task.env_kwargs),
            fields={name: replace(spec, source=moved(spec.source)) for name, spec in task.fields.items()},
            measure=replace(task.measure, **measure),
            episode=replace(task.episode, end_on=[moved(rule) for rule in task.episode.end_on]),
            folder=os.path.normpath(copy / self.folder),
        )

    def _place_of(self, path: Path, task: Task) -> str | None:
        """That of a file, or of a folder with some of the files in it. `task.folder` is where the originals were."""
        place = os.path.normpath(Path(self.folder, _name(path, Path(task.folder))))
        return (
            Path(place).as_posix() if any(Path(each).is_relative_to(place) for each in self.places.values()) else None
        )


def before_format_3(files: dict[str, str], copy: Path) -> Project:
    """Such a run has the files that its task names, and the modules beside them, in a numbered folder for each."""
    folders = list(dict.fromkeys(Path(name).parent for name in sorted(files)))
    files, places = dict(files), {}
    for number, folder in enumerate(folders):
        own = {Path(name).name: name for name in files if Path(name).parent == folder}
        modules = {path.name: path for path in sorted((copy / str(number or "")).glob("*.py")) if not path.is_symlink()}
        for file in {**modules, **own}:
            name = own.get(file) or (folder / file).as_posix()
            places[name] = Path(str(number or ""), file).as_posix()
            files[name] = files.get(name) or digest(modules[file])
    return Project(files, places)


def located(home: Path, name: str) -> Path:
    return Path(os.path.normpath(home / Path(name).expanduser()))


def digests(task: Task) -> dict[str, str]:
    """Those of the files that the task names."""
    paths = {name: located(Path(task.folder), name) for name in files_of(task)}
    for path in (path for path in paths.values() if not path.is_file()):
        raise InputError("missing-file", f"There is no file {path}. Paths in a task start from its folder.")
    return {name: digest(path) for name, path in paths.items()}


def digest(path: Path, secrets: bool = False) -> str:
    """Line ends do not count. Nor do secrets, so a key can be replaced in mid-run."""
    status = path.stat()
    return _digest(path, secrets, status.st_size, (status.st_mtime_ns, status.st_ctime_ns, status.st_ino))


def remove_copies(copy: Path, places: Iterable[str]) -> None:
    for path in (copy / place for place in places):
        with suppress(OSError):
            path.unlink(missing_ok=True)
            os.removedirs(path.parent)


@lru_cache(maxsize=2**16)
def _digest(path: Path, secrets: bool, size: int, version: object) -> str:
    with path.open("rb") as file:
        if size > LARGEST_COPIED:
            return hashlib.file_digest(file, "sha256").hexdigest()
        content = file.read().replace(b"\r\n", b"\n")
    return hashlib.sha256(content if secrets else redacted(path.name, content)).hexdigest()


def _name(path: Path, start: Path) -> str:
    return Path(os.path.relpath(path, start)).as_posix()
