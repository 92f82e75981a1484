"""The stored first rounds of five Meta-World tasks at default settings, beside their `--dry-run` ranges.

`first_rounds.py [TASK ...] [--baseline PATH]`, where PATH is another checkout that searches after each of ours.
"""

import argparse
import os
import shutil
from pathlib import Path

from measuring import ROOT, Measured, command, table

TASKS = ["button-press", "door-close", "drawer-close", "handle-press", "window-open"]


def search(checkout: Path, name: str, *flags: object) -> Measured:
    os.environ["PYTHONPATH"] = str(checkout)
    model = f"replay/{ROOT}/examples/metaworld-{name}/replies"
    return command("run", f"metaworld-{name}", "--model", model, "--rounds", 1, "--set", "search.clips=0", *flags)


def result(done: Measured) -> list[str]:
    confirmed = done.output["best"]["confirmed"]
    steps = done.output["spent"]["env_steps"]
    return [f"{confirmed['success']:.2f} on {len(confirmed['per_seed'])}", f"{steps:,}", f"{done.cpu / 60:.1f}"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=TASKS)
    parser.add_argument("--baseline", type=Path)
    parser.add_argument("--workers", type=int, default=2)
    given = parser.parse_args()
    rows, workers = [], ["--workers", given.workers]
    for name in given.tasks:
        estimate = search(ROOT, name, *workers, "--dry-run").output
        shutil.rmtree(out := ROOT / "runs/benchmarks" / f"first-round-{name}", ignore_errors=True)
        done = search(ROOT, name, *workers, "--out", out)
        times = [f"{seconds / 60:.1f}" for seconds in (done.wall, estimate["wall_seconds"], *estimate["wall_range"])]
        rows.append([name, *result(done), *times])
        rows += [["The baseline", *result(search(given.baseline.resolve(), name, *workers))]] if given.baseline else []
    table(["Task", "Success", "Env steps", "CPU min", "Wall min", "Estimate", "From", "To"], rows)
