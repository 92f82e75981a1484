"""The workers, the env that they have probed and the critic's bank. Each job's result is stored in `folder`."""

import hashlib
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ..critic.jobs import compare, criticise, list_terms
from ..critic.probe import extend_bank, probe, survey
from ..data.description import Description, Survey
from ..data.metrics import Result
from ..designer.builtin import Signals, find_signals
from ..errors import Finding, InputError
from ..futures import after, ready
from ..reward.spec import RewardSpec
from ..reward.static_checks import vet
from ..rl.config import trains_together
from ..rl.jobs import check_device, play_untrained, time_training
from ..runs.cache import keep_leads, leads_path
from ..runs.layout import EPISODES, LATEST_EPISODES, LEADS
from ..task.settings import Task
from ..workers.cluster import ClusterPool
from ..workers.job import BOOKKEEPING, Job, JobFailed, Profile, Shipment, Used
from ..workers.pool import Pool, Share, Workers
from .progress import Meter

# Faults in training that no reward is to blame for.
ENV_FAULTS = ("env-error", "diverged", "bad-field", "bad-task")
_STOPPED = {"timeout": "timeout", "memory": "crash", "died": "crash"}


@dataclass(frozen=True)
class Verdict:
    findings: list[Finding]
    not_checked: list[dict[str, str]] = field(default_factory=list)
    alignment: float | None = None
    screened_out: bool = False
    failed_screens: list[str] = field(default_factory=list)

    @property
    def errors(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.severity == "error"]


@contextmanager
def open_lab(
    task: Task, folder: Path, meter: Meter, workers: Workers | None = None, own: ClusterPool | None = None
) -> Iterator["Lab"]:
    """On `workers`, which stay open, or else on a pool of its own, which is `own` where that is given."""
    profile = Profile.of(task)
    with Share(workers, profile) if workers else own or Pool(task.search.workers, profile, folder / ".scratch") as pool:
        yield Lab(pool, folder, meter)


class Lab:
    env: Description
    # The result of the latest probe.
    probed: dict[str, Any]

    def __init__(self, pool: Workers, folder: Path, meter: Meter) -> None:
        self.pool, self._folder, self.meter = pool, folder, meter
        self.scratch = folder / ".scratch"
        self._bank: dict[str, Path] = {}
        self._used: set[str] = set()
        # A run replaces these, to keep the project that it learns from the jobs.
        self.on_used: Callable[[Used], None] = lambda used: self._used.update(used.read)
        self.shipment: Callable[[], Shipment] = lambda: Shipment(tuple(sorted(self._used)))

    @property
    def shares(self) -> list[float]:
        """The share of the budget at which each stage ends."""
        return self.env.task.search.stage_ends

    def probe(self, task: Task, name: str = "probe", warm: bool = False) -> Description:
        """Describe the env, which later calls then work in. `warm` has idle workers get ready to train."""
        folder = self._folder / name
        cached = leads_path(task)
        inputs = {"leads": cached} if cached.is_file() else {}
        probing = self.submit(Job(probe(task), folder, inputs))
        if warm:
            self.pool.warm("rewardsmith.rl.jobs")
        self.probed = self.needed(probing, "Probing the env")
        found = Description.from_dict(self.probed["description"])
        keep_leads(folder / LEADS, cached)
        # A stored probe knows what the env settled, but not what was changed on resuming.
        self.env, self._bank = replace(found, task=task.settled_as(found.task)), {"explored": folder}
        return self.env

    def adopt(self, env: Description, probe: Path) -> None:
        """Work in an env that a run has already probed, with the episodes that it explored."""
        self.env, self._bank = env, {"explored": probe}

    def survey(self, task: Task) -> Survey:
        job = Job(survey(task), self._folder / "survey")
        return job.call.read(self.needed(self.submit(job), "Looking at the env"))

    def require_trainable(self) -> None:
        train = self.env.task.train
        if train.algo == "sac" and (self.env.discrete or self.env.images):
            raise InputError("bad-task", "SAC needs continuous actions and no image observations. Use --algo ppo.")
        if trains_together(self.env.task) and (train.algo == "sac" or self.env.images):
            raise InputError("bad-task", "The population trainer is PPO on vector observations. Use --trainer sb3.")
        if train.device != "cpu":
            job = Job(check_device(train.device), self.scratch / "device")
            self.needed(self.submit(job), "Trying the device")

    def freeze_bank(self, number: int, stages: Mapping[str, Path]) -> None:
        """Fix the bank of round `number`: the last one, and the policies in `stages`, trained in the round before."""
        banks = self._folder / "banks"
        older = {int(path.name): path for path in banks.glob("[0-9]*") if int(path.name) < number}
        if older:
            self._bank["trained"] = older[max(older)]
        if not stages:
            return
        files = {f"{id}/{name}": stage / name for id, stage in stages.items() for name in (EPISODES, LATEST_EPISODES)}
        call = extend_bank(self.env.task, {key: key.partition("/")[0] for key in files})
        job = Job(call, banks / str(number), {**self._bank, **files})
        self.needed(self.submit(job), "Replaying trained episodes")
        self._bank["trained"] = job.into
        for superseded in older.values():
            (superseded / EPISODES).unlink(missing_ok=True)

    def compare(self, first: str, second: str) -> dict[str, Any]:
        specs = [RewardSpec(source, self.env.task.parts.combiner) for source in (first, second)]
        job = Job(compare(self.env, specs), self._folder / "comparison", self._bank)
        return self.needed(self.submit(job), "Comparing the rewards")

    def terms_of(self, source: str, folder: Path) -> list[str]:
        job = Job(list_terms(source, self.env.names), folder / "terms", self._bank)
        return self.needed(self.submit(job), "Listing the reward's terms")["terms"]

    def time_training(self, workers: int, members: int = 1) -> list[dict[str, Any]]:
        """The pace of each of `workers` while all are busy."""
        folder = self._folder / f"pace-{members}"
        jobs = [Job(time_training(self.env, members), folder / str(n)) for n in range(workers)]
        return [self.needed(timing, "Timing the training") for timing in list(map(self.submit, jobs))]

    def untrained(self) -> list[Result]:
        """What untrained networks get, each from a seed of its own."""
        folder = self._folder / "untrained"
        job = Job(play_untrained(self.env), folder)
        return [Result(**result) for result in self.needed(self.submit(job), "Playing untrained networks")["results"]]

    def signals(self) -> Signals:
        job = Job(find_signals(self.env), self._folder / "signals", self._bank)
        return job.call.read(self.needed(self.submit(job), "Rating the fields"))

    def criticise(self, source: str, folder: Path) -> Future[Verdict]:
        if findings := vet(source, self.env.names):
            return ready(Verdict(findings))

        def read(done: Future[dict[str, Any]]) -> Future[Verdict]:
            if isinstance(error := done.exception(), JobFailed):
                return ready(Verdict([stopped(error)]))
            result = done.result()
            rest = {key: value for key, value in result.items() if key not in ("findings", *BOOKKEEPING)}
            return ready(Verdict([Finding(**finding) for finding in result["findings"]], **rest))

        into = folder / f"check-{hashlib.sha256(source.encode(errors='replace')).hexdigest()[:10]}"
        call = criticise(self.env, RewardSpec(source, self.env.task.parts.combiner))
        return after(self.submit(Job(call, into, self._bank, urgent=True)), read)

    def submit(self, job: Job) -> Future[dict[str, Any]]:
        """A worker may be killed from outside, so a job that dies is tried once more."""

        job = replace(job, on_used=self.on_used, shipment=self.shipment())

        def again(done: Future[dict[str, Any]]) -> Future[dict[str, Any]]:
            error = done.exception()
            return self.pool.submit(job) if isinstance(error, JobFailed) and error.code == "died" else done

        return after(self.pool.submit(job), again)

    def needed(self, future: Future[dict[str, Any]], doing: str) -> dict[str, Any]:
        try:
            return future.result()
        except JobFailed as error:
            raise InputError("env-error", f"{doing} failed. {error.message}") from None


def stopped(error: JobFailed) -> Finding:
    return Finding(_STOPPED[error.code], error.message)
