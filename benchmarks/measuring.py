"""Running commands with the CPU time of all their processes counted, and printing what was measured."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

from rewardsmith.files import from_json

ROOT = Path(__file__).resolve().parent.parent
QUICK = "--quick" in sys.argv
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


@dataclass(frozen=True)
class Measured:
    """`peak_mb` is that of the largest single process."""

    output: Any
    cpu: float
    wall: float
    peak_mb: float


def measure(*arguments: object, cache: Path | None = None) -> Measured:
    """Run Python with these arguments, from a cold exploration cache unless one is given."""
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err:
        variables = {**os.environ, **ONE_THREAD, "REWARDSMITH_CACHE": str(cache or folder)}
        began = time.monotonic()
        process = subprocess.Popen(
            [sys.executable, *map(str, arguments)], stdout=out, stderr=err, cwd=folder, env=variables
        )
        # The usage of a process includes that of the workers which it has waited for.
        _, status, usage = os.wait4(process.pid, 0)
        wall, process.returncode = time.monotonic() - began, os.waitstatus_to_exitcode(status)
        out.seek(0), err.seek(0)
        if process.returncode not in (0, 1) or not (text := out.read().decode()):
            raise RuntimeError(f"{arguments} failed:\n{err.read().decode()}")
    return Measured(
        json.loads(text) if text[0] == "{" else text, usage.ru_utime + usage.ru_stime, wall, usage.ru_maxrss / 1024
    )


def command(*arguments: object, cache: Path | None = None) -> Measured:
    return measure("-m", "rewardsmith", *arguments, "--json", cache=cache)


def describe(task: object, settings: dict[str, Any]) -> Any:
    """The `Description` of a task, probed in this process."""
    from rewardsmith.api.inputs import resolve
    from rewardsmith.critic.probe import probe
    from rewardsmith.data.description import Description
    from rewardsmith.workers.job import Context

    with resolve(task, {**settings, "critic": {"explore_steps": 0}}) as resolved, tempfile.TemporaryDirectory() as out:
        return from_json(Description, probe.run(Context({}, Path(out)), probe(resolved.task).args)["description"])


def waiting(calls: Path) -> list[Path]:
    """The prompts of a run with the `manual` model that have no reply yet."""
    prompts = sorted(calls.glob("*.prompt.md"))
    return [path for path in prompts if not path.with_name(path.name.replace(".prompt.", ".reply.")).exists()]


def spread(values: Sequence[float], digits: int = 1) -> str:
    """The mean, and the lowest and highest."""
    return f"{fmean(values):,.{digits}f} ({min(values):,.{digits}f} to {max(values):,.{digits}f})"


def ratios(above: Sequence[float], below: Sequence[float], digits: int = 1) -> str:
    return spread([a / b for a, b in zip(above, below, strict=True)], digits)


def table(head: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    for row in (head, ["---"] * len(head), *rows):
        print("| " + " | ".join(map(str, row)) + " |")
    print(flush=True)
