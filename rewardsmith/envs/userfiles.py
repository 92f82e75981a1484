"""Telling the files of a user's project from those of Python, of installed packages and of the system.

Also telling which package one of them is in.
"""

import ast
import os
import sys
import sysconfig
from collections.abc import Iterator
from functools import cache
from pathlib import Path

_OURS = Path(__file__).parents[1]
_INSTALLED = {"site-packages", "dist-packages"}
_SYSTEM = ("/proc", "/sys", "/dev", "/etc", "/usr", "/lib", "/run", "/System", "/Library", "/nix")
_BOOKKEEPING = (".egg-info", ".dist-info", "__pycache__")


@cache
def is_library(path: str) -> bool:
    """Whether it belongs to Python or to an installed package. One that is installed as editable is the user's."""
    file = Path(path)
    return not _INSTALLED.isdisjoint(file.parts) or any(map(file.is_relative_to, _library_folders()))


def is_users(path: str, folder: str) -> bool:
    """Whether the file at the absolute `path` may be part of the project whose task is in `folder`."""
    file, home = Path(path), Path(folder)
    system, libraries = map(Path, (*_SYSTEM, sys.prefix, sys.base_prefix)), (_OURS, *_library_folders())
    if any(file.is_relative_to(top) and not home.is_relative_to(top) for top in system):
        return False
    # A bundled task lies within a library, whose other files are not the task's.
    if any(
        file.is_relative_to(top) and not (home.is_relative_to(top) and file.is_relative_to(home)) for top in libraries
    ):
        return False
    own = [
        part for part in Path(os.path.relpath(file, home) if file.drive == home.drive else file).parts if part != ".."
    ]
    if not _INSTALLED.isdisjoint(own) or any(part.endswith(_BOOKKEEPING) for part in own):
        return False
    # Hidden folders outside a project hold caches, settings and keys.
    inside = file.is_relative_to(home) and not Path("~").expanduser().is_relative_to(home)
    return inside or not any(part.startswith(".") for part in own[:-1])


def package_of(file: Path, code: ast.Module, folder: Path) -> tuple[Path, str] | None:
    """The folder to import `file` from and its dotted name there, if its `code` needs the package that it is in.

    `folder` is the task's, from which a package without `__init__.py` is taken to start.
    """
    file, nodes = Path(os.path.normpath(file)), list(ast.walk(code))
    above = [parent for parent in file.parents if parent.name]
    levels = [node.level for node in nodes if isinstance(node, ast.ImportFrom)]
    levels += [1 for node in nodes if isinstance(node, ast.Name) and node.id == "__package__"]
    imported = list(_absolute_imports(nodes))
    depth = next((at + 1 for at, top in enumerate(above) if _is_imported(top, imported, file, folder)), 0)
    if (level := max(levels, default=0)) > depth:
        depth = level if _is_package(file.parent) or folder not in file.parents else file.parents.index(folder)
        depth = max(depth, level)
        while depth < len(above) and _is_package(above[depth]):
            depth += 1
    if not 0 < depth <= len(above):
        return None
    parts = file.with_suffix("").parts[-depth - 1 :]
    if any("." in part for part in parts):
        return None
    return file.parents[depth], ".".join(parts).removesuffix(".__init__")


def _absolute_imports(nodes: list[ast.AST]) -> Iterator[list[str]]:
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


def _is_imported(top: Path, imported: list[list[str]], file: Path, folder: Path) -> bool:
    """Whether one of the imports means the folder `top`, and not a namesake beside the file or the task."""
    if top == _OURS or any(_has_module(near, top.name) for near in {file.parent, folder} - {top.parent}):
        return False
    inner = [parts[1:2] for parts in imported if parts[0] == top.name]
    return any(_is_package(top) or (name and _has_module(top, name[0])) for name in inner)


def _has_module(folder: Path, name: str) -> bool:
    return (folder / f"{name}.py").is_file() or any((folder / name).glob("*.py"))


def _is_package(folder: Path) -> bool:
    return folder.name.isidentifier() and (folder / "__init__.py").is_file()


@cache
def _library_folders() -> list[Path]:
    """With any that `pip install --target` has filled."""
    filled = [Path(entry) for entry in sys.path if entry and any(Path(entry).glob("*.dist-info"))]
    return [*(Path(sysconfig.get_path(name)) for name in ("stdlib", "platstdlib")), *filled]
