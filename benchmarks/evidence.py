"""Search bundled tasks, train their baselines on the same fresh seeds, and keep what happened in `examples/TASK`.

`evidence.py TASK...` stops where a search waits for `manual` replies; give the same command again to go on.
`evidence.py --replay TASK...` takes the kept replies, and keeps nothing. With no task it prints the kept figures.
`evidence.py --only retrained TASK...` trains the kept reward on 5 seeds that nothing has used, with default settings.
It is clearly lower than its search if its interval ends below that search's confirmed success.

The protocol for the hard tasks:

- A search has default settings, so up to 3 rounds of 4 and a million steps a training, with `stop_at` 0.95 and exactly
  3 confirmation seeds. `native` trains on those seeds with the same settings. A search with no winner counts as 0.
- Nothing trained on the held-out tasks before their search, and nothing is changed for them after it.
- The winner then trains `--guided` on those seeds for at most 200,000 steps, as does `sparse`. The guide is the one
  that the search asked for, or if it asked for none, the one in `examples/guides`.
"""

import argparse
import json
import shutil
from dataclasses import asdict
from pathlib import Path
from statistics import fmean
from typing import Any

from measuring import ROOT, table, waiting

import rewardsmith
from rewardsmith.search.confirmation import fresh_seeds

EXAMPLES, STOP_AT = ROOT / "examples", 0.95
# Stopped early, these fell far short on fresh seeds, and were resumed with all their rounds.
ALL_ROUNDS = {"hopper-frontflip"}
TUNING = ("metaworld-push", "metaworld-pick-place", "metaworld-peg-insert-side")
HELD_OUT = ("metaworld-assembly", "metaworld-shelf-place", "metaworld-stick-pull")
HARD, GUIDED_STEPS = TUNING + HELD_OUT, 200_000
BASELINES = {("metaworld",): ["native", "sparse"], ("hopper", "ant"): [], ("highway", "craftax"): ["native"]}
# Neither changes a result. The second is for a machine that is busy with other work.
SHARED: dict[str, Any] = {"clips": 0, "sandbox.stall_seconds": 1800}
# The stored replies answer the results of searches with these steps, or else 500,000, and these retrials.
STEPS = {"ant-lie-down": 1_000_000, "ant-wave-leg": 250_000, "craftax-wood": 150_000, "highway-dense": 12_000}
STEPS |= {"hopper-backflip": 1_000_000, "hopper-forward": 400_000, "hopper-frontflip": 2_000_000}
RETRIED = {f"metaworld-{name}" for name in ("door-unlock", "drawer-open", "handle-press-side", "window-close")}


def protocol(task: str) -> dict[str, Any]:
    if task in HARD:
        return {"confirm_seeds": 3, **SHARED}
    return {"steps": STEPS.get(task, 500_000), "confirm_seeds": 3, "retrials": 2 * (task in RETRIED), **SHARED}


def search(task: str, model: str, out: Path, workers: int | None) -> dict[str, Any] | None:
    """The figures, or None while the search waits."""
    stop_at = None if task in ALL_ROUNDS else STOP_AT
    run = rewardsmith.run(task, model=model, out=out, workers=workers, stop_at=stop_at, **protocol(task))
    if run.status not in ("finished", "no-signal"):
        for prompt in waiting(out / "calls"):
            print(f"waiting: {prompt}", flush=True)
        print(f"{task}: {run.status}", flush=True)
        return None
    return {
        "status": run.status,
        "rounds": run.rounds_done,
        "best": run.best and run.best.id,
        "confirmed": run.best and run.best.confirmed and asdict(run.best.confirmed),
        "candidates": [{key: getattr(c, key) for key in ("id", "status", "success", "score")} for c in run.candidates],
        "spent": {key: getattr(run.spent, key) for key in ("llm_calls", "env_steps", "cpu_seconds")},
        "random": run.baselines["random"].success,
    }


def train(task: str, reward: str | Path, seeds: list[int], **settings: Any) -> dict[str, Any]:
    result = rewardsmith.train(task, reward, seed=seeds[0], seeds=len(seeds), **settings)
    return {key: value for key, value in asdict(result).items() if key not in ("run", "baselines", "ablation")}


def kept(task: str) -> dict[str, Any]:
    path = EXAMPLES / task / "figures.json"
    return json.loads(path.read_text()) if path.exists() else {}


def keep(task: str, part: str, figures: dict[str, Any], run: Path) -> None:
    home = EXAMPLES / task
    home.mkdir(exist_ok=True)
    if part == "search":
        shutil.rmtree(home / "replies", ignore_errors=True)
        (home / "reward.py").unlink(missing_ok=True)
        (home / "replies").mkdir()
        for reply in run.glob("calls/*.reply.md"):
            shutil.copy(reply, home / "replies")
        if (guide := run / "guide/guide.py").exists():
            shutil.copy(guide, home)
        if figures["best"]:
            shutil.copy(run / "candidates" / figures["best"] / "reward.py", home)
    (home / "figures.json").write_text(json.dumps(kept(task) | {part: figures}, indent=1) + "\n")


def rate(confirmed: dict[str, Any] | None) -> str:
    if not confirmed:
        return "none"
    return "{:.2f} ({:.2f} to {:.2f})".format(confirmed["success"], *confirmed["interval"])


def row(task: str, parts: dict[str, Any], baselines: list[str]) -> list[Any]:
    found = parts["search"]
    successes = {each["id"]: each["success"] for each in found["candidates"]}
    seeds = [f"{each['success']:.2f}" for each in found["confirmed"]["per_seed"]] if found["confirmed"] else []
    return [
        f"`{task}`",
        rate(found["confirmed"]),
        ", ".join(seeds),
        f"{successes[found['best']]:.2f}" if found["best"] else "",
        *(rate(parts.get(name)) for name in baselines),
        found["rounds"],
        f"{found['spent']['cpu_seconds'] / 60:.0f}",
    ]


def show(found: dict[str, dict[str, Any]]) -> None:
    for families, baselines in BASELINES.items():
        rows = {task: parts for task, parts in found.items() if task.startswith(families) and "search" in parts}
        if not rows:
            continue
        head = ["Task", "Confirmed", "By seed", "In the search", *(f"`{name}`" for name in baselines)]
        table([*head, "Rounds", "CPU min"], [row(task, parts, baselines) for task, parts in rows.items()])
        sides = {"Ours": [parts["search"]["confirmed"] or {"success": 0.0} for parts in rows.values()]}
        sides |= {name: [parts.get(name) for parts in rows.values()] for name in baselines}
        for name, side in sides.items():
            if all(side):
                print(f"{name}: mean {fmean(each['success'] for each in side):.3f}\n")
    again = {task: parts["retrained"] for task, parts in found.items() if "retrained" in parts}
    rows = [
        [f"`{task}`", rate(part), ", ".join(f"{each['success']:.2f}" for each in part["per_seed"])]
        for task, part in again.items()
    ]
    table(["Kept reward", "Success with default settings", "By seed"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*")
    parser.add_argument("--only", choices=["search", "native", "sparse", "guided", "retrained"])
    parser.add_argument("--replay", action="store_true")
    parser.add_argument("--workers", type=int)
    flags = parser.parse_args()
    found: dict[str, dict[str, Any]] = {task: {} for task in flags.tasks}
    for task in flags.tasks:
        model = f"replay/{EXAMPLES / task / 'replies'}" if flags.replay else "manual"
        baselines = [name for families, names in BASELINES.items() if task.startswith(families) for name in names]
        parts = ["search", *(["native", "guided"] if task in HARD else baselines)]
        for part in [flags.only] if flags.only else parts:
            out = ROOT / "runs" / ("replayed" if flags.replay else "evidence") / task / part
            where = {"out": out, "workers": flags.workers}
            if part == "search":
                figures = search(task, model, **where)
            elif part == "guided":
                guided = {"guide": EXAMPLES / task / "guide.py", "guided": True, "max_steps": GUIDED_STEPS}
                figures = train(task, EXAMPLES / task / "reward.py", fresh_seeds(0, 3), **where, **guided, **SHARED)
            elif part == "retrained":
                figures = train(task, EXAMPLES / task / "reward.py", fresh_seeds(4, 5), **where, **SHARED)
            else:
                figures = train(task, part, fresh_seeds(0, 3), **where, **protocol(task))
            if figures is None:
                break
            found[task][part] = figures
            if not flags.replay:
                keep(task, part, figures, out)
    show(found or {path.parent.name: kept(path.parent.name) for path in sorted(EXAMPLES.glob("*/figures.json"))})
