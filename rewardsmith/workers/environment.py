"""The environment variables and import path that a worker starts with."""

import os
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

_SECRET_NAME = re.compile(
    r"(KEY|TOKEN|AUTH|AUTHORIZATION|COOKIE)S?(?![A-Z])|SECRET|PASSW|PASSPHRASE|CREDENTIAL"
    r"|_(PASS|PWD|PAT|DSN)$|^(OPENAI|ANTHROPIC)_",
    re.IGNORECASE,
)
_SECRET_VALUE = re.compile(r"://[^/\s:@]*:[^/\s@]+@|^(sk-|hf_|ghp_|github_pat_)[\w-]{16,}$|PRIVATE KEY-----")

_PROVIDERS = ("OPENAI_", "ANTHROPIC_")
_THREAD_CAPS = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "BLIS_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "NUMEXPR_NUM_THREADS",
    "NUMBA_NUM_THREADS",
)
_CACHES = (
    "XDG_CACHE_HOME",
    "MPLCONFIGDIR",
    "NUMBA_CACHE_DIR",
    "TORCHINDUCTOR_CACHE_DIR",
    "TRITON_CACHE_DIR",
    "CUDA_CACHE_PATH",
    "WARP_CACHE_PATH",
    "MESA_SHADER_CACHE_DIR",
)


def variables(temporary: Path, paths: Sequence[str]) -> dict[str, str]:
    """This process's variables without secrets, with one thread, and with caches under `temporary`."""
    kept = _without_secrets(os.environ)
    if "PYTHONPATH" in kept:
        kept["PYTHONPATH"] = os.pathsep.join(_without_own(kept["PYTHONPATH"].split(os.pathsep), paths))
    return {
        **kept,
        **dict.fromkeys(_THREAD_CAPS, "1"),
        **dict.fromkeys(("TMPDIR", "TEMP", "TMP"), str(temporary)),
        **{name: str(temporary / name.lower()) for name in _CACHES},
        "PYTHONHASHSEED": "0",
    }


def withheld_names() -> list[str]:
    """The variables that an env must ask for. A model provider's are never the env's business."""
    return [name for name in os.environ.keys() - _without_secrets(os.environ).keys() if not name.startswith(_PROVIDERS)]


def import_path(paths: Sequence[str]) -> list[str]:
    """This process's `sys.path`, with the user's own folders last so that they shadow nothing."""
    inherited = [_resolved(entry) for entry in sys.path]
    return list(dict.fromkeys([*_without_own(inherited, paths), *map(_resolved, paths), *inherited]))


def _without_secrets(given: Mapping[str, str]) -> dict[str, str]:
    # make, sudo and others repeat their command line, with any key on it, under an ordinary name.
    keys = [key for name, value in given.items() if name.endswith("_API_KEY") and len(key := value.strip()) >= 16]
    return {
        name: value
        for name, value in given.items()
        if not (_SECRET_NAME.search(name) or _SECRET_VALUE.search(value) or any(key in value for key in keys))
    }


def _without_own(entries: Iterable[str], paths: Sequence[str]) -> list[str]:
    own = {_resolved(path) for path in (*paths, ".")}
    return [entry for entry in entries if _resolved(entry) not in own]


def _resolved(entry: str) -> str:
    # An entry that names nothing on disk is a token for an import hook, as editable installs use.
    path = Path(entry)
    return str(path.resolve()) if os.access(path, os.F_OK) else str(entry)
