"""Our PPO beside its peers, each at its defaults: `training.py [ENV ...] [--kept]`. `ppo_curve.py` has the method.

Each curve is kept in runs/benchmarks, as all of them take some hours. `--kept` prints those, and trains nothing.
LunarLander needs `box2d`. The peers `sbx-rl` and `rltools` are left out unless they are installed.
"""

import importlib.util
import json
import sys
from concurrent.futures import ThreadPoolExecutor
from statistics import fmean

from measuring import QUICK, ROOT, measure, spread, table

from rewardsmith.workers.cores import usable_cores

STEPS, SEEDS = (12_000, range(2)) if QUICK else (300_000, range(8))
ENVS = ["Hopper-v5"] if QUICK else ["Hopper-v5", "HalfCheetah-v5", "Ant-v5", "LunarLander-v3"]
SIDES = {"sb3": "Stable-Baselines3", "sbx": "SBX", "rltools": "RLtools", "ours": "rewardsmith"}
FOLDER = ROOT / "runs/benchmarks" / ("training-quick" if QUICK else "training")

Point = dict[str, float]


def curve(env: str, side: str, seed: int) -> list[Point]:
    kept = FOLDER / f"{env}-{side}-{seed}.json"
    can_run = side in ("ours", "sb3") or (
        importlib.util.find_spec(side) and (side, env) != ("rltools", "LunarLander-v3")
    )
    if can_run and not kept.exists() and "--kept" not in sys.argv:
        FOLDER.mkdir(parents=True, exist_ok=True)
        done = measure(ROOT / "benchmarks/ppo_curve.py", side, env, STEPS, seed, STEPS // 6)
        kept.write_text(json.dumps(done.output))
    return json.loads(kept.read_text())["points"] if kept.exists() else []


def mean(points: tuple[Point, ...], key: str) -> float:
    return fmean(point[key] for point in points)


def rows(env: str, runner: ThreadPoolExecutor) -> list[list[object]]:
    seeds = {side: runner.map(lambda seed, side=side: curve(env, side, seed), SEEDS) for side in SIDES}
    # For each side, its checkpoints, each with a point for each seed.
    sides = {side: stops for side, curves in seeds.items() if (stops := list(zip(*filter(None, curves), strict=True)))}
    target, table_rows = mean(sides["sb3"][-1], "return"), []
    for side, stops in sides.items():
        first = next((stop for stop in stops if mean(stop, "return") >= target), None)
        needed = f"{mean(first, 'cpu'):.0f} ({round(mean(first, 'steps'), -4):,.0f} steps)" if first else "Not reached"
        returns, cpu = spread([point["return"] for point in stops[-1]], 0), f"{mean(stops[-1], 'cpu'):.0f}"
        table_rows.append([env if side == "sb3" else "", SIDES[side], len(stops[-1]), returns, cpu, needed])
    return table_rows


if __name__ == "__main__":
    # Every side runs with all cores busy, as in a search.
    with ThreadPoolExecutor(usable_cores()) as runner:
        found = [row for env in [word for word in sys.argv[1:] if word[0] != "-"] or ENVS for row in rows(env, runner)]
    table(["Env", "PPO", "Seeds", f"Return at {STEPS:,} steps", "CPU s", "CPU s to SB3's return"], found)
