"""`rewardsmith train ... native` beside SB3, at its defaults and with our settings: `training.py [ENV]`."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from functools import partial
from pathlib import Path
from statistics import fmean

from measuring import QUICK, ROOT, command, describe, measure, ratios, spread, table

from rewardsmith.rl.config import resolve_config
from rewardsmith.workers.cores import usable_cores

STEPS = 12_000 if QUICK else 300_000
RUNGS = [STEPS // 2, STEPS] if QUICK else [STEPS * rung // 6 for rung in range(1, 7)]
SEEDS = range(3)
TASKS = {"Hopper-v5": "hopper-native.toml", "HalfCheetah-v5": "cheetah-native.toml"}

CurvePoint = dict[str, float]


def ours(task: Path, steps: int, seed: int) -> CurvePoint:
    done = command("train", task, "native", "--steps", steps, "--seed", seed, "--workers", 1)
    return {"steps": done.output["env_steps"], "cpu": done.cpu, "return": done.output["native_return"]}


def stock(env: str, settings: list[str], seed: int) -> list[CurvePoint]:
    return measure(ROOT / "benchmarks/stock_ppo.py", env, STEPS, seed, RUNGS[0], *settings).output["points"]


def column(points: list[CurvePoint], key: str) -> list[float]:
    return [point[key] for point in points]


def compare(env: str, task: Path, runner: ThreadPoolExecutor) -> None:
    config = json.dumps(asdict(resolve_config(describe(task, {"steps": STEPS}))))
    curves = {"SB3 defaults": runner.map(partial(stock, env, []), SEEDS)}
    curves["SB3, our settings"] = runner.map(partial(stock, env, [config]), SEEDS)
    whole_budget = runner.map(partial(ours, task, STEPS), SEEDS)
    # For each side, a list of rungs, each with a point for each seed.
    sides = {name: [list(rung) for rung in zip(*seeds, strict=True)] for name, seeds in curves.items()}
    target = fmean(column(sides["SB3 defaults"][-1], "return"))
    # Our schedules span the budget, so each rung is a training of its own. They go in pairs until the target is met.
    ladder: list[list[CurvePoint]] = []
    for at in range(0, len(RUNGS) - 1, 2):
        if not any(fmean(column(rung, "return")) >= target for rung in ladder):
            pair = [runner.map(partial(ours, task, steps), SEEDS) for steps in RUNGS[:-1][at : at + 2]]
            ladder += map(list, pair)
    sides["rewardsmith"] = [*ladder, list(whole_budget)]
    reached = {
        name: next((r for r in rungs if fmean(column(r, "return")) >= target), None) for name, rungs in sides.items()
    }
    full, first = sides["rewardsmith"][-1], reached["rewardsmith"]
    rows = []
    for name, rungs in sides.items():
        cpu, rung = column(rungs[-1], "cpu"), reached[name]
        sooner = ratios(column(rung, "cpu"), column(first, "cpu")) if rung and first else "-"
        needed = f"{rung[0]['steps']:,.0f} steps, {spread(column(rung, 'cpu'), 0)} s" if rung else "not reached"
        rows.append(
            [
                name,
                spread(column(rungs[-1], "return"), 0),
                spread(cpu, 0),
                ratios(cpu, column(full, "cpu")),
                needed,
                sooner,
            ]
        )
    table([env, f"Return at {STEPS:,} steps", "CPU s", "Times ours", f"To reach {target:,.0f}", "Times ours"], rows)
    for name, rungs in sides.items():
        print(f"{name}: " + "; ".join(f"{r[0]['steps']:,.0f}: {fmean(column(r, 'return')):,.0f}" for r in rungs))
    print(flush=True)


if __name__ == "__main__":
    # Every side runs with all cores busy, as in a search.
    with ThreadPoolExecutor(usable_cores()) as runner:
        for env in [word for word in sys.argv[1:] if not word.startswith("-")] or TASKS:
            compare(env, ROOT / "benchmarks/tasks" / TASKS[env], runner)
