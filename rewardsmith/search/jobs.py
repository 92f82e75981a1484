"""Running jobs for a search or a command: its workers, the env that they have probed, and the critic's bank."""

import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from ..analyzer.feedback import RuleValue, measure_rule
from ..critic.guide import GuidePlay, play_guide
from ..critic.jobs import Critique, criticise, criticise_native
from ..critic.probe import extend_bank, probe
from ..data.description import Description
from ..data.labels import Label, reward_spec
from ..designer.llm import without_env_text
from ..errors import Finding, InputError, RewardError
from ..files import cache_folder, read_json, short_hash, write_bytes
from ..reward.spec import RewardSpec
from ..reward.static_checks import vet
from ..rl.config import can_pause, require_learner, settings_for
from ..rl.jobs import check_device, train
from ..runs import layout
from ..runs.folder import RunFolder
from ..runs.guide import read_guide
from ..runs.layout import EPISODES, EXPLORATION, LATEST_EPISODES, RESULT, Layout
from ..runs.migrate import read_description
from ..runs.project import digests
from ..runs.task_files import current_task
from ..task.settings import Rule, Task
from ..waiting import result_of, side_by_side
from ..workers.cluster import ClusterPool
from ..workers.job import Job, JobFailed, Profile, Shipment, Used, read_result
from ..workers.pool import Pool, Share, Workers
from .progress import ProgressTracker, Silent

R = TypeVar("R")

# Faults in training that no reward is to blame for.
ENV_FAULTS = ("env-error", "diverged", "bad-field", "bad-mask", "bad-task")
# Threads only wait for workers, and each is started when it is first needed.
_MOST_THREADS = 4096
_MOST_CACHED = 100
# Raise this when the explorer changes what it finds.
_EXPLORER_VERSION = 2


class JobClient:
    """Each job's result is stored under `paths`. `probe` must be called before any job that needs the env."""

    env: Description
    # The stored result of the latest probe.
    probed: dict[str, Any]

    def __init__(self, pool: Workers, threads: Executor, paths: Layout, progress: ProgressTracker) -> None:
        self.pool, self.threads, self.paths, self.progress = pool, threads, paths, progress
        # The folders of the episodes that rewards are checked on.
        self.bank: dict[str, Path] = {}
        # What guided trainings learn from: a guide's source, or the file of a policy.
        self.demonstrator: str | Path | None = None
        # The episodes of a guide, for a reward that learns from them, and who labels a trial's questions.
        self.demonstrations: Path | None = None
        self.labels_for: Callable[[Any], list[Label]] = lambda trial: []
        used: set[str] = set()
        # A run replaces these, to keep the project that it learns from the jobs.
        self.on_used: Callable[[Used], None] = lambda files: used.update(files.read)
        self.shipment: Callable[[], Shipment] = lambda: Shipment(tuple(sorted(used)))

    def submit(self, job: Job[Any]) -> Future[dict[str, Any]]:
        return self.pool.submit(replace(job, on_used=self.on_used, shipment=self.shipment()))

    def run(self, job: Job[R]) -> R:
        """Wait for its result. To run several side by side, call this through `threads`."""
        return job.call.read(result_of(self.submit(job)))

    def require(self, doing: str, job: Job[R]) -> R:
        """As `run`, for a job that no reward can be blamed for."""
        try:
            return self.run(job)
        except JobFailed as error:
            raise InputError("env-error", f"{doing} failed. {error.message}") from None

    def probe(self, task: Task, name: str = "probe") -> Description:
        """Describe the env, which later jobs then work in."""
        folder, cached = self.paths.job(name), _cached_exploration(task)
        # No digest covers `search`, so a stored probe would otherwise pass for one that has read the source.
        call = probe(task, with_source=True) if task.search.source else probe(task)
        self.require("Probing the env", Job(call, folder, {EXPLORATION: cached} if cached.is_file() else {}))
        self.probed = read_json(folder / RESULT)
        found = read_description(self.probed["description"])
        _keep_exploration(folder / EXPLORATION, cached)
        # A stored probe knows the env, but not what was changed on resuming.
        self.env, self.bank = _with_learner(found, task), {"explored": folder}
        return self.env

    def probe_for_training(self, task: Task, name: str = "probe") -> Description:
        """As `probe`, while idle workers get ready to train. It refuses an env that the task's learner cannot take."""
        self.pool.warm(train.function.__module__)
        if task.train.device != "cpu":
            self.require("Trying the device", Job(check_device(task.train.device), self.paths.scratch / "device"))
        env = self.probe(task, name)
        if task.train.guided and env.images:
            raise InputError("bad-task", "Guided training takes no image observations. Leave out --guided.")
        require_learner(env)
        return env

    def cap_steps(self, task: Task, max_steps: int | None) -> Description:
        """Give the probed `task` another `max_steps`."""
        self.env = _with_learner(self.env, task.updated("train", max_steps=max_steps))
        return self.env

    def play_guide(self, source: str) -> GuidePlay:
        if findings := vet(source, self.env.names, "guide"):
            return GuidePlay(findings)
        try:
            return self.run(Job(play_guide(self.env, source), self.paths.guide_play(source)))
        except JobFailed as error:
            return GuidePlay([finding_for(error)])

    def add_guide(self, folder: Path) -> None:
        """Add the stored play of a guide that was kept to the bank, and to the fields' ranges."""
        seen = {each.field.name: each for each in read_result(GuidePlay, read_json(folder / RESULT)).ranges}
        self.env = replace(self.env, fields=[each.widened(seen[each.field.name]) for each in self.env.fields])
        self.bank["guide"] = folder

    def reward(self, source: str) -> RewardSpec:
        return reward_spec(source, self.env)

    def criticise(
        self, source: str, id: str = "reward", steps: int | None = None, seconds: float | None = None
    ) -> Critique:
        """The critique is stored with the candidate `id`. `steps` and `seconds` bound the search for an exploit."""
        if findings := vet(source, self.env.names):
            return Critique(findings)
        try:
            call = criticise(self.env, self.reward(source), steps, seconds)
            return self.run(Job(call, self.paths.critique(id, source), self.bank, urgent=True))
        except JobFailed as error:
            # With steps to take, it may be the env that hung or died.
            return Critique([finding_for(error)]) if steps == 0 else self.criticise(source, id, steps=0)

    def criticise_frozen(self, reward: RewardSpec, stage: Path) -> list[Finding]:
        """What the critic finds in a learned reward, as the training in the folder `stage` left it."""
        call = criticise(self.env, reward.frozen(stage), steps=0)
        return self.require("Checking the learned reward", Job(call, stage / "check", self.bank)).findings

    def criticise_native(self) -> Critique:
        """For the user only: it names entries of the env's `info`."""
        job = Job(criticise_native(self.env), self.paths.job("-".join(["native", *self.bank])), self.bank)
        return self.require("Checking the env's own reward", job)

    def extend_bank(self, round: int, stages: Mapping[str, Path]) -> None:
        """Fix the bank of a round: the last one, and the episodes in `stages`, by id, trained in the round before.

        A bank that is stored stays as it is, even if candidates have joined since.
        """
        older = [bank for bank in self.paths.banks() if layout.number_of(bank) < round]
        if older:
            self.bank["trained"] = older[-1]
        if not stages:
            return
        files = {f"{id}/{name}": stage / name for id, stage in stages.items() for name in (EPISODES, LATEST_EPISODES)}
        call = extend_bank(self.env.task)
        self.require("Replaying trained episodes", Job(call, self.paths.bank(round), {**self.bank, **files}))
        self.bank["trained"] = self.paths.bank(round)
        for superseded in older:
            (superseded / EPISODES).unlink(missing_ok=True)

    def measure_rules(self, rules: Sequence[Rule], stages: Iterable[Path]) -> list[list[RuleValue]]:
        """For each stage's policy, the value of each of a person's rules. The stage's folder keeps them."""

        def measure(stage: Path, rule: Rule) -> RuleValue:
            call, inputs = measure_rule(rule, self.env.names), {EPISODES: stage / EPISODES}
            try:
                return self.run(Job(call, stage / rule.key, inputs, urgent=True))
            except JobFailed as error:
                return RuleValue(None, error.message)

        return [
            list(values) for values in [side_by_side(self.threads, partial(measure, stage), rules) for stage in stages]
        ]


@contextmanager
def open_jobs(
    task: Task,
    folder: Path,
    progress: ProgressTracker | None = None,
    shared: Workers | None = None,
    own: ClusterPool | None = None,
) -> Iterator[JobClient]:
    """On `shared` workers, which stay open, or else on a pool of its own, which is `own` where that is given."""
    profile, paths = Profile.of(task), Layout(folder)
    # The pool closes first, which wakes the threads.
    with (
        ThreadPoolExecutor(_MOST_THREADS) as threads,
        Share(shared, profile) if shared else own or Pool(task.search.workers, profile, paths.scratch) as workers,
    ):
        yield JobClient(workers, threads, paths, progress or ProgressTracker(Silent()))


@contextmanager
def temporary_jobs(task: Task) -> Iterator[JobClient]:
    """For a command that keeps no run folder."""
    with tempfile.TemporaryDirectory(prefix="rewardsmith-") as folder, open_jobs(task, Path(folder)) as jobs:
        yield jobs


@contextmanager
def jobs_beside(run: RunFolder) -> Iterator[JobClient]:
    """In a run's env, with the episodes of its probe and guide, while another process may be working on the run."""
    env, task = run.description(), current_task(run)
    with temporary_jobs(task) as jobs:
        jobs.env, jobs.bank = _with_learner(env, task), {"explored": run.probe_folder}
        guide = read_guide(run.paths)
        if guide and guide.kept and ((folder := run.paths.guide_play(guide.code or "")) / RESULT).is_file():
            jobs.add_guide(folder)
        yield jobs


def _with_learner(probed: Description, task: Task) -> Description:
    """The env under `task`, with the learner that `auto` stands for and its steps, as prompts name them."""
    task = task.with_probed(probed.task)
    algo = settings_for(task).algo if task.train.algo == "auto" else task.train.algo
    train = task.train if can_pause(task) else task.train.as_number()
    if task.probed.curriculum:  # A task that looks solved may only be easy so far.
        train = replace(train, steps=train.budget, max_steps=None, envs=train.many_envs or train.envs)
    return replace(probed, task=replace(task, train=replace(train, algo=algo)))


def finding_for(error: JobFailed) -> Finding:
    """A job that ran a reward or a guide has stalled or died, which counts against that code."""
    return Finding("timeout" if error.code == "timeout" else "crash", error.message)


def for_a_model(finding: Finding) -> Finding:
    """A fault of the env may name a hidden field or quote a hidden measure, so only its kind is told."""
    broke = "The env, or a field or measure of the task, broke in a state that this led to."
    return replace(finding, message=broke if finding.code in ENV_FAULTS else without_env_text(finding.message))


def refusal(findings: Sequence[Finding]) -> RewardError:
    return RewardError(findings[0].code, "The reward cannot be trained.\n" + "\n".join(map(str, findings)))


def _cached_exploration(task: Task) -> Path:
    """The cache only saves time: its file may be missing, stale or unwritable."""
    settings = task.to_dict()
    what = [settings[key] for key in ("env", "horizon", "env_kwargs", "fields", "measure", "episode")]
    what += [digests(task), task.train.observe, task.train.sim, task.critic.explore_steps, _EXPLORER_VERSION]
    return cache_folder() / f"leads-{short_hash(repr(what), 24)}.npz"


def _keep_exploration(found: Path, path: Path) -> None:
    with suppress(OSError):
        write_bytes(path, found.read_bytes())
        for old in sorted(path.parent.glob("leads-*"), key=lambda file: file.stat().st_mtime)[:-_MOST_CACHED]:
            old.unlink()
