"""Search bundled tasks, train their baselines on the same fresh seeds, and keep what happened in `examples/TASK`.

`evidence.py TASK...` stops where a search waits for `manual` replies; give the same command again to go on.
`evidence.py --replay TASK...` takes the kept replies, and keeps nothing. With no task it prints the kept figures.
"""

import argparse
import json
import shutil
from dataclasses import asdict
from pathlib import Path
from statistics import fmean
from typing import Any

from measuring import ROOT, table

import rewardsmith
from rewardsmith.search.confirmation import fresh_seeds

EXAMPLES, STOP_AT = ROOT / "examples", 0.95
# For each family, the baselines, and what differs from the bundled task.
FAMILIES: dict[str, tuple[list[str], dict[str, Any]]] = {
    "metaworld": (["native", "sparse"], {"stop_at": STOP_AT}),
    "hopper": ([], {"stop_at": STOP_AT}),
    "ant": ([], {"stop_at": STOP_AT}),
    "highway": (["native"], {"stop_at": STOP_AT}),
    "craftax": (["native"], {"stop_at": STOP_AT}),
}
# Neither changes a result. The second is for a machine that is busy with other work.
SHARED = {"clips": 0, "sandbox.stall_seconds": 1800}


def experiment(task: str, model: str, folder: Path, workers: int | None) -> dict[str, Any] | None:
    """The figures, or None while the search waits."""
    baselines, settings = FAMILIES[task.partition("-")[0]]
    run = rewardsmith.run(task, model=model, out=folder / "search", workers=workers, **settings, **SHARED)
    if run.status not in ("finished", "no-signal"):
        print(f"{task}: {run.message}", flush=True)
        return None
    seeds = fresh_seeds(0, 3)
    trained = {
        name: rewardsmith.train(
            task, name, seed=seeds[0], seeds=len(seeds), out=folder / name, workers=workers, **SHARED
        )
        for name in baselines
    }
    return {
        "task": task,
        "status": run.status,
        "rounds": run.rounds_done,
        "best": run.best and run.best.id,
        "confirmed": run.best and run.best.confirmed and asdict(run.best.confirmed),
        "candidates": [{key: getattr(c, key) for key in ("id", "status", "success", "score")} for c in run.candidates],
        "spent": {key: getattr(run.spent, key) for key in ("llm_calls", "env_steps", "cpu_seconds")},
        "random": run.baselines["random"].success,
        "baselines": {
            name: {key: value for key, value in asdict(result).items() if key not in ("run", "baselines", "ablation")}
            for name, result in trained.items()
        },
    }


def keep(figures: dict[str, Any], run: Path) -> None:
    home = EXAMPLES / figures["task"]
    shutil.rmtree(home / "replies", ignore_errors=True)
    (home / "reward.py").unlink(missing_ok=True)
    (home / "replies").mkdir(parents=True)
    for reply in run.glob("calls/*.reply.md"):
        shutil.copy(reply, home / "replies")
    if figures["best"]:
        shutil.copy(run / "candidates" / figures["best"] / "reward.py", home)
    (home / "figures.json").write_text(json.dumps(figures, indent=1) + "\n")


def rate(confirmed: dict[str, Any] | None) -> str:
    if not confirmed:
        return "none confirmed"
    return "{:.2f} ({:.2f} to {:.2f})".format(confirmed["success"], *confirmed["interval"])


def show(found: list[dict[str, Any]]) -> None:
    for family, (baselines, _) in FAMILIES.items():
        rows = [figures for figures in found if figures["task"].startswith(family)]
        if not rows:
            continue
        cells = [
            [
                f"`{row['task']}`",
                rate(row["confirmed"]),
                *(rate(row["baselines"][name]) for name in baselines),
                row["rounds"],
                f"{row['spent']['cpu_seconds'] / 60:.1f}",
            ]
            for row in rows
        ]
        sides = [[row["confirmed"] for row in rows], *([row["baselines"][name] for row in rows] for name in baselines)]
        means = [f"{fmean(each['success'] if each else 0.0 for each in side):.2f}" for side in sides]
        head = ["Task", "Ours", *(f"`{name}`" for name in baselines), "Rounds", "CPU min"]
        table(head, [*cells, ["Mean", *means, "", ""]])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*")
    parser.add_argument("--replay", action="store_true")
    parser.add_argument("--workers", type=int)
    flags = parser.parse_args()
    found = [] if flags.tasks else [json.loads(path.read_text()) for path in sorted(EXAMPLES.glob("*/figures.json"))]
    for task in flags.tasks:
        folder = ROOT / "runs" / ("replayed" if flags.replay else "evidence") / task
        model = f"replay/{EXAMPLES / task / 'replies'}" if flags.replay else "manual"
        if figures := experiment(task, model, folder, flags.workers):
            found.append(figures)
            if not flags.replay:
                keep(figures, folder / "search")
    show(found)
