"""Files and folders as bytes, for machines that share no disk."""

from collections.abc import Mapping
from pathlib import Path

from ...core.errors import InputError, writing_to

# Contents by relative path. None stands for a folder, and "." for the path itself.
Parcel = dict[str, bytes | None]


def pack(path: Path) -> Parcel:
    """A file, a folder with all but the links in it, or nothing where there is neither."""
    parcel: Parcel = {}
    for found in (path, *(inner for inner in path.rglob("*") if not inner.is_symlink())):
        try:
            if found.is_dir() or found.is_file():
                parcel[found.relative_to(path).as_posix()] = None if found.is_dir() else found.read_bytes()
        except FileNotFoundError:
            continue  # The run deletes files that later ones supersede.
        except OSError as error:
            raise InputError("unreadable", f"Cannot read {found}: {error.strerror}.") from None
    return parcel


def unpack(parcel: Mapping[str, bytes | None], path: Path) -> None:
    with writing_to(path):
        for name, content in parcel.items():
            if Path(name).anchor or ".." in Path(name).parts:
                raise ValueError(f"The file `{name}` of a parcel leads out of its folder.")
            target = path / name
            (target if content is None else target.parent).mkdir(parents=True, exist_ok=True)
            if content is not None:
                target.write_bytes(content)
