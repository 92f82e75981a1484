"""A user's project: every file of theirs that the env imports or opens, found, hashed and copied as one.

A worker sees what Python imports and opens. This adds what it cannot see: imports that no job has reached, and the
models and meshes that a simulator opens in C.
"""

# ruff: noqa: PTH112, PTH113 - unlike Path's methods, these take a name that is too long or out of reach for no file.

import ast
import glob
import hashlib
import os
import pickletools
import re
import sys
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache
from os.path import isdir, isfile, normpath
from pathlib import Path
from typing import Any

from ..envs import supersedes
from ..envs.userfiles import is_users
from ..errors import InputError
from ..files import keep_executable, write_bytes
from ..reward.source import parse_python
from ..task.references import (
    PICKLED,
    files_of,
    is_reference,
    is_variable,
    map_references,
    map_values,
    split_reference,
    texts_in,
    with_file,
)
from ..task.secrets import redacted
from ..task.settings import Task

# A name that the code puts together, as in f"{robot}.urdf", stands for all such models in the folders that it names.
MODELS = (".xml", ".mjcf", ".mjb", ".urdf", ".sdf", ".usd", ".usda", ".fmu", ".sumocfg")
MESHES = (".stl", ".obj", ".mtl", ".msh", ".dae", ".ply", ".glb", ".gltf", ".vtk", ".skn")
# These count only by their whole names, since code also writes files of these kinds.
OTHERS = (".png", ".jpg", ".jpeg", ".bmp", ".tga", ".h5", ".hdf5", ".nc", ".parquet", ".feather", ".onnx", ".npy")
_SETTINGS = (".json", ".yaml", ".yml", ".toml", ".ini", ".cfg")
_REFERRING = (".xml", ".mjcf", ".urdf", ".sdf", ".usda", ".sumocfg", ".obj", ".mtl", ".dae", ".gltf", *_SETTINGS)
_WRITERS = ("save", "imsave", "imwrite", "mimsave", "write", "to_", "dump")
_LARGEST_READ = 8 * 2**20
_QUOTED = re.compile(r"""["']([^"'\n<>]{1,300})["']""")
_BLANK = re.compile(r"\{[^{}]*\}|%[\d.]*[sdif]")
# A larger file, and any that would take the total past the second figure, is hashed and listed but not copied.
LARGEST_COPIED, MOST_COPIED = 32 * 2**20, 256 * 2**20


class Dependencies:
    """`found` are files of the project whose task is in `folder`. Modules are looked for in `roots`."""

    def __init__(self, folder: Path, roots: Sequence[Path]) -> None:
        self._folder, self._roots = folder, roots
        self._names: set[str] = set()
        self._bases, self._above = {folder}, set[Path]()
        self.found: set[Path] = set()

    def add(self, files: Iterable[Path], texts: Iterable[str] = ()) -> None:
        """These files, and all that they or the `texts` lead to."""
        self._names.update(texts)
        waiting, first = list(files), True
        while waiting or first:
            while waiting:
                if (file := Path(normpath(waiting.pop()))) not in self.found and isfile(file):
                    self.found.add(file)
                    waiting += self._read(file)
            waiting, first = [file for file in self._assets() if file not in self.found], False

    def module(self, name: str, roots: Sequence[Path] = ()) -> list[Path]:
        """The files that importing it runs."""
        parts = name.split(".")
        if not all(map(str.isidentifier, parts)) or (
            not roots and parts[0] in (*sys.stdlib_module_names, "rewardsmith")
        ):
            return []
        for root in roots or self._roots:
            steps = [root.joinpath(*parts[: count + 1]) for count in range(len(parts))]
            if files := [f for step in steps for f in (step / "__init__.py", Path(f"{step}.py")) if isfile(f)]:
                return files
        return []

    def _read(self, file: Path) -> list[Path]:
        """Note the names in it, and return what it imports."""
        if file.suffix not in (".py", PICKLED, *_REFERRING):
            return []
        with suppress(OSError, SyntaxError, ValueError):  # Loading the env reports these.
            with file.open("rb") as opened:
                content = opened.read(_LARGEST_READ)
            if file.suffix == PICKLED:
                texts = [text for _, text, _ in pickletools.genops(content) if isinstance(text, str)]
                return [found for text in texts for found in self.module(text)]
            self._bases.add(file.parent)
            self._above.update(file.parents[1:3])
            if file.suffix != ".py":
                self._note(content.decode("utf-8", "replace"))
                return []
            nodes = list(_run_on_import(parse_python(content)))
            for node in nodes:
                self._note(_text_of(node))
            return [found for node in nodes for found in self._imported(node, file)]
        return []

    def _note(self, text: str) -> None:
        words = [word for word in text.split() if len(word) < 300 and word[-1].isalpha()] if '"' not in text else []
        self._names.update([text] if 0 < len(text) < 300 else [], _QUOTED.findall(text), words)
        self._names.update(re.findall(r">([^<>\s]{1,300})<", text))

    def _imported(self, node: ast.AST, file: Path) -> list[Path]:
        match node:
            case ast.Import(names):
                return [found for alias in names for found in self.module(alias.name)]
            case ast.ImportFrom(module, names, level) if level <= len(file.parents):
                modules = [".".join(filter(None, [module, alias.name.strip("*")])) for alias in names]
                return [f for name in modules for f in self.module(name, [file.parents[level - 1]] if level else [])]
        return []

    def _assets(self) -> Iterator[Path]:
        """Each name of a model, mesh or the like, in each folder that holds the code or that something names."""
        names = {name.partition("://")[2] or name for name in self._names if "\0" not in name}
        assets = {_BLANK.sub("*", name) for name in names if name.lower().endswith((*MODELS, *MESHES, *OTHERS))}
        if not assets:
            return
        words = {name.strip("*") for name in names if name.strip("*./") and len(name) < 200 and "\n" not in name}
        named = _folders({*self._bases, *self._above}, words)
        near = {*self._bases, *named, *_folders(named, words)}
        for name in assets:
            for pattern in _patterns(name):
                exact = "*" not in pattern
                if exact or pattern.lower().endswith((*MODELS, *MESHES)):
                    for folder in near | self._above if exact else near:
                        paths = [str(folder / pattern)] if exact else glob.glob(pattern, root_dir=folder)  # noqa: PTH207
                        files = (normpath(folder / path) for path in paths)
                        yield from (Path(f) for f in files if isfile(f) and is_users(f, str(self._folder)))


def _folders(parents: set[Path], words: set[str]) -> set[Path]:
    """Those that the `words` name from one of the `parents`. A table has many words, so each is only looked up."""
    by_start = defaultdict(list)
    for word in words:
        by_start[word.lstrip("/").partition("/")[0]].append(word.lstrip("/"))
    paths = [Path(word) for word in words if word.startswith("/")]
    for parent in parents:
        with suppress(OSError):
            starts = (".", "..", *(entry.name for entry in parent.iterdir()))
            paths += [parent / word for start in starts for word in by_start.get(start, ())]
    return {Path(normpath(path)) for path in paths if isdir(path)}


def _patterns(name: str) -> list[str]:
    """The name as it is, and without each of its leading folders, which may be a prefix such as a package's."""
    name = f"*{name}" if re.fullmatch(r"[._-][\w.-]*", name) and not name.startswith("..") else name
    parts = name.replace("\\", "/").split("/")
    tails = ("/".join(parts[first:]) for first in range(len(parts)))
    return [tail for tail in tails if not tail.startswith(("*/", "/*"))]


def _run_on_import(node: ast.AST) -> Iterator[ast.AST]:
    """All but docstrings, calls that write a file, and what only runs when the file is a script or is type-checked."""
    yield node
    for child in ast.iter_child_nodes(node) if not isinstance(node, ast.JoinedStr) else ():
        match child:
            case ast.If(ast.Compare(ast.Name("__name__")) | ast.Name("TYPE_CHECKING")) | ast.Expr(ast.Constant()):
                continue
            case ast.Call(ast.Attribute(attr=name) | ast.Name(name)) if name.startswith(_WRITERS):
                continue
        yield from _run_on_import(child)


def _text_of(node: ast.AST) -> str:
    match node:
        case ast.Constant(str(text)):
            return text
        case ast.JoinedStr(parts):
            return "".join(_text_of(part) or "*" for part in parts)
    return ""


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
        needs.add([*paths.values(), *map(Path, read)], texts_in(task.all_kwargs))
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

    def unreached_by(self, task: Task, names: Iterable[str]) -> set[str]:
        """The files that neither those of these `names` nor the env's arguments lead to."""
        home, paths = Path(task.folder), {located(Path(task.folder), name) for name in names}
        needs = Dependencies(home, [located(home, root) for root in self.roots])
        needs.add(paths, texts_in(task.all_kwargs))
        return {name for name in self.files if located(home, name) not in paths | needs.found}

    def part(self, task: Task, names: Collection[str], roots: Collection[str]) -> "Project":
        """Only these files and `roots`, placed as if there were no others. `task` names no other file."""
        home, paths = (
            Path("/", self.folder),
            {name: Path("/", self.places[name]) for name in self.files if name in names},
        )
        lying = {name: path for name, path in paths.items() if name != task.env}
        wanted = {home, *(located(home, root) for root in roots)}
        wanted |= {lying[name].parent for name in files_of(task) if name in lying}
        folders = {root: folder for root in self.roots if (folder := located(home, root)) in wanted}
        used = {root: folder for root, folder in folders.items() if any(folder in p.parents for p in lying.values())}
        top = Path(os.path.commonpath([home, *used.values(), *(path.parent for path in lying.values())]))
        return replace(
            self,
            files={name: self.files[name] for name in paths},
            places={name: _name(path, top) if name in lying else path.name for name, path in paths.items()},
            folder=_name(home, top),
            roots=list(used),
            too_large=[name for name in self.too_large if name in names],
            absent=[name for name in self.absent if name in names],
        )

    def changed(self, home: Path) -> list[str]:
        """The files that are there, and are not as they were."""
        there = {name: path for name in (*self.files, *self.absent) if (path := located(home, name)).is_file()}
        return [name for name, path in there.items() if name in self.absent or not self.is_same(name, path)]

    def missing(self, home: Path) -> list[str]:
        return [name for name in self.files if not (name.endswith(PICKLED) or located(home, name).is_file())]

    def is_same(self, name: str, path: Path) -> bool:
        # Runs of formats 1 and 2 hashed a file with its secrets.
        known = self.files[name]
        return known in (digest(path, secrets) for secrets in (False, True)) or supersedes(path, known)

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

        def moved(reference: str) -> str:
            return with_file(reference, from_folder(self.places[split_reference(reference)[0]]))

        def argument(value: Any, keys: tuple[str, ...]) -> Any:
            if is_variable(value) and "default" in value:
                return {**value, "default": map_values(value["default"], argument)}
            if isinstance(value, str) and Path(value).is_absolute() and (place := self._place_of(Path(value), task)):
                return f"./{from_folder(place)}"
            return value

        env = from_folder(self.places[task.env]) if task.env.endswith(PICKLED) else None
        kwargs, folder = map_values(task.all_kwargs, argument), os.path.normpath(copy / self.folder)
        copied = map_references(task, moved)
        return replace(copied, env=env or copied.env, **kwargs, folder=folder)

    def _place_of(self, path: Path, task: Task) -> str | None:
        """That of a file, or of a folder with some of the files in it. `task.folder` is where the originals were."""
        place = os.path.normpath(Path(self.folder, _name(path, Path(task.folder))))
        return (
            Path(place).as_posix() if any(Path(each).is_relative_to(place) for each in self.places.values()) else None
        )


def located(home: Path, name: str) -> Path:
    return Path(os.path.normpath(home / Path(name).expanduser()))


def trainer_files(task: Task) -> set[str]:
    """The files of the user's own trainers, as the task spells them."""
    return {split_reference(t)[0] for t in (task.train.trainer, task.search.confirm_with) if t and is_reference(t)}


def without_trainers(task: Task) -> Task:
    return task.updated("train", trainer="auto", kwargs={}).updated("search", confirm_with=None)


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
