"""Running many members' training jobs as one, and storing each result as if its job had run alone."""

import shutil
import uuid
from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import replace
from typing import Any

from ..futures import after, ready
from ..workers.job import Job, JobFailed
from ..workers.store import RESULT, store
from .lab import ENV_FAULTS, Lab

Result = dict[str, Any]


def submit_together(lab: Lab, jobs: Sequence[Job]) -> list[Future[Result]]:
    """The `jobs` differ only in their members and files. Those with a stored result are not run again."""
    waiting = [job for job in jobs if not (job.into / RESULT).exists()]
    joined = dict(zip((job.into for job in waiting), _submit(lab, waiting), strict=True))
    return [joined.get(job.into) or lab.submit(job) for job in jobs]


def _submit(lab: Lab, jobs: Sequence[Job]) -> list[Future[Result]]:
    if not jobs:
        return []
    whole = _merged(lab, jobs)

    def deal(done: Future[Result]) -> Future[list[Future[Result]]]:
        error = done.exception()
        if len(jobs) > 1 and (isinstance(error, JobFailed) or getattr(error, "code", None) in ENV_FAULTS):
            # One member has hung, crashed or broken the simulator. Halving finds it, and spares the others.
            return ready([*_submit(lab, jobs[: len(jobs) // 2]), *_submit(lab, jobs[len(jobs) // 2 :])])
        share = done.result()["cpu_seconds"] / len(jobs)
        given = [{key: value for key, value in each.items() if value is not None} for each in done.result()["trials"]]
        results = [{**result, "cpu_seconds": share} for result in given]
        results[0] |= {key: value for key, value in done.result().items() if key.startswith("lost_")}
        for number, (job, result) in enumerate(zip(jobs, results, strict=True)):
            store(result, whole.into / str(number), job.into)
        shutil.rmtree(whole.into)
        return ready(list(map(ready, results)))

    dealt = after(lab.submit(whole), deal)

    def own(number: int) -> Future[Result]:
        return after(dealt, lambda done: done.result()[number])

    return list(map(own, range(len(jobs))))


def _merged(lab: Lab, jobs: Sequence[Job]) -> Job:
    def report(steps: float) -> None:
        for job in jobs:
            if job.on_progress:
                job.on_progress(steps)

    return Job(
        replace(
            jobs[0].call, args={**jobs[0].call.args, "trials": [t for job in jobs for t in job.call.args["trials"]]}
        ),
        lab.scratch / f"together-{uuid.uuid4().hex}",
        {f"{name}-{number}": path for number, job in enumerate(jobs) for name, path in job.inputs.items()},
        on_progress=report,
    )
