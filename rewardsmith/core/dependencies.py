"""The files that a user's files lead to, found by reading them and never by running them.

A worker sees what Python imports and opens. This adds what it cannot see: imports that no job has reached, and the
models and meshes that a simulator opens in C.
"""

# ruff: noqa: PTH112, PTH113 - unlike Path's methods, these take a name that is too long or out of reach for no file.

import ast
import glob
import pickletools
import re
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from os.path import isdir, isfile, normpath
from pathlib import Path

from .references import PICKLED
from .userfiles import is_users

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


class Dependencies:
    """`found` are files of the project whose task is in `folder`. Modules are looked for in `roots`."""

    def __init__(self, folder: Path, roots: Sequence[Path]) -> None:
        self._folder, self._roots = folder, roots
        self._names: set[str] = set()
        self._bases, self._above = {folder}, set[Path]()
        self.found: set[Path] = set()
        self.used_roots: set[Path] = set()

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
                self.used_roots |= set() if roots else {root}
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
            nodes = list(_run_on_import(ast.parse(content)))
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
