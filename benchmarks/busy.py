"""How busy the cores are while candidates wait: from a round's first prompt to its last cut. Linux only."""

import json
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from measuring import QUICK, ROOT, command, table
from searching import TASKS


def ticks() -> tuple[float, int, int]:
    """The time, and the machine's idle and total CPU ticks."""
    counts = [int(word) for word in Path("/proc/stat").read_text().split()[1:9]]
    return time.time(), counts[3] + counts[4], sum(counts)


def busy(name: str, out: Path) -> float:
    flags = ["--rounds", 1, "--candidates", 8, "--model", f"replay/{ROOT}/benchmarks/replies/{name}", "--out", out]
    flags += ["--set", "search.confirm_seeds=1", *(["--steps", 12_000] if QUICK else [])]
    samples = []
    with ThreadPoolExecutor() as beside:
        search = beside.submit(command, "run", TASKS[name], *flags)
        while not search.done():
            samples.append(ticks())
            time.sleep(0.05)
        search.result()
    stopped = [json.loads(path.read_bytes()) for path in out.glob("candidates/*/candidate.json")]
    began = min(path.stat().st_mtime for path in out.glob("calls/*.prompt.md"))
    ended = max((out / c["stage"] / "result.json").stat().st_mtime for c in stopped if c["status"] == "stopped")
    within = [sample for sample in samples if began <= sample[0] <= ended]
    return 100 * (1 - (within[-1][1] - within[0][1]) / (within[-1][2] - within[0][2]))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        table(["Task", "Cores busy %"], [[name, f"{busy(name, Path(folder, name)):.0f}"] for name in TASKS])
