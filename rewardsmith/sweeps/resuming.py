"""Matching planned cells with the runs that a sweep's folder holds, so that old and new results compare."""

import json
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..rl.config import settings_for
from ..runs.folder import RunFolder
from ..runs.layout import stages
from ..runs.task_files import mended_files
from ..task.settings import Task
from .cells import DONE, run_folders
from .plan import PlannedCell, Settings
from .spec import changes_no_result, flattened

_MOST_NAMED = 10
_GUIDE, _ALGO = "search.guide_attempts", "train.algo"
_ONCE_CONFIRMING = 3
_LIMIT, _ONCE_LIMIT = "llm.max_output_tokens", 16_000
_ONCE_BUNDLED = [f"train.{key}" for key in ("envs", "rollout", "minibatch", "epochs", "entropy", "log_std")]


@dataclass(frozen=True)
class Plan:
    """The cells, and the `runs` so far. `stale` ones failed under other settings before any work, and start again."""

    cells: list[PlannedCell]
    runs: dict[str, RunFolder]
    stale: set[str]

    def is_done(self, each: PlannedCell) -> bool:
        return each.cell.name in self.runs and self.runs[each.cell.name].state.status in DONE


def plan_in(dir: Path, planned: list[PlannedCell]) -> Plan:
    """Give each cell the folder that already holds it, and refuse to go on with one that has changed."""
    runs, stored = _read_runs(dir)
    planned = _keeping_budgets(planned, runs.values())
    by_coordinates = defaultdict(list)
    for name, run in runs.items():
        by_coordinates[repr(run.header.get("cell"))].append(name)
    wanted = [_fingerprint(json.loads(json.dumps(each.task.to_dict())), each.header) for each in planned]

    def held_in(name: str, each: PlannedCell, own: Settings) -> Settings:
        """A cell that began before there were guides never asks for one, whatever its method now sets.

        One that began under `ppo`, which was the default, is the cell that `auto` stands for. One on a bundled task
        keeps the hyperparameters which that had. The former default limit on a reply stands for today's.
        """
        exempt = runs[name].header.get("before_guides") and _GUIDE not in each.cell.varied
        held = stored[name] | ({_GUIDE: own.get(_GUIDE)} if exempt and _GUIDE in stored[name] else {})
        if runs[name].header.get("before_format_6") and not each.resolved.home:
            held |= {key: None for key in _ONCE_BUNDLED if own.get(key) is None and key not in each.cell.varied}
        if held.get(_LIMIT) == _ONCE_LIMIT and own.get(_LIMIT) is None:
            held[_LIMIT] = None
        is_ppo = {held[_ALGO], own[_ALGO]} == {"ppo", "auto"} and runs[name].algo == "ppo"
        return held | ({_ALGO: own[_ALGO]} if is_ppo and _ALGO not in each.cell.varied else {})

    # A setting that moved into [vary] can change the name that a cell would be given, so its folder is looked for.
    found = []
    for each, own in zip(planned, wanted, strict=True):
        names = (each.cell.name, *by_coordinates[repr(each.header["cell"])])
        found.append(next((name for name in names if name in stored and held_in(name, each, own) == own), None))
    taken, named, changed = set(found), [], {}
    planned = _keeping_ppo(planned, [runs.get(name or "") for name in found])
    for each, own, held in zip(planned, wanted, found, strict=True):
        name = held or (each.full_name if each.cell.name in taken else each.cell.name)
        named.append(replace(each, cell=replace(each.cell, name=name)))
        if name in stored:
            before = held_in(name, each, own)
            keys = sorted(key for key in {*own, *before} if own.get(key) != before.get(key))
            project, home = runs[name].project, Path(each.task.folder)
            files = {*project.changed(home), *project.missing(home)} - mended_files(runs[name], home)
            if keys := [*keys, *sorted(files)]:
                changed[name] = keys
    stale = {name for name in changed if _did_no_work(runs[name])}
    if refused := {name: keys for name, keys in changed.items() if name not in stale}:
        raise _changed(dir, refused)
    return Plan(named, runs, stale)


def _keeping_budgets(planned: list[PlannedCell], runs: Iterable[RunFolder]) -> list[PlannedCell]:
    """Where a task's cells began before steps and seeds were chosen as a search goes, all keep those numbers."""
    old = defaultdict(list)
    for run in (run for run in runs if run.header.get("before_format_6")):
        old[(run.header.get("cell") or {}).get("task")].append(run.stored_task)

    def kept(each: PlannedCell, before: list[Task]) -> PlannedCell:
        task, search = each.task, each.task.search
        if (
            each.resolved.task.train.steps == "auto"
            and not {"train.steps", "train.max_steps"} & each.cell.varied.keys()
        ):
            task = task.updated("train", steps=before[0].train.steps, max_steps=None)
        # Some bundled tasks had retrials, over any recipe's.
        if search.retrials is None or not (
            search.retrials or each.resolved.home or "search.retrials" in each.cell.varied
        ):
            searched = [one.search.retrials or 0 for one in before if one.search.model and not each.cell.baseline]
            task = task.updated("search", retrials=min(searched, default=0))
        return replace(each, task=task.updated("search", confirm_seeds=search.confirm_seeds or _ONCE_CONFIRMING))

    return [kept(each, old[each.cell.task]) if old[each.cell.task] else each for each in planned]


def _keeping_ppo(planned: list[PlannedCell], runs: list[RunFolder | None]) -> list[PlannedCell]:
    """A task's new cells train with PPO if its old ones do so without the probe's say, so that all of them compare."""
    free = [each.task.train.algo == "auto" and settings_for(each.task).algo == "ppo" for each in planned]
    tasks = {
        each.cell.task
        for each, run, is_free in zip(planned, runs, free, strict=True)
        if is_free and run and (run.header.get("before_format_6") or run.stored_task.train.algo == "ppo")
    }
    return [
        replace(each, task=each.task.updated("train", algo="ppo")) if is_free and each.cell.task in tasks else each
        for each, is_free in zip(planned, free, strict=True)
    ]


def _read_runs(dir: Path) -> tuple[dict[str, RunFolder], dict[str, dict[str, Any]]]:
    """Each cell's run and its fingerprint, by name."""
    runs, stored = {}, {}
    for path in run_folders(dir):
        try:
            run = RunFolder(path)
            stored[path.name] = _fingerprint(run.stored_task.to_dict(), run.header)
        except (InputError, KeyError, TypeError, AttributeError):
            continue  # A damaged cell fails when its turn comes, and the rest go on.
        runs[path.name] = run
    return runs, stored


def _fingerprint(task: Settings, header: Settings) -> dict[str, Any]:
    """All that a cell's result depends on but its files. The header stands for the model, templates and guide."""
    unread = ("goal", "llm.", "critic.") if (header.get("cell") or {}).get("baseline") else ()
    settings = {key: v for key, v in flattened(task) if _affects_result(key) and not key.startswith(unread)}
    return settings | {key: header.get(key) for key in ("cell", "prompts", "guide")}


def _affects_result(key: str) -> bool:
    # Without a field's `truncate` there is the same result, or none.
    truncates = key.startswith("fields.") and key.endswith(".truncate")
    return not (changes_no_result(key) or truncates or key in ("folder", "search.model", "search.prompts"))


def _did_no_work(run: RunFolder) -> bool:
    trials = [record.parent for record in run.paths.candidate_records()]
    trained = run.paths.seed_trials("candidates") or any(stages(trial, done=False) for trial in trials)
    return run.state.status == "failed" and not (trained or run.paths.has_replies())


def _changed(dir: Path, cells: dict[str, list[str]]) -> InputError:
    lines = [f"\n  {name}: {', '.join(keys)}" for name, keys in list(cells.items())[:_MOST_NAMED]]
    more = f"\n  and {len(cells) - _MOST_NAMED:,} more" if len(cells) > _MOST_NAMED else ""
    return InputError(
        "changed-task",
        f"These cells of {dir} began with other settings or files, so their results would not compare with new ones:"
        f"{''.join(lines)}{more}\nUndo the change, list both values under [vary], choose another --out, or delete "
        f"their folders from {dir / 'cells'}.",
    )
