"""Whether this checkout trains as fast and as well as another: `learner.py --baseline PATH [--quick]`.

Both run `rewardsmith train TASK native` on the same ten seeds, one at a time, and take turns to go first. Both keep
their last checkpoint, and the figure is its return on held-out episodes. CPU time is that of the whole command, with
its start-up, probe and evaluations. The budgets are too small for either task to be solved.
"""

import argparse
import os
from pathlib import Path
from statistics import fmean

from measuring import QUICK, ROOT, Measured, command, measure, spread, table

from rewardsmith.stats.intervals import t_interval

TASKS = {"Hopper-v5": ("hopper-native.toml", 100_000), "Pendulum-v1": ("pendulum.toml", 40_000)}
SEEDS = range(2 if QUICK else 10)


def use(checkout: Path) -> None:
    os.environ["PYTHONPATH"] = str(checkout)


def require_importable(checkout: Path) -> None:
    use(checkout)
    found = Path(measure("-c", "import rewardsmith; print(rewardsmith.__file__)").output.strip())
    if found.parent.parent != checkout:
        raise SystemExit(f"With {checkout} on PYTHONPATH, Python imports {found}. Name the root of a checkout.")


def train(checkout: Path, file: str, steps: int, seed: int) -> Measured:
    use(checkout)
    settings = ["--set", "parts.checkpoint=last", "--set", "critic.explore_steps=0"]
    flags = ["--steps", 2048 if QUICK else steps, "--seed", seed, "--workers", 1, *settings]
    return command("train", ROOT / "benchmarks/tasks" / file, "native", *flags)


def compared(ours: list[float], theirs: list[float], digits: int) -> list[str]:
    """Each side's mean and range, and the mean difference with its 95% interval, paired by seed."""
    differences = [a - b for a, b in zip(ours, theirs, strict=True)]
    low, high = t_interval(differences)
    difference = f"{fmean(differences):+,.{digits}f} ({low:+,.{digits}f} to {high:+,.{digits}f})"
    return [spread(theirs, digits), spread(ours, digits), difference]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--baseline", type=Path, required=True, help="the root of the other checkout")
    parser.add_argument("--quick", action="store_true", help="two seeds and a tiny budget, to show that it runs")
    parser.add_argument("--task", choices=TASKS, action="append", help="by default both")
    given = parser.parse_args()
    sides = [ROOT, given.baseline.resolve()]
    for checkout in sides:
        require_importable(checkout)
    rows = []
    for name in given.task or TASKS:
        file, steps = TASKS[name]
        runs: list[list[Measured]] = [[], []]
        for seed in SEEDS:
            for side in (seed % 2, 1 - seed % 2):
                runs[side].append(train(sides[side], file, steps, seed))
        returns = [[run.output["native_return"] for run in side] for side in runs]
        print(f"{name} returns by seed, this checkout and then the baseline:", *returns, sep="\n", flush=True)
        rows.append([name, "Return", *compared(*returns, 0)])
        rows.append([name, "CPU s", *compared(*([run.cpu for run in side] for side in runs), 1)])
        rows.append([name, "Peak MB", *compared(*([run.peak_mb for run in side] for side in runs), 0)])
    table(["Task", "Measure", "Baseline", "This checkout", "Difference (95% interval)"], rows)
