"""`estimate`, which is `run --dry-run`."""

from dataclasses import replace
from typing import Any

from ..llm.calls import default_model, split_model
from ..search.estimate import Estimate, estimate_search
from ..search.guided import require_guide_source
from ..search.jobs import temporary_jobs
from ..task.method import takes_a_model
from .inputs import StrPath, TaskLike, resolve, starting_point


def estimate(
    task: TaskLike | None = None, *, start_from: StrPath | None = None, guide: StrPath | None = None, **settings: Any
) -> Estimate:
    """The time, tokens and cost that `run` would take with the same arguments. It calls no model and keeps nothing."""
    with resolve(task, settings) as resolved, temporary_jobs(given := resolved.task) as jobs:
        start = starting_point(start_from, guide, given)
        model = (given.search.model or default_model()[0]) if takes_a_model(given) else "builtin"
        split_model(model)
        given = replace(given.updated("search", model=model), probed=start.probed)
        require_guide_source(given, start.guide is not None, searching=True)
        return estimate_search(jobs, given, start.more_trainings(given), start.guide)
