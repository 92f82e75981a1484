"""Everything that must run in a worker, as calls that return futures. Each result is stored in `folder`."""

import hashlib
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from ..core.allowlist import vet
from ..core.description import Description
from ..core.errors import InputError
from ..core.findings import Finding
from ..core.futures import after, ready
from ..core.records import Record
from ..core.task import Task
from ..runs.layout import EPISODES, STAGE_FILES
from ..workers.job import Job, JobFailed
from ..workers.pool import Pool
from .progress import Meter

# Faults in training that no reward is to blame for.
ENV_FAULTS = ("env-error", "diverged", "bad-field", "bad-task")
_STOPPED = {"timeout": "timeout", "memory": "crash", "died": "crash"}


@dataclass(frozen=True)
class Verdict:
    findings: list[Finding]
    not_checked: list[dict[str, str]] = field(default_factory=list)

    @property
    def errors(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.severity == "error"]


@dataclass(frozen=True)
class Training:
    """A reward (source, or a baseline's name) on its way through the stages. A `fault` ends it."""

    reward: str
    seed: int
    folder: Path
    stages: int = 0
    record: Record = field(default_factory=Record)
    steps: int = 0
    fault: Finding | None = None

    @property
    def latest(self) -> Path:
        return self.folder / f"stage-{self.stages}"


@contextmanager
def open_lab(task: Task, folder: Path, meter: Meter) -> Iterator["Lab"]:
    with Pool(task.search.workers, task.sandbox, folder / ".scratch", [task.folder]) as pool:
        yield Lab(pool, folder, meter)


class Lab:
    env: Description

    def __init__(self, pool: Pool, folder: Path, meter: Meter) -> None:
        self.pool, self._folder, self._meter = pool, folder, meter
        self._bank: dict[str, Path] = {}

    @property
    def shares(self) -> list[float]:
        """The share of the budget at which each stage ends."""
        return [*self.env.task.search.cuts, 1.0]

    def probe(self, task: Task, name: str = "probe", warm: bool = False) -> Description:
        """Describe the env, which later calls then work in. `warm` has idle workers get ready to train."""
        folder = self._folder / name
        probing = self._submit(Job("rewardsmith.critic.jobs:probe", {"task": task.to_dict()}, folder))
        if warm:
            self.pool.warm("rewardsmith.trainer.jobs")
        found = Description.from_dict(self._needed(probing, "Probing the env")["description"])
        # A stored probe knows what the env settled, but not what was changed on resuming.
        self.env, self._bank = replace(found, task=task.settled_as(found.task)), {"probe": folder / EPISODES}
        return self.env

    def require_trainable(self) -> None:
        train = self.env.task.train
        if train.algo == "sac" and self.env.discrete:
            raise InputError("bad-task", "SAC needs continuous actions, and this env's are discrete. Use --algo ppo.")
        if train.device != "cpu":
            job = Job(
                "rewardsmith.trainer.jobs:check_device", {"device": train.device}, self._folder / ".scratch/device"
            )
            self._needed(self._submit(job), "Trying the device")

    def signals(self) -> dict[str, Any]:
        job = Job(
            "rewardsmith.designer.signals:find_signals", {"env": asdict(self.env)}, self._folder / "signals", self._bank
        )
        return self._needed(self._submit(job), "Rating the fields")

    def criticise(self, source: str, folder: Path) -> Future[Verdict]:
        if findings := vet(source, self.env.names):
            return ready(Verdict(findings))

        def read(done: Future[dict[str, Any]]) -> Future[Verdict]:
            if isinstance(error := done.exception(), JobFailed):
                return ready(Verdict([_stopped(error)]))
            result = done.result()
            return ready(Verdict([Finding(**finding) for finding in result["findings"]], result["not_checked"]))

        into = folder / f"check-{hashlib.sha256(source.encode(errors='replace')).hexdigest()[:10]}"
        args = {"source": source, "fields": self.env.names, "task": self.env.task.to_dict()}
        return after(self._submit(Job("rewardsmith.critic.jobs:criticise", args, into, self._bank, urgent=True)), read)

    def advance(self, training: Training, holdout: bool = False) -> Future[Training]:
        """Train one more stage."""
        args = {
            "task": self.env.task.to_dict(),
            "fields": self.env.names,
            "discrete": self.env.discrete,
            "reward": training.reward,
            "seed": training.seed,
            "record": asdict(training.record),
            "until": self.shares[training.stages],
            "holdout": holdout,
        }
        inputs = {name: training.latest / name for name in STAGE_FILES if training.stages}
        following = replace(training, stages=training.stages + 1)
        reached = partial(self._meter.reached, str(training.folder))

        def read(done: Future[dict[str, Any]]) -> Future[Training]:
            error = done.exception()
            if isinstance(error, JobFailed):
                return ready(replace(training, fault=_stopped(error)))
            if isinstance(error, InputError) and error.code in ENV_FAULTS:
                return ready(replace(training, fault=Finding(error.code, error.message)))
            result = done.result()
            steps = training.steps + result["env_steps"]
            reached(steps)
            if "finding" in result:
                return ready(replace(training, steps=steps, fault=Finding(**result["finding"])))
            for superseded in inputs.values():
                superseded.unlink(missing_ok=True)
            return ready(replace(following, steps=steps, record=Record.from_dict(result["record"])))

        job = Job("rewardsmith.trainer.jobs:advance", args, following.latest, inputs, on_progress=reached)
        return after(self._submit(job), read)

    def train_fully(self, training: Training) -> Future[Training]:
        """All the stages left, and then an evaluation on episodes that chose nothing."""
        if training.fault or training.stages == len(self.shares):
            return ready(training)
        stage = self.advance(training, holdout=training.stages + 1 == len(self.shares))
        return after(stage, lambda done: self.train_fully(done.result()))

    def analyse(self, training: Training) -> Future[dict[str, Any]]:
        task = self.env.task
        args = {
            "source": training.reward,
            "fields": self.env.names,
            "named": [name for name in task.fields if name in self.env.names],
            "record": asdict(training.record),
        }
        inputs = {name: training.latest / name for name in STAGE_FILES}
        analysing = self._submit(Job("rewardsmith.analyzer.jobs:analyse", args, training.folder / "analysis", inputs))

        def read(done: Future[dict[str, Any]]) -> Future[dict[str, Any]]:
            error = done.exception()
            return ready({"finding": _stopped(error).to_dict()}) if isinstance(error, JobFailed) else done

        return after(analysing, read)

    def _submit(self, job: Job) -> Future[dict[str, Any]]:
        """A worker may be killed from outside, so a job that dies is tried once more."""

        def again(done: Future[dict[str, Any]]) -> Future[dict[str, Any]]:
            error = done.exception()
            return self.pool.submit(job) if isinstance(error, JobFailed) and error.code == "died" else done

        return after(self.pool.submit(job), again)

    def _needed(self, future: Future[dict[str, Any]], doing: str) -> dict[str, Any]:
        try:
            return future.result()
        except JobFailed as error:
            raise InputError("env-error", f"{doing} failed. {error.message}") from None


def _stopped(error: JobFailed) -> Finding:
    return Finding(_STOPPED[error.code], error.message)
