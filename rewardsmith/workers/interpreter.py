"""Checking the interpreter that a task names for its workers, before any is started with it."""

import subprocess
from collections.abc import Mapping

from ..core.errors import InputError

OLDEST = (3, 11)
# All that jobs import, by module and by package. The model SDKs stay in the main process.
NEEDED = {
    "numpy": "numpy",
    "scipy": "scipy",
    "gymnasium": "gymnasium",
    "torch": "torch",
    "stable_baselines3": "stable-baselines3",
}
_SECONDS = 120
_MARK = "rewardsmith:"
_ASK = f"""import importlib.util, sys
print({_MARK!r}, *sys.version_info[:2], *[name for name in {list(NEEDED)} if not importlib.util.find_spec(name)])"""
_SETTING = "`python` under [sandbox]"
_fit: set[str] = set()


def require_fit(python: str, variables: Mapping[str, str]) -> None:
    if python in _fit:
        return
    major, minor, *missing = _ask(python, variables)
    if (int(major), int(minor)) < OLDEST:
        oldest = ".".join(map(str, OLDEST))
        raise InputError(
            "no-worker", f"{_SETTING} is {python}: Python {major}.{minor}. Workers need {oldest} or newer."
        )
    if packages := " ".join(NEEDED[name] for name in missing):
        raise InputError("missing-package", f"Workers need more packages. Run: {python} -m pip install {packages}")
    _fit.add(python)


def _ask(python: str, variables: Mapping[str, str]) -> list[str]:
    wanted = "It should be the path of a Python interpreter, such as VENV/bin/python."
    try:
        done = subprocess.run(
            [python, "-c", _ASK],
            env=variables,
            cwd=variables["TMPDIR"],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=_SECONDS,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        cause = getattr(error, "strerror", f"no answer in {_SECONDS} s")
        raise InputError("no-worker", f"{_SETTING} is {python}, which cannot be run: {cause}. {wanted}") from None
    if done.returncode or _MARK not in done.stdout:
        said = f" It said: {done.stderr.strip()[-300:]}" if done.stderr.strip() else ""
        raise InputError("no-worker", f"{_SETTING} is {python}, which did not run our script. {wanted}{said}")
    return done.stdout.rpartition(_MARK)[2].splitlines()[0].split()
