"""`sweep --dry-run`: the time, tokens and cost of cells, from one timed probe of each task."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ..errors import InputError
from ..prompts import Templates
from ..search.context import templates_of
from ..search.estimate import Estimate, Pace, Totals, estimate_at, measure_pace
from ..search.jobs import open_jobs
from ..search.progress import Listener
from ..workers.pool import Workers
from .plan import PlannedCell
from .runner import planned_steps


def estimate_cells(todo: Sequence[PlannedCell], workers: Workers, scratch: Path, listener: Listener) -> Totals:
    """Cells that have begun count in full."""
    timed: dict[tuple[str, ...], Pace] = {}
    templates: dict[str | None, Templates] = {}
    by_arm: dict[tuple[str, str], Estimate] = {}
    busy = longest = 0.0
    for each in todo:
        cell, task = each.cell, each.task
        # Only another kind of training is timed anew. The cell's other settings are applied to that pace.
        if (kind := (cell.task, task.train.algo, task.train.device, task.train.sim)) not in timed:
            listener.say(f"Timing {cell.task}")
            timed[kind] = _time(each, workers, scratch / str(len(timed)))
        task = replace(task, horizon=task.horizon or timed[kind].env.task.horizon)
        pace = replace(timed[kind], env=replace(timed[kind].env, task=task))
        seconds = pace.confirming_seconds if cell.baseline else pace.search_seconds
        busy += seconds(task, 1)
        # However many workers there are, the rounds of a search follow one another.
        longest = max(longest, seconds(task, workers.size))
        if not cell.baseline and (cell.task, cell.arm) not in by_arm:
            if task.search.prompts not in templates:
                templates[task.search.prompts] = templates_of(task)
            by_arm[cell.task, cell.arm] = estimate_at(pace, 1, templates[task.search.prompts])
    searches = [by_arm[each.cell.task, each.cell.arm] for each in todo if not each.cell.baseline]
    costs = [search.usd for search in searches]
    return Totals(
        workers=workers.size,
        wall_seconds=round(sum(pace.start_up for pace in timed.values()) + max(busy / workers.size, longest), 1),
        env_steps=sum(map(planned_steps, todo)),
        llm_calls=sum(search.llm_calls for search in searches),
        input_tokens=sum(search.input_tokens for search in searches),
        output_tokens=sum(search.output_tokens for search in searches),
        usd=None if None in costs else sum(cost or 0.0 for cost in costs),
    )


def _time(each: PlannedCell, workers: Workers, scratch: Path) -> Pace:
    try:
        with open_jobs(each.task, scratch, shared=workers) as jobs:
            return measure_pace(jobs, each.task)
    except InputError as error:
        raise InputError(error.code, f"The task {each.cell.task} cannot run. {error}") from None
