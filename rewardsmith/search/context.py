"""What every step of a run works with: its folder, its workers, its model and its listener."""

import shutil
import time
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Executor, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from ..data.description import Description
from ..data.metrics import curriculum_level, measures
from ..designer.llm import without_env_text
from ..errors import InputError, Paused, RewardsmithError, working_in
from ..files import from_json
from ..llm.calls import Calls
from ..llm.cost import SharedLimits
from ..prompts import Templates
from ..rl.config import can_pause, resolve_config, settings_for, trained_by, trainers_of
from ..rl.gym_env import BAD_TRAINER
from ..rl.hyperparameters import TrainConfig
from ..rl.jobs import check_trainer
from ..runs.folder import FORMAT, Candidate, RunFolder, RunStatus
from ..runs.integrity import clear_damage
from ..runs.layout import START_POLICY, START_REWARD
from ..runs.migrate import clear_unfinished_trials
from ..runs.project import located
from ..runs.summary import job_totals
from ..runs.task_files import mendable_files, note_files, take_mended_trainer
from ..task.references import PICKLED, is_reference, split_reference
from ..task.settings import Task
from ..waiting import result_of
from ..workers.cluster import Cluster, ClusterPool
from ..workers.job import Job, JobFailed, Profile, Shipment, Used
from ..workers.pool import Workers
from .budget import more_trainings
from .jobs import ENV_FAULTS, JobClient, open_jobs
from .pace import steps_for_minutes
from .progress import Listener, ProgressTracker
from .trials import Trial, trainer_failed

Ending = tuple[RunStatus, str]
# These say nothing of the run, which can go on once the disk is seen to.
_DISK_FAULTS = ("disk-full", "unwritable")


@dataclass(frozen=True)
class Shared:
    """What runs that go on side by side, each in a thread, have in common."""

    workers: Workers
    limits: SharedLimits


@dataclass(frozen=True)
class SearchContext:
    """What every step of a run works with."""

    run: RunFolder
    jobs: JobClient
    limits: SharedLimits | None = None

    @property
    def task(self) -> Task:
        return self.jobs.env.task

    @property
    def warm_start(self) -> Path | None:
        """The policy that the search's trials start from, if any."""
        return self.run.path / START_POLICY if self.run.header.get("warm_start") else None

    def trial(
        self, source: str, seed: int, folder: Path, start: Path | None = None, trainer: str | None = None
    ) -> Trial:
        """`trainer` stands in for the task's `train.trainer`."""
        config = from_json(TrainConfig, self.run.header["train_config"])
        if trainer and trainer != self.task.train.trainer:
            config = resolve_config(trained_by(self.jobs.env, trainer))
        trial = Trial.open(self.jobs.reward(source), seed, config, folder, start)
        return replace(trial, trainer=trainer, warn=self.warn)

    def plan(self, doing: str, budgets: float) -> None:
        """Tell the listener what comes next, and how many trainings it is likely to take."""
        self.jobs.progress.plan(doing, budgets * settings_for(self.task).usual_steps)

    def say(self, message: str) -> None:
        self.jobs.progress.say(message)

    def warn(self, *warnings: str) -> None:
        """Tell the user, once in a run."""
        for warning in warnings:
            if warning not in self.run.state.warnings:
                self.run.save_state(warnings=[*self.run.state.warnings, warning])
                self.say(f"Warning: {warning}")

    def probe(self, task: Task, name: str = "probe") -> None:
        """Probe the env. The first probe fixes the learner and its settings, whatever release resumes the run."""
        self.jobs.progress.plan("Probing the env", 0)
        env, header = self.jobs.probe_for_training(task, name), self.run.header
        for number, trainer in enumerate(trainers_of(env.task)):
            if not can_pause(env.task, trainer):
                self._check_trainer(trainer, self.run.paths.scratch / f"trainer-{number}")
        if task.search.minutes and not header.get("train"):
            env = self._within_minutes(task)
        if "train_config" not in header:
            header["train_config"] = asdict(resolve_config(env, not header.pop("short_horizon_settings", False)))
            header["algo"] = env.task.train.algo
            self.run.save_settings()
        elif task.train.algo == "auto":
            self.jobs.env = replace(env, task=env.task.updated("train", algo=self.run.algo))
        baselines = {"random": asdict(env.random), "idle": asdict(env.idle)}
        self.run.save_state(sim=env.task.train.sim, baselines=baselines, probe=name)
        self.warn(*env.warnings)
        if curriculum := env.task.probed.curriculum:
            config = from_json(TrainConfig, header["train_config"])
            level = curriculum_level({**curriculum, "step": config.steps_per_env(config.iterations)})
            self.warn(f"Every policy is evaluated {level}, where a whole training ends. None stops early as solved.")

    def _within_minutes(self, task: Task) -> Description:
        """The minutes become a cap on steps once, and that is stored, so that no result depends on a clock."""
        header, minutes = self.run.header, task.search.minutes
        if "max_steps" not in header:
            from_reward = bool(header.get("from_native")) or (self.run.path / START_REWARD).is_file()
            more = more_trainings(task, from_reward, bool(self.warm_start))
            header["max_steps"] = steps = steps_for_minutes(self.jobs, task, more)
            self.run.save_settings()
            self.say(f"{minutes:g} minutes allow up to {steps:,} steps for each training")
        return self.jobs.cap_steps(task, header["max_steps"])

    def _check_trainer(self, trainer: str, folder: Path) -> None:
        """Find what can be found of an external trainer's faults before a model is asked or anything is trained."""
        if self.warm_start:
            problem = f"The trainer {trainer} makes its own network here, so it cannot start from a run's policy"
            raise InputError("bad-start", f"{problem}. Give --from that run's reward file.")
        env = trained_by(self.jobs.env, trainer)

        def on_used(used: Used) -> None:
            note_files(self.run, self.task, **vars(used), stored=False)

        try:
            result_of(self.jobs.pool.submit(Job(check_trainer(env), folder, on_used=on_used)))
        except JobFailed as error:
            raise trainer_failed(trainer, error) from None
        shutil.rmtree(folder)

    def record(self, candidate: Candidate) -> None:
        self.run.save_candidate(candidate)
        if candidate.status == "duplicate":
            self.say(f"{candidate.id} is a duplicate of {candidate.duplicate_of}")
        elif candidate.status in ("stopped", "trained") and candidate.result:
            steps = f"{candidate.env_steps:,} steps" + f" ({candidate.stop})" * bool(candidate.stop)
            how = f"on {len(candidate.by_seed)} seeds" if candidate.by_seed else f"{candidate.status}, {steps}"
            self.say(f"{candidate.id} {how}: {measures(candidate.result)}")
        elif candidate.status != "pending":
            self.say(f"{candidate.id} {candidate.status}: {candidate.findings[0] if candidate.findings else ''}")


@dataclass(frozen=True)
class Models:
    calls: Calls
    templates: Templates
    repairs: int

    def draft(self, ask: Callable[[int, str], str], check: Callable[[str], object], failure: InputError) -> str:
        """The first reply to `ask(attempt, last problem)` that `check` does not refuse with an `InputError`."""
        problem = ""
        for attempt in range(self.repairs + 1):
            text = ask(attempt, without_env_text(problem))
            try:
                check(text)
                return text
            except InputError as error:
                problem = error.message
        raise InputError(failure.code, f"{failure.message} The last problem: {problem}")

    @contextmanager
    def threads(self, count: int) -> Iterator[Executor]:
        """For `count` blocking calls side by side. Submit them from one thread, in an order that timing cannot change.

        Files are read by a single thread, so that a replay gives the same reply to the same key every time.
        """
        executor = ThreadPoolExecutor(1 if self.calls.offline else max(count, 1))
        try:
            yield executor
        except Paused:
            # `manual` writes all its prompts before the run pauses.
            executor.shutdown(wait=self.calls.offline)
            raise
        finally:
            executor.shutdown(wait=False, cancel_futures=True)


@contextmanager
def open_models(
    task: Task,
    folder: Path,
    limits: SharedLimits | None = None,
    model: str | None = None,
    say: Callable[[str], None] = lambda _: None,
) -> Iterator[Models]:
    """Calls are stored in `folder`. `model` replaces the task's."""
    with Calls(model or task.search.model or "builtin", folder, task.llm, task.search.max_usd, limits, say) as calls:
        yield Models(calls, templates_of(task), task.search.repairs)


def templates_of(task: Task) -> Templates:
    return Templates(Path(task.search.prompts) if task.search.prompts else None)


def run_with_workers(
    run: RunFolder,
    task: Task,
    listener: Listener,
    work: Callable[[SearchContext, Task], Ending],
    shared: Shared | None = None,
    ray: Cluster | None = None,
) -> None:
    """Do `work` with workers at hand, and leave the run's status true however that ends. The caller holds the lock."""
    clock = time.thread_time if shared else time.process_time
    progress, began = ProgressTracker(listener), clock()
    ending: Ending = "interrupted", "It was interrupted."
    # First, so that a cluster that cannot be joined leaves the status as it was.
    own = ClusterPool(ray, task.search.workers, Profile.of(task), run.paths.scratch) if ray else None
    try:
        with working_in(run.path), open_jobs(task, run.path, progress, shared.workers if shared else None, own) as jobs:
            run.save_state(status="running", message="", job_totals=None)
            take_mended_trainer(run, task)
            jobs.on_used = lambda used: note_files(run, task, **vars(used))
            jobs.shipment = (lambda: _shipment(run, Path(task.folder))) if ray or shared else Shipment
            context = SearchContext(run, jobs, shared.limits if shared else None)
            _migrate(context)
            context.warn(*clear_damage(run.path))
            ending = work(context, task)
        run.save_state(job_totals=job_totals(run))
    except Paused as pause:
        ending = pause.status, pause.message
    except CancelledError:
        raise  # The workers were closed under it, which is an interruption.
    except RewardsmithError as error:
        if error.code in ENV_FAULTS and run.reuse_advice:
            error.message += f"\nA mended env needs a new run. {run.reuse_advice}"
        if error.code == BAD_TRAINER:
            error.message += f"\n{_mending_advice(run, task, error.message)}".rstrip()
        ending = "interrupted" if error.code in _DISK_FAULTS else "failed", error.message
        raise
    except Exception as error:
        ending = "failed", f"{type(error).__name__}: {error}"
        raise
    finally:
        spent = run.state.main_cpu_seconds + clock() - began
        run.save_state(status=ending[0], message=ending[1], main_cpu_seconds=spent)


def _mending_advice(run: RunFolder, task: Task, message: str) -> str:
    """`message` names the trainer that is at fault."""
    files = [split_reference(each)[0] for each in trainers_of(task) if is_reference(each) and each in message]
    if files and files[0] in mendable_files(run, Path(task.folder)):
        return f"No reward is blamed, and all that was done is kept. Mend it, then: rewardsmith resume {run.path}"
    return (
        f"No reward is blamed. A run can change its [sandbox], but another trainer needs a new one. {run.reuse_advice}"
    )


def _migrate(context: SearchContext) -> None:
    if (run := context.run).header["format"] < FORMAT:
        settled = run.settled_candidates()
        if clear_unfinished_trials(run.header, run.paths, [c.id for c in run.candidates() if c not in settled]):
            context.say(
                "An earlier release began this run. Its unfinished trainings start again, and all else is kept."
            )
        run.header["format"] = FORMAT
        run.save_settings()


def _shipment(run: RunFolder, folder: Path) -> Shipment:
    """The run's project, where a task in `folder` finds it: the user's own files, or else the run's copies."""
    project, on_copies = run.project, folder.is_relative_to(run.path)
    paths = {
        name: str(run.copy_of(name) if on_copies or name.endswith(PICKLED) else located(folder, name))
        for name in project.files
    }
    return Shipment(
        files=tuple(path for name, path in paths.items() if name not in project.too_large),
        too_large=tuple(paths[name] for name in project.too_large),
        roots=tuple(str(located(folder, root)) for root in project.roots),
    )
