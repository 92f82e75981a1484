"""Taking rewards through the stages of their training, each of which is a job."""

from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from ..analyzer import jobs as analyzer
from ..data.metrics import TrainingLog
from ..errors import Finding, InputError
from ..futures import after, gathered, ready
from ..reward.spec import RewardSpec
from ..rl.config import resolve_config, trains_together
from ..rl.jobs import train
from ..rl.runner import TrialState
from ..runs.layout import ANALYSIS, COMBINER, PEAK_POLICY, STAGE_FILES
from ..serialize import from_json
from ..workers.job import Job, JobFailed
from .lab import ENV_FAULTS, Lab, stopped
from .together import submit_together


@dataclass(frozen=True)
class Training:
    """A reward (source, or a baseline's name) on its way through the stages. A `fault` ends it.

    `start` is the file of a policy to start from, in place of a random one. `without` is a term to leave out.
    """

    reward: str
    seed: int
    folder: Path
    start: Path | None = None
    stages: int = 0
    record: TrainingLog = field(default_factory=TrainingLog)
    steps: int = 0
    fault: Finding | None = None
    without: str | None = None

    @property
    def latest(self) -> Path:
        return self.folder / f"stage-{self.stages}"


def advance(
    lab: Lab, trainings: Sequence[Training], peak: bool = False, until: float | None = None
) -> list[Future[Training]]:
    """Train one more stage, which ends where the race's does, or at the share `until` of the budget.

    The `trainings` have come equally far. The population trainer takes them all in one job. The race's last stage ends
    with held-out episodes, which with `peak` the best checkpoint of the whole training plays too.
    """
    jobs = [_job(lab, training, peak, until) for training in trainings]
    groups = [jobs] if trains_together(lab.env.task) else [[job] for job in jobs]
    running = [future for group in groups for future in submit_together(lab, group)]
    return [after(done, partial(_read, each, job)) for done, each, job in zip(running, trainings, jobs, strict=True)]


def train_fully(lab: Lab, trainings: Sequence[Training]) -> list[Training]:
    """All the stages, and then an evaluation on held-out episodes."""
    groups = [trainings] if trains_together(lab.env.task) else [[training] for training in trainings]
    return [training for rest in [_finish(lab, group) for group in groups] for training in rest.result()]


def _finish(lab: Lab, group: Sequence[Training]) -> Future[Sequence[Training]]:
    going = [training for training in group if not training.fault and training.stages < len(lab.shares)]
    if not going:
        return ready(group)

    def go_on(done: Future[list[Training]]) -> Future[Sequence[Training]]:
        further = {training.folder: training for training in done.result()}
        return _finish(lab, [further.get(training.folder, training) for training in group])

    return after(gathered(advance(lab, going, peak=True)), go_on)


def _job(lab: Lab, training: Training, peak: bool, until: float | None) -> Job:
    env = lab.env
    state = TrialState(
        RewardSpec(training.reward, env.task.parts.combiner, training.without), training.seed, training.record
    )
    holdout = until is None and training.stages + 1 == len(lab.shares)
    call = train(
        env,
        resolve_config(env, env.task.train.defaults > 1),
        [state],
        until or lab.shares[training.stages],
        holdout,
        peak,
    )
    inputs = {"previous": training.latest} if training.stages else {"start": training.start} if training.start else {}
    into, reached = (
        replace(training, stages=training.stages + 1).latest,
        partial(lab.meter.reached, str(training.folder)),
    )
    return Job(call, into, inputs, on_progress=reached)


def _read(training: Training, job: Job, done: Future[dict[str, Any]]) -> Future[Training]:
    error = done.exception()
    if isinstance(error, JobFailed):
        return ready(replace(training, fault=stopped(error)))
    # An env that raises too often would decide the race, by which rewards lead to its fault. So the run stops.
    if isinstance(error, InputError) and error.code in ENV_FAULTS and error.code != "env-error":
        return ready(replace(training, fault=Finding(error.code, error.message)))
    result = done.result()
    steps = training.steps + result["env_steps"]
    if job.on_progress:
        job.on_progress(steps)
    if result.get("finding"):
        return ready(replace(training, steps=steps, fault=Finding(**result["finding"])))
    for name in (*STAGE_FILES, COMBINER, PEAK_POLICY) if training.stages else ():
        (training.latest / name).unlink(missing_ok=True)
    return ready(
        replace(training, stages=training.stages + 1, steps=steps, record=from_json(TrainingLog, result["record"]))
    )


def analyse(lab: Lab, training: Training) -> Future[dict[str, Any]]:
    call = analyzer.analyse(lab.env, RewardSpec(training.reward, lab.env.task.parts.combiner), training.record)
    inputs = {name: training.latest / name for name in STAGE_FILES}
    analysing = lab.submit(Job(call, training.folder / ANALYSIS, inputs))

    def read(done: Future[dict[str, Any]]) -> Future[dict[str, Any]]:
        error = done.exception()
        return ready({"finding": stopped(error).to_dict()}) if isinstance(error, JobFailed) else done

    return after(analysing, read)
