"""The user's own files that a job needs on a node, found by reading them and never by running them."""

import ast
import hashlib
import os
import pickletools
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ...core.errors import InputError
from ...core.references import PICKLED
from .parcels import Parcel

MOST_BYTES = 256 * 2**20
# Models, meshes, textures and tables. Formats that settings are kept in are left out, since they may hold keys.
ASSETS = (".xml", ".urdf", ".sdf", ".stl", ".obj", ".mtl", ".msh", ".dae", ".png", ".jpg", ".npy", ".npz", ".csv")
_QUOTED = re.compile(r"""["']([\w./ -]{1,200})["']""")


@dataclass(frozen=True)
class Luggage:
    """Each file is under its whole path on the driver, so that relative paths between them hold on a node.

    `paths` are the driver's folders to import from. Equal luggage has an equal `digest`.
    """

    files: Parcel
    paths: tuple[str, ...]
    digest: str


def mirrored(path: str | Path) -> str:
    """An absolute path on the driver, as a relative one within a copy of the luggage."""
    return Path(*Path(os.path.normpath(path)).parts[1:]).as_posix()


def gather(files: Iterable[Path], modules: Iterable[str], paths: Sequence[str], others: Sequence[str]) -> Luggage:
    """`files` and `modules`, with what they import and the assets that they name.

    Modules are looked for beside the file that imports them, in `paths` and in `others`. The rest are installed.
    """
    search = _Search([Path(path) for path in (*paths, *others)])
    for file in files:
        search.add(file)
    for module in modules:
        search.add_module(module)
    used = tuple(dict.fromkeys([*paths, *(path for path in others if Path(path) in search.used)]))
    parcel: Parcel = {**{mirrored(path): None for path in used}, **dict(sorted(search.found.items()))}
    digest = hashlib.sha256(repr(used).encode())
    for name, content in parcel.items():
        digest.update(os.fsencode(name) + hashlib.sha256(content or b"").digest())
    return Luggage(parcel, used, digest.hexdigest()[:16])


class _Search:
    def __init__(self, roots: list[Path]) -> None:
        self._roots = roots
        self._bytes = 0
        self.found: dict[str, bytes] = {}
        self.used: set[Path] = set()

    def add(self, file: Path) -> None:
        if mirrored(file) in self.found or not _is_file(file):
            return
        content = self.found[mirrored(file)] = self._read(file)
        for module in _imports(file, content):
            self.add_module(module, file.parent)
        if file.suffix in (".py", ".xml", ".urdf", ".sdf"):
            for name in set(_QUOTED.findall(content.decode(errors="replace"))):
                self._add_assets(file.parent, name)

    def add_module(self, module: str, *beside: Path) -> None:
        top, *rest = module.split(".")
        if not top.isidentifier() or top == "rewardsmith":
            return
        for root in (*beside, *self._roots):
            if files := _module_files(root, top, rest):
                self.used.add(root)
                for file in files:
                    self.add(file)
                return

    def _add_assets(self, folder: Path, name: str) -> None:
        path = folder / name
        if name.startswith("/") or not name.strip("./ "):
            return
        for file in _files_under(path) if not _is_file(path) else [path]:
            if file.suffix.lower() in ASSETS:
                self.add(file)

    def _read(self, file: Path) -> bytes:
        try:
            self._bytes += file.stat().st_size
            if self._bytes <= MOST_BYTES:
                return file.read_bytes()
        except OSError as error:
            raise InputError("unreadable", f"Cannot read {file}: {error.strerror}.") from None
        raise InputError(
            "too-large",
            f"With {file}, the env's files come to more than the {MOST_BYTES >> 20} MB that are sent to a node. "
            "Install the env on the nodes as a package.",
        )


def _module_files(root: Path, top: str, rest: list[str]) -> list[Path]:
    """A package goes whole, as its parts may be imported by name. A folder is one only if the import leads to code."""
    leaf = root.joinpath(top, *rest)
    if _is_file(root / top / "__init__.py") or (rest and _is_file(Path(f"{leaf}.py"))):
        return [file for file in _files_under(root / top) if file.suffix.lower() in (".py", *ASSETS)]
    return [file for file in [root / f"{top}.py"] if _is_file(file)]


def _files_under(folder: Path) -> Iterator[Path]:
    """All but hidden files and run folders, which a word in the code may happen to name."""
    for parent, folders, files in os.walk(folder):
        folders[:] = [] if "run.json" in files else sorted(name for name in folders if not name.startswith("."))
        if "run.json" not in files:
            yield from (Path(parent, name) for name in sorted(files) if not name.startswith("."))


def _imports(file: Path, content: bytes) -> list[str]:
    with suppress(SyntaxError, ValueError):  # Loading the env reports this, with its line.
        if file.suffix == PICKLED:
            return [text for _, text, _ in pickletools.genops(content) if isinstance(text, str)]
        if file.suffix == ".py":
            return [name for node in ast.walk(ast.parse(content)) for name in _imported(node)]
    return []


def _imported(node: ast.AST) -> list[str]:
    if isinstance(node, ast.Import):
        return [alias.name for alias in node.names]
    if isinstance(node, ast.ImportFrom) and node.module and not node.level:
        return [node.module, *(f"{node.module}.{alias.name}" for alias in node.names)]
    return []


def _is_file(path: Path) -> bool:
    """Unlike the method, this takes a name that is too long or out of reach for no file."""
    with suppress(OSError):
        return path.is_file()
    return False
