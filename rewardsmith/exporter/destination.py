"""Moving an export into its folder, without replacing anything that a person made there."""

import hashlib
import json
import shutil
from collections.abc import Collection
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..files import keep_executable, read_json, write_bytes, write_json
from ..runs.layout import POLICY
from ..runs.project import remove_copies

FORMAT = 3
RECORD = "export.json"
# An export of format 1 has no record of its files, so those that are replaced are kept in this folder.
PREVIOUS = "previous"
# How the digests begin of each file of code that such an export was written with.
_FORMAT_1_CODE = (
    "1e1fd3fa5fdd",
    "452e6ca0263f",
    "47e9240f3f3b",
    "4972c75f0426",
    "6fb819eb189c",
    "7a956c14c6be",
    "dd559f4bccf5",
    "eb2c11579685",
)


def require_free(out: Path) -> dict[str, Any] | None:
    """The record of the earlier export in `out`, if it holds one. Any other folder must be empty."""
    if (out / RECORD).is_file():
        match read_json(out / RECORD, "Restore it, or choose another --out."):
            case {"format": int(found)} if found > FORMAT:
                versions = f"has format {found}, and this rewardsmith writes {FORMAT}"
                raise InputError("newer-format", f"{out} {versions}. Upgrade rewardsmith, or choose another --out.")
            case {"format": int(), "candidate": str()} as record:
                return dict(record)
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise InputError("not-empty", f"{out} exists and is not an earlier export. Choose another --out.")
    return None


def move_into_place(made: Path, record: dict[str, Any], out: Path, rewards: Collection[str]) -> None:
    """Move the export in `made` to `out`. `rewards` are those that an export of this run may hold unedited."""
    new = {path.relative_to(made).as_posix(): _digest(path) for path in sorted(made.rglob("*")) if path.is_file()}
    new.pop(RECORD, None)
    earlier = require_free(out) or {}
    replaced = [name for name, digest in new.items() if (out / name).exists() and _digest(out / name) != digest]
    if earlier.get("format") == 1:
        held = (path.relative_to(out).as_posix() for path in (*out.glob("*.*"), *out.glob("_runtime/**/*.py")))
        gone = [name for name in held if name not in new and (_is_our_code(name) or name == POLICY)]
        if edited := [name for name in (*replaced, *gone) if _edited_in_format_1(out, name, rewards)]:
            raise _edited_error(out, edited)
        for name in (*replaced, *gone, RECORD):
            if not (kept := out / PREVIOUS / name).exists():
                write_bytes(kept, (out / name).read_bytes())
        _clear_caches(out)
        remove_copies(out, gone)
    elif earlier:
        written = earlier.get("files", {})
        # An edit of the code that is no longer written would lose its effect, or sit beside code that it does not fit.
        gone = [name for name in written.keys() - new.keys() if _is_our_code(name) and (out / name).is_file()]
        edited = [name for name in (*replaced, *sorted(gone)) if _digest(out / name) != written.get(name)]
        if edited := edited + [RECORD] * (earlier.get("digest") != _with_digest(earlier)["digest"]):
            raise _edited_error(out, edited)
        stale = {path.relative_to(out).as_posix(): path for path in out.rglob("*") if path.is_file()}
        stale = {name: path for name, path in stale.items() if name in written.keys() - new.keys()}
        _clear_caches(out)
        remove_copies(out, [name for name, path in stale.items() if _digest(path) == written[name]])
    else:  # First, so that a folder that is left half filled is known as ours.
        write_json(out / RECORD, _with_digest({**record, "files": new}))
    for name in new:
        write_bytes(out / name, (made / name).read_bytes())
        keep_executable(made / name, out / name)
    write_json(out / RECORD, _with_digest({**record, "files": new}))


def _clear_caches(out: Path) -> None:
    for cache in [*out.glob("__pycache__"), *out.glob("_runtime/**/__pycache__"), *out.glob("task/**/__pycache__")]:
        shutil.rmtree(cache, ignore_errors=True)


def _is_our_code(name: str) -> bool:
    return name in ("reward.py", "policy.py") or name.startswith("_runtime/")


def _edited_in_format_1(out: Path, name: str, rewards: Collection[str]) -> bool:
    if name == "reward.py":
        return (out / name).read_bytes().splitlines() not in (code.encode().splitlines() for code in rewards)
    if name in ("wrapper.py", "policy.py"):
        return not (_digest(out / name) or "").startswith(_FORMAT_1_CODE)
    return name.startswith("task/")


def _with_digest(record: dict[str, Any]) -> dict[str, Any]:
    """With a digest of the rest, which shows an edit of the record itself."""
    rest = {key: value for key, value in record.items() if key != "digest"}
    return {**rest, "digest": hashlib.sha256(json.dumps(rest, sort_keys=True).encode()).hexdigest()}


def _digest(path: Path) -> str | None:
    """Line ends do not count, as version control may change them."""
    return hashlib.sha256(path.read_bytes().replace(b"\r\n", b"\n")).hexdigest() if path.is_file() else None


def _edited_error(out: Path, names: list[str]) -> InputError:
    remedy = "Nothing was changed. Move what you want to keep, or choose another --out."
    problem = f"In {out}, you have edited or added {', '.join(names)}, which this would replace."
    return InputError("edited", f"{problem} {remedy}")
