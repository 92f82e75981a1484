"""Search bundled tasks, train their baselines on the same fresh seeds, and keep what happened in `examples/TASK`.

`evidence.py TASK...` lists the prompts that wait for `manual` replies; give the same command again to go on.
`evidence.py --replay TASK...` takes the kept replies, and keeps nothing. With no task it prints the kept figures.
A figure that is kept is never measured again, unless it is a replay.

The protocol for the hard tasks:

- A search has default settings, so up to 3 rounds of 4 and a million steps a training, with `stop_at` 0.95 and exactly
  3 confirmation seeds. `native` trains on those seeds with the same settings. A search with no winner counts as 0.
- Nothing trained on the held-out tasks before their search, and nothing is changed for them after it.
- The winner then trains `--guided` on those seeds for at most 200,000 steps, as does `sparse`. The guide is the one
  that the search asked for.

The other tasks were searched with the first release. The protocol for whether their results hold:

- `--only retrained` trains the kept reward on 5 seeds that nothing has used, with default settings. It is clearly lower
  than its search if its interval ends below that search's confirmed success.
- `hopper-backflip/second` and `hopper-frontflip/second` search for each flip again, from nothing. They have default
  settings, `stop_at` 0.95 and exactly 5 confirmation seeds. The aim is a confirmed success of 0.9.
"""

import argparse
import json
import shutil
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from pathlib import Path
from statistics import fmean
from typing import Any

from measuring import ROOT, table, waiting

import rewardsmith
from rewardsmith.search.confirmation import fresh_seeds

Figures = dict[str, Any]

EXAMPLES, STOP_AT, GUIDED_STEPS = ROOT / "examples", 0.95, 200_000
TUNING = ("metaworld-push", "metaworld-pick-place", "metaworld-peg-insert-side")
HELD_OUT = ("metaworld-assembly", "metaworld-shelf-place", "metaworld-stick-pull")
HARD, SECOND = TUNING + HELD_OUT, "/second"
# Neither changes a result. The second is for a machine that is busy with other work.
SHARED: dict[str, Any] = {"clips": 0, "sandbox.stall_seconds": 1800}

# The first release's replies answer the results of PPO with these steps, or else 500,000, and these retrials.
STEPS = {"ant-lie-down": 1_000_000, "ant-wave-leg": 250_000, "craftax-wood": 150_000, "highway-dense": 12_000}
STEPS |= {"hopper-backflip": 1_000_000, "hopper-forward": 400_000, "hopper-frontflip": 2_000_000}
RETRIED = {f"metaworld-{name}" for name in ("door-unlock", "drawer-open", "handle-press-side", "window-close")}


def protocol(task: str) -> dict[str, Any]:
    if task in HARD or task.endswith(SECOND):
        return {"confirm_seeds": 3 if task in HARD else 5, **SHARED}
    fixed = {"algo": "ppo", "steps": STEPS.get(task, 500_000), "retrials": 2 * (task in RETRIED)}
    return {"confirm_seeds": 3, **fixed, **SHARED}


def search(task: str, replay: bool, out: Path, workers: int | None) -> Figures | None:
    """The figures, or None while the search waits."""
    settings: dict[str, Any] = {"model": "manual", "stop_at": STOP_AT}
    if replay:
        # It may take another course, so it gets only the rounds that have replies.
        settings |= {"model": f"replay/{EXAMPLES / task / 'replies'}", "rounds": kept(task)["search"]["rounds"]}
    run = rewardsmith.run(task.removesuffix(SECOND), out=out, workers=workers, **settings, **protocol(task))
    if run.status not in ("finished", "no-signal"):
        print("\n".join(f"waiting: {prompt}" for prompt in waiting(out / "calls")) or run.message, flush=True)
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


def train(task: str, part: str, out: Path, workers: int | None) -> Figures:
    home = EXAMPLES / task
    guided = {"guide": home / "guide.py", "guided": True, "max_steps": GUIDED_STEPS}
    reward, seeds, settings = {
        "native": ("native", fresh_seeds(0, 3), protocol(task)),
        "guided": (home / "reward.py", fresh_seeds(0, 3), guided | SHARED),
        "retrained": (home / "reward.py", fresh_seeds(4, 5), SHARED),
    }[part]
    settings = settings | {"seed": seeds[0], "seeds": len(seeds), "out": out, "workers": workers}
    result = rewardsmith.train(task.removesuffix(SECOND), reward, **settings)
    return {key: value for key, value in asdict(result).items() if key not in ("run", "baselines", "ablation")}


def kept(task: str) -> Figures:
    path = EXAMPLES / task / "figures.json"
    return json.loads(path.read_text()) if path.exists() else {}


def keep(task: str, part: str, figures: Figures, run: Path) -> None:
    home = EXAMPLES / task
    (home / "replies").mkdir(parents=True, exist_ok=True)
    if part == "search":
        for reply in run.glob("calls/*.reply.md"):
            shutil.copy(reply, home / "replies")
        for code in [*run.glob("guide/guide.py"), *run.glob(f"candidates/{figures['best']}/reward.py")]:
            shutil.copy(code, home)
    (home / "figures.json").write_text(json.dumps(kept(task) | {part: figures}, indent=1) + "\n")


def measure(task: str, parts: Iterable[str], replay: bool, workers: int | None) -> Figures:
    found = {} if replay else kept(task)
    for part in (part for part in parts if part not in found):
        out = ROOT / "runs" / ("replayed" if replay else "evidence") / task / part
        figures = search(task, replay, out, workers) if part == "search" else train(task, part, out, workers)
        if figures is None:
            break
        found[part] = figures
        if not replay:
            keep(task, part, figures, out)
    return found


def described(figures: Figures | None) -> str:
    """The success with its interval, each seed's, and the steps of a training."""
    if not figures:
        return ""
    seeds = ", ".join(f"{each['success']:.2f}" for each in figures["per_seed"])
    steps = fmean(each.get("env_steps") or 0 for each in figures["per_seed"])
    rate = "{:.2f} ({:.2f} to {:.2f})".format(figures["success"], *figures["interval"])
    return f"{rate}: {seeds}" + f"; {steps:,.0f} steps" * bool(steps)


def columns(parts: Figures) -> dict[str, Figures | None]:
    return {
        "Search": parts.get("search", {}).get("confirmed"),
        "`native`": parts.get("native"),
        "Guided": parts.get("guided"),
        "Guided `sparse`": parts.get("guided", {}).get("sparse"),
        "Retrained": parts.get("retrained"),
    }


def show(found: dict[str, Figures], tasks: Sequence[str]) -> None:
    rows = {task: columns(found[task]) for task in tasks}
    names = [name for name in columns({}) if any(row[name] for row in rows.values())]
    if names:
        table(["Task", *names], [[task, *(described(row[name]) for name in names)] for task, row in rows.items()])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*")
    parser.add_argument("--only", choices=["search", "native", "guided", "retrained"])
    parser.add_argument("--replay", action="store_true")
    parser.add_argument("--workers", type=int)
    flags = parser.parse_args()
    stored = sorted(path.parent.relative_to(EXAMPLES).as_posix() for path in EXAMPLES.rglob("figures.json"))
    found = {} if flags.tasks else {task: kept(task) for task in stored}
    for task in flags.tasks:
        parts = ["search", "native", "guided"] if task in HARD else ["search"]
        found[task] = measure(task, [flags.only] if flags.only else parts, flags.replay, flags.workers)
    show(found, [task for task in HARD if task in found])
    show(found, [task for task in found if task not in HARD])
