"""Taking one reward through the stages of its training, each of which is a job."""

from concurrent.futures import Future
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from ..core.combiners import COMBINERS
from ..core.errors import InputError
from ..core.findings import Finding
from ..core.futures import after, ready
from ..core.records import Record
from ..runs.layout import ANALYSIS, COMBINER, STAGE_FILES, START_POLICY
from ..trainer.plan import plan_for
from ..workers.job import Job, JobFailed
from .lab import Lab, stopped

# Faults in training that no reward is to blame for.
ENV_FAULTS = ("env-error", "diverged", "bad-field", "bad-task")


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
    record: Record = field(default_factory=Record)
    steps: int = 0
    fault: Finding | None = None
    without: str | None = None

    @property
    def latest(self) -> Path:
        return self.folder / f"stage-{self.stages}"


def advance(lab: Lab, training: Training, holdout: bool = False, until: float | None = None) -> Future[Training]:
    """Train one more stage, which ends where the race's does, or at the share `until` of the budget."""
    env = lab.env
    args = {
        "task": env.task.to_dict(),
        "fields": env.names,
        "plan": asdict(plan_for(env)),
        "reward": training.reward,
        "without": training.without,
        "seed": training.seed,
        "record": asdict(training.record),
        "until": until or lab.shares[training.stages],
        "holdout": holdout,
    }
    names = [*STAGE_FILES, *([COMBINER] if COMBINERS[env.task.parts.combiner].stateful else [])]
    earlier = {name: training.latest / name for name in names if training.stages}
    following = replace(training, stages=training.stages + 1)
    reached = partial(lab.meter.reached, str(training.folder))

    def read(done: Future[dict[str, Any]]) -> Future[Training]:
        error = done.exception()
        if isinstance(error, JobFailed):
            return ready(replace(training, fault=stopped(error)))
        if isinstance(error, InputError) and error.code in ENV_FAULTS:
            return ready(replace(training, fault=Finding(error.code, error.message)))
        result = done.result()
        steps = training.steps + result["env_steps"]
        reached(steps)
        if "finding" in result:
            return ready(replace(training, steps=steps, fault=Finding(**result["finding"])))
        for superseded in earlier.values():
            superseded.unlink(missing_ok=True)
        return ready(replace(following, steps=steps, record=Record.from_dict(result["record"])))

    inputs = earlier or ({START_POLICY: training.start} if training.start else {})
    job = Job("rewardsmith.trainer.jobs:advance", args, following.latest, inputs, on_progress=reached)
    return after(lab.submit(job), read)


def train_fully(lab: Lab, training: Training) -> Future[Training]:
    """All the stages left, and then an evaluation on episodes that chose nothing."""
    if training.fault or training.stages == len(lab.shares):
        return ready(training)
    stage = advance(lab, training, holdout=training.stages + 1 == len(lab.shares))
    return after(stage, lambda done: train_fully(lab, done.result()))


def analyse(lab: Lab, training: Training) -> Future[dict[str, Any]]:
    args = {"source": training.reward, "env": asdict(lab.env), "record": asdict(training.record)}
    inputs = {name: training.latest / name for name in STAGE_FILES}
    analysing = lab.submit(Job("rewardsmith.analyzer.jobs:analyse", args, training.folder / ANALYSIS, inputs))

    def read(done: Future[dict[str, Any]]) -> Future[dict[str, Any]]:
        error = done.exception()
        return ready({"finding": stopped(error).to_dict()}) if isinstance(error, JobFailed) else done

    return after(analysing, read)
