"""The user's own files that a job needs on a node."""

import hashlib
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from ...core.dependencies import Dependencies
from ...core.errors import InputError
from ..job import Shipment
from .parcels import Parcel


@dataclass(frozen=True)
class Luggage:
    """Each file is under its whole path on the driver, so that relative paths between them hold on a node.

    `paths` are the driver's folders to import from, and `too_large` the files that a node must have itself. Equal
    luggage has an equal `digest`.
    """

    files: Parcel
    paths: tuple[str, ...]
    too_large: tuple[str, ...]
    programs: tuple[str, ...]
    digest: str


def mirrored(path: str | Path) -> str:
    """An absolute path on the driver, as a relative one within a copy of the luggage."""
    return Path(*Path(os.path.normpath(path)).parts[1:]).as_posix()


def gather(shipment: Shipment, modules: Iterable[str], paths: Sequence[str], others: Sequence[str]) -> Luggage:
    """The `shipment`, and the code of those `modules` that are in `paths` or `others`. The rest are installed."""
    code = Dependencies(Path(paths[0] if paths else "."), [Path(path) for path in (*paths, *others)])
    code.add(file for module in modules for file in code.module(module))
    used = tuple(dict.fromkeys([*paths, *shipment.roots, *(path for path in others if Path(path) in code.used_roots)]))
    parcel: Parcel = {mirrored(path): None for path in used}
    parcel |= {mirrored(file): _read(file) for file in sorted({*map(Path, shipment.files), *code.found})}
    digest = hashlib.sha256(repr((used, shipment.too_large)).encode())
    for name, content in parcel.items():
        digest.update(os.fsencode(name) + hashlib.sha256(content or b"").digest())
    programs = tuple(file for file in shipment.files if os.access(file, os.X_OK))
    return Luggage(parcel, used, shipment.too_large, programs, digest.hexdigest()[:16])


def _read(file: Path) -> bytes:
    try:
        return file.read_bytes()
    except OSError as error:
        raise InputError("unreadable", f"Cannot read {file}: {error.strerror}.") from None
