"""The cost of a round with our screen and race, beside Eureka's way: no screen, and everyone trained in full."""

import json
import shutil
import tempfile
from pathlib import Path

from measuring import QUICK, ROOT, Measured, command, ratios, spread, table

from rewardsmith.workers.cores import usable_cores

TASKS = {"puck": ROOT / "tests/cases/task.toml", "cheetah-run": "cheetah-run"}
EUREKA = ["--set", "search.cuts=[]", "--set", "critic.screen=off"]


def search(name: str, seed: int, out: Path, flags: list[str]) -> tuple[Measured, float]:
    """The whole run, and the CPU time of all but its confirmation."""
    flags = [*flags, "--set", "search.clips=0"]
    flags = [*flags, "--model", f"replay/{ROOT}/benchmarks/replies/{name}", "--seed", str(seed), "--out", str(out)]
    done = command(
        "run", TASKS[name], "--rounds", 1, "--candidates", 8, *flags, *(["--steps", 12_000] if QUICK else [])
    )
    confirming = sum(json.loads(path.read_bytes())["cpu_seconds"] for path in out.glob("confirm/*/*/*/result.json"))
    return done, done.cpu - confirming


def confirmed(done: Measured) -> float:
    return done.output["best"]["confirmed"]["success"] if done.output["best"] else 0.0


if __name__ == "__main__":
    rows = []
    for name in list(TASKS)[: 1 if QUICK else None]:
        with tempfile.TemporaryDirectory() as folder:
            theirs, ours = (
                [search(name, seed, Path(folder, f"{arm}-{seed}"), flags) for seed in range(3)]
                for arm, flags in (("eureka", EUREKA), ("ours", []))
            )
            if not QUICK:
                for run in Path(folder).glob("ours-*"):
                    shutil.copytree(run, ROOT / "runs/benchmarks" / f"{name}-{run.name}", dirs_exist_ok=True)
        for arm, runs in (("Eureka's way", theirs), ("rewardsmith", ours)):
            cpu, busy = [cpu for _, cpu in runs], [100 * done.cpu / done.wall / usable_cores() for done, _ in runs]
            success = [confirmed(done) for done, _ in runs]
            rows.append(
                [name, arm, spread(cpu, 0), ratios(cpu, [cpu for _, cpu in ours]), spread(success, 2), spread(busy, 0)]
            )
    table(
        ["Task", "Way", "CPU s before confirmation", "Times ours", "Confirmed success", "Cores busy, whole run %"], rows
    )
