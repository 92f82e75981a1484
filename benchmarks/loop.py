"""Whether feedback beats sampling, at equal steps, on tasks where most first rewards fail.

`loop.py pilot TASK...` trains six first rewards, and `loop.py search TASK...` runs the three methods. Both take the
replies that are kept in `examples/loop`, and list the prompts that still wait for one through `manual`.
`loop.py retrain TASK...` then trains the searches' rewards on other seeds. With no arguments it prints the kept
figures. Those are never replaced: to measure a task again, remove its file from `examples/loop/figures`.

The protocol:

- A first reward succeeds if its training ends at 0.5 or more. A pilot's steps are halved, up to twice, while two or
  more of its six succeed. They are doubled once if none reaches 0.1.
- A task qualifies if fewer than two succeed and one reaches 0.1. KeyCorridor takes part whatever its pilot shows.
  The first two of each list that qualify are searched, and if too few do, the others follow in their order.
- Each search trains 9 candidates in full. The three methods of a repeat share their first three replies, which answer
  the prompts of `best-of-n`. All searches of a task share the replies that write its guide.
- The result of a search is the confirmed success of its winner on 3 fresh seeds, as a sweep's table counts it.
- The loop may be changed after searches of the tuning tasks. It is fixed before any held-out task is searched.
- The last six rewards of each search train once more, on seeds that no search used, and the same for every method.
  This compares revised rewards with sampled ones, apart from the luck of picking a winner. It was added after the
  searches of the tuning tasks. A reward that was refused counts as 0.
- `loop.py attempt NAME TASK...` searches with a changed `default`, on the same first replies, seeds and steps. Attempts
  are made on KeyCorridor, the swimmer and the walker. One that leads `best-of-n` there by 0.2 goes on to new held-out
  tasks. The code of any other is taken out again, and its figures are kept.

A second study stands beside that one, whose tasks were hard mainly for lack of steps. It differs in these points:

- Every training has 300,000 steps. A task qualifies if fewer than two of its six first rewards succeed, even if none
  gets anywhere. If too few qualify, those with the fewest successes follow.
- It leaves out `eureka`, and the training on other seeds.
"""

import json
import shutil
import sys
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import tomlkit
from measuring import ROOT, table, waiting

import rewardsmith
from rewardsmith.runs.summary import CandidateSummary
from rewardsmith.stats.intervals import t_interval
from rewardsmith.sweeps.cells import Cell, read_cells, read_result

KEPT, WORK = ROOT / "examples/loop", ROOT / "runs/loop"
# Each task's steps before its pilot has changed them.
TUNING = {"minigrid-keycorridor": 120_000, "cheetah-stand": 100_000, "swimmer": 60_000}
HELD_OUT = {"walker-hop": 100_000, "drone-hover": 120_000, "pusher": 60_000}
SECOND_TUNING = ("cheetah-stand", "cartpole-loop", "hopper-jump", "walker-arabesque")
SECOND_HELD_OUT = ("cheetah-somersault", "walker-crouch", "hopper-backward", "pusher")
SECOND, SECOND_STEPS = SECOND_TUNING + SECOND_HELD_OUT, 300_000
METHODS = {"best-of-n": (1, 9), "default": (3, 3), "eureka": (3, 3)}
REPEATS, PILOTS, SHARED = 3, 6, "r1c[1-3]-a*.reply.md"
SEARCH = {"cuts": [], "retrials": 0, "confirm_seeds": 3}
ATTEMPTED = ("minigrid-keycorridor", "swimmer", "walker-hop")
# The settings that each attempt changes. One with none needs its own code.
ATTEMPTS: dict[str, dict[str, int]] = {"retrials": {"candidates": 2, "retrials": 1}, "new-seeds": {}, "motion": {}}


def copy(replies: Iterable[Path], folder: Path) -> bool:
    """Whether any was new there."""
    new = [path for path in replies if not (folder / path.name).exists()]
    for path in new:
        folder.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, folder)
    return bool(new)


def exchange(task: str, calls: Path, own: str, first: str | None = None) -> bool:
    """Keep a run's new replies, and give it those that it lacks. Returns whether it got any."""
    home = KEPT / "replies" / task
    copy(calls.glob("guide-*.reply.md"), home)
    copy(calls.glob("r*.reply.md"), home / own)
    shared = (home / first).glob(SHARED) if first else []
    return copy([*(home / own).glob("*.reply.md"), *home.glob("*.reply.md"), *shared], calls)


def source(task: str) -> str:
    return str(path) if (path := KEPT / "tasks" / f"{task}.toml").exists() else task


def figures(task: str) -> dict[str, Any]:
    return json.loads(path.read_text()) if (path := KEPT / "figures" / f"{task}.json").exists() else {"pilots": {}}


def keep(task: str, found: dict[str, Any]) -> None:
    (KEPT / "figures").mkdir(exist_ok=True)
    (KEPT / "figures" / f"{task}.json").write_text(json.dumps(found, indent=1) + "\n")


def piloted_steps(task: str) -> int:
    """The steps that the pilots have settled on, or else those of the next pilot."""
    if task in SECOND:
        return SECOND_STEPS
    pilots, steps = figures(task)["pilots"], (first := (TUNING | HELD_OUT)[task])
    while rates := pilots.get(str(steps)):
        if sum(rate >= 0.5 for rate in rates) >= PILOTS / 3 and first / 4 < steps <= first:
            steps //= 2
        elif max(rates) < 0.1 and steps == first:
            steps *= 2
        else:
            break
    return steps


def pilot(task: str) -> list[Path]:
    while str(steps := piloted_steps(task)) not in (found := figures(task))["pilots"]:
        out = WORK / task / f"pilot-{steps}"
        settings = {"method": "best-of-n", "candidates": PILOTS, "confirm_seeds": 1, "clips": 0, "seed": REPEATS}
        run = rewardsmith.run(source(task), model="manual", out=out, algo="ppo", steps=steps, **settings)
        if exchange(task, out / "calls", "pilot") and run.status == "waiting":
            continue
        if run.status == "waiting":
            return waiting(out / "calls")
        found["pilots"][str(steps)] = [candidate.success or 0.0 for candidate in run.candidates]
        keep(task, found)
    return []


def method_file(task: str, name: str) -> str:
    rounds, candidates = METHODS[name]
    recipe = {"extends": name, "search": {"rounds": rounds, "candidates": candidates}}
    (WORK / task / f"{name}.toml").write_text(tomlkit.dumps(recipe))
    return f"{name}.toml"


def sweep(task: str, methods: Iterable[str], settings: dict[str, Any], attempt: str = "") -> list[Path]:
    """Run the repeats of each method as far as the replies go. An attempt's figures are kept under its own name."""
    (out := WORK / task / (attempt or "sweep")).parent.mkdir(parents=True, exist_ok=True)
    grid = {"tasks": [source(task)], "methods": [method_file(task, name) for name in methods], "models": ["manual"]}
    grid |= {"repeats": REPEATS, "train": {"algo": "ppo", "steps": piloted_steps(task)}, "search": SEARCH | settings}
    (path := out.with_suffix(".toml")).write_text(tomlkit.dumps(grid))
    while True:
        swept = rewardsmith.sweep(path, out=out)
        cells = {out / "cells" / cell.name / "calls": cell for cell in read_cells(out)}
        places = [(calls, f"{attempt or c.method}/r{c.repeat}", f"best-of-n/r{c.repeat}") for calls, c in cells.items()]
        if not sum(exchange(task, *place) for place in places) or swept.complete:
            break
    if swept.complete:
        searches: dict[str, list[dict[str, Any]]] = {}
        for r in (read_result(out, cell) for cell in cells.values()):
            own = {"success": r.success, "from": r.source, "by_round": r.progress, "cpu_seconds": r.spent.cpu_seconds}
            searches.setdefault(attempt or str(r.cell.method), []).append(own)
        keep(task, figures(task) | {"searches": searches | figures(task).get("searches", {})})
    # The first replies come from `best-of-n` alone.
    shared = [(c.method != "best-of-n", path) for calls, c in cells.items() for path in waiting(calls)]
    return [path for borrows, path in shared if not (borrows and path.match("r1c[1-3]-a0.*"))]


def search(task: str) -> list[Path]:
    return sweep(task, ["best-of-n", "default"] if task in SECOND else METHODS, {})


def attempt(name: str, task: str) -> list[Path]:
    return sweep(task, ["default"], ATTEMPTS[name], name)


def retrain(task: str) -> list[Path]:
    out, found = WORK / task / "sweep", figures(task)
    if "retrained" in found["searches"]["default"][0]:
        return []

    def success(cell: Cell, at: int, candidate: CandidateSummary) -> float:
        if candidate.status not in ("trained", "duplicate") or not candidate.reward_path:
            return 0.0
        settings = {"algo": "ppo", "steps": piloted_steps(task), "critic.explore_steps": 0, "workers": 1}
        seed, folder = 100 * (cell.repeat + 1) + at, WORK / task / "retrained" / cell.name / candidate.id
        return rewardsmith.train(source(task), candidate.reward_path, seed=seed, out=folder, **settings).success or 0.0

    with ThreadPoolExecutor(2) as pool:
        for cell in read_cells(out):
            later = rewardsmith.show(out / "cells" / cell.name).candidates[3:]
            rates = pool.map(success, [cell] * len(later), range(len(later)), later)
            found["searches"][cell.method][cell.repeat] |= {"later": [c.success or 0.0 for c in later]}
            found["searches"][cell.method][cell.repeat] |= {"retrained": list(rates)}
    keep(task, found)
    return []


def mean_results(tasks: Sequence[str], name: str, key: str) -> np.ndarray:
    return np.array([np.mean(each[key]) for task in tasks for each in figures(task)["searches"][name]])


def lead(tasks: Sequence[str], name: str, key: str) -> str:
    """Over `best-of-n`, paired by task and repeat."""
    gaps = mean_results(tasks, name, key) - mean_results(tasks, "best-of-n", key)
    return "{:+.2f} ({:+.2f} to {:+.2f})".format(gaps.mean(), *t_interval(list(gaps)))


def show_study(tuning: Sequence[str], held_out: Sequence[str]) -> None:
    groups = {"Tuning": tuning, "Held out": held_out, "All": [*tuning, *held_out]}
    groups = {name: [task for task in tasks if "searches" in figures(task)] for name, tasks in groups.items()}
    if not (searches := {task: figures(task)["searches"] for task in groups["All"]}):
        return
    names = [name for name in METHODS if all(name in each for each in searches.values())]
    rows = [
        [task, *(", ".join(f"{each['success']:.2f}" for each in searches[task][name]) for name in names)]
        for task in searches
    ]
    table(["Confirmed success by repeat", *names], rows)
    titles = {"success": "winner", "later": "last six, in the search", "retrained": "last six, on other seeds"}
    for key in (key for key in titles if all(key in each["default"][0] for each in searches.values())):
        rows = [
            [group, *(f"{mean_results(tasks, name, key).mean():.2f}" for name in names)]
            + [lead(tasks, name, key) for name in names[1:]]
            for group, tasks in ({task: [task] for task in searches} | groups).items()
            if tasks
        ]
        table([f"Success of the {titles[key]}", *names, *(f"Lead of {name}" for name in names[1:])], rows)


def show() -> None:
    tasks = dict.fromkeys([*TUNING, *HELD_OUT, *SECOND])
    pilots = [(task, *pilot) for task in tasks for pilot in figures(task)["pilots"].items()]
    rows = [[task, f"{int(steps):,}", ", ".join(f"{r:.2f}" for r in rates)] for task, steps, rates in pilots]
    table(["Pilot", "Steps", "Success of six first rewards"], rows)
    show_study(*([task for task in tasks if task not in SECOND] for tasks in (TUNING, HELD_OUT)))
    show_study(SECOND_TUNING, SECOND_HELD_OUT)
    tried = [
        [name, *(f"{mean_results([task], name, 'success').mean():.2f}" for task in ATTEMPTED)]
        for name in figures(ATTEMPTED[0])["searches"]
        if all(name in figures(task)["searches"] for task in ATTEMPTED)
    ]
    table(["Attempt", *ATTEMPTED, "Lead"], [[*row, lead(ATTEMPTED, row[0], "success")] for row in tried])


if __name__ == "__main__":
    command, *tasks = sys.argv[1:] or [""]
    steps = {"pilot": pilot, "search": search, "retrain": retrain}
    step = partial(attempt, tasks.pop(0)) if command == "attempt" else steps.get(command)
    if step is None:
        show()
    else:
        for prompt in (prompt for task in tasks for prompt in step(task)):
            print(f"waiting: {prompt}", flush=True)
