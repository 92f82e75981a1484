"""A trial: one reward on one seed. It trains in slices, each of which is a job that is stored as a stage."""

import shutil
import uuid
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from ..analyzer.feedback import Analysis, analyse
from ..data.labels import Label
from ..data.metrics import Result, TrainingLog
from ..errors import Finding, InputError, RewardFault
from ..files import from_json, read_json, write_json
from ..reward.spec import RewardSpec
from ..rl.config import settings_for, trained_by
from ..rl.gym_env import BAD_TRAINER
from ..rl.hyperparameters import TrainConfig
from ..rl.jobs import train
from ..rl.trial_slice import SliceResult, TrialState
from ..runs import layout
from ..runs.layout import (
    ANALYSIS,
    EPISODES,
    MODEL,
    NORMALIZER,
    PEAK_POLICY,
    QUESTIONS,
    REPLAY,
    STAGE_FILES,
    TRAINER_FILES,
    TRIAL_SETTINGS,
    clear_trial,
)
from ..runs.project import located
from ..task.references import is_reference, split_reference
from ..task.settings import Task
from ..waiting import result_of
from ..workers.job import Job, JobFailed, Used, read_result
from ..workers.results import store, stored
from .jobs import ENV_FAULTS, JobClient, finding_for


@dataclass(frozen=True)
class Trial:
    """`steps` have been trained in `stages` slices, and `log` says what they showed. A `fault` ends the trial.

    `start` is the file of a policy to start from, in place of a random one. `trainer` stands in for the task's.
    `warn` tells the user. One that `records` feeds the shared replay, and `replay` is the file of one to begin from.
    """

    reward: RewardSpec
    seed: int
    config: TrainConfig
    folder: Path
    start: Path | None = None
    stages: int = 0
    steps: int = 0
    log: TrainingLog = field(default_factory=TrainingLog)
    fault: Finding | None = None
    trainer: str | None = None
    records: bool = False
    replay: Path | None = None
    warn: Callable[[str], None] = field(default=lambda warning: None, compare=False)

    @classmethod
    def open(
        cls, reward: RewardSpec, seed: int, config: TrainConfig, folder: Path, start: Path | None = None
    ) -> "Trial":
        """The trial before its first slice. Its settings are stored once, and those stored count from then on."""
        path, identity = folder / TRIAL_SETTINGS, {"reward": reward.digest, "seed": seed}
        if path.exists():
            same, kept = read_json(path, "Delete it to have it written again.", partial(_read_settings, identity))
            if same:
                return cls(reward, seed, kept, folder, start)
            clear_trial(folder)
        write_json(path, {**identity, "config": asdict(config)})
        return cls(reward, seed, config, folder, start)

    @property
    def stage(self) -> Path:
        """The folder of the latest slice, which holds the policy."""
        return layout.stage(self.folder, self.stages)

    @property
    def next_stage(self) -> Path:
        return layout.stage(self.folder, self.stages + 1)

    def has_reached(self, share: float) -> bool:
        """The whole budget counts as reached only once held-out episodes have been played, as at any `stop`."""
        if self.config.external or self.log.stop:
            return self.stages > 0
        steps = self.config.iteration_at(share) * self.config.size
        return self.log.env_steps >= steps and (share < 1 or self.log.holdout is not None)

    def warn_of_steps(self, task: Task) -> None:
        """An external trainer takes as many as it likes."""
        if not self.config.external or self.fault:
            return
        whose, asked = f"The trainer {self.trainer or task.train.trainer}", settings_for(task, self.trainer).budget
        if not self.steps:
            self.warn(f"{whose} took no step in an env from make_env(), so its policy owes nothing to the reward.")
        elif self.steps > 2 * asked:
            self.warn(f"{whose} took more than twice the {asked:,} steps that it was asked for.")


def train_slice(jobs: JobClient, trials: Sequence[Trial], until: float, peak: bool) -> list[Trial]:
    """Train up to the share `until` of the budget. Stages that are stored already are read, and not trained again.

    Trials that have come equally far share one job. With `peak`, their best checkpoints play held-out episodes too.
    """
    pauses = jobs.env.task.parts.label_pauses if any(trial.reward.learns for trial in trials) else []
    for share in (*(pause for pause in pauses if pause < until), until):
        trials = _train_until(jobs, trials, share, peak)
    return list(trials)


def _train_until(jobs: JobClient, trials: Sequence[Trial], until: float, peak: bool) -> list[Trial]:
    trials = [_read_stored(jobs, trial, until) for trial in trials]
    due = [trial for trial in trials if not trial.fault and not trial.has_reached(until)]
    trained: dict[Path, Trial] = {}
    for steps in sorted({trial.steps for trial in due}):
        batch = [trial for trial in due if trial.steps == steps]
        trained |= {trial.folder: trial for trial in _train_batch(jobs, batch, until, peak)}
    return [trained.get(trial.folder, trial) for trial in trials]


def analyse_trial(jobs: JobClient, trial: Trial, bank: Mapping[str, Path]) -> Analysis:
    reward = trial.reward.frozen(trial.stage)
    call, inputs = analyse(jobs.env, reward, trial.log), {**bank, EPISODES: trial.stage / EPISODES}
    try:
        return jobs.run(Job(call, trial.folder / ANALYSIS, inputs))
    except JobFailed as error:
        return Analysis(finding=finding_for(error))


def held_out(trials: Iterable[Trial]) -> list[Result]:
    return [trial.log.holdout for trial in trials if trial.log.holdout]


def first_fault(trials: Iterable[Trial]) -> Finding | None:
    """A fault of the reward's in any of the trials. A fault of the env's is raised."""
    fault = next((trial.fault for trial in trials if trial.fault), None)
    if fault and fault.code in ENV_FAULTS:
        raise InputError(fault.code, fault.message)
    return fault


def trainer_failed(trainer: str, error: JobFailed) -> InputError:
    return InputError(BAD_TRAINER, f"The trainer {trainer} did not finish. {error.message}")


def remove_stage_files(trial: Trial) -> None:
    for name in (*STAGE_FILES, PEAK_POLICY, QUESTIONS, REPLAY, MODEL, NORMALIZER, TRAINER_FILES, *trial.reward.assets):
        (trial.stage / name).unlink(missing_ok=True)


def _read_settings(identity: dict[str, Any], settings: dict[str, Any]) -> tuple[bool, TrainConfig]:
    return all(settings[key] == value for key, value in identity.items()), from_json(TrainConfig, settings["config"])


def _read_stored(jobs: JobClient, trial: Trial, until: float) -> Trial:
    while not trial.fault and not trial.has_reached(until) and (result := stored(trial.next_stage)):
        done = read_result(SliceResult, result)
        trial = replace(trial, steps=trial.steps + done.env_steps, fault=done.finding)
        jobs.progress.reached(str(trial.folder), trial.steps)
        if done.record:
            remove_stage_files(trial)
            trial = replace(trial, stages=trial.stages + 1, log=done.record)
    return trial


def _train_batch(jobs: JobClient, batch: Sequence[Trial], until: float, peak: bool) -> list[Trial]:
    labels = [jobs.labels_for(trial) if _awaits_labels(jobs, trial) else [] for trial in batch]
    try:
        _run_and_store(jobs, batch, labels, until, peak)
    except JobFailed as error:
        # A reward that hangs or runs out of memory is caught within the job.
        if batch[0].config.external:
            raise trainer_failed(batch[0].trainer or jobs.env.task.train.trainer, error) from None
        fault = finding_for(error)
    except RewardFault as error:
        fault = error.finding
    except InputError as error:
        # An env that raises too often would decide the race, by which rewards lead to its fault. So the run stops.
        if error.code not in ENV_FAULTS or error.code in ("env-error", "bad-mask"):
            raise
        fault = Finding(error.code, error.message)
    else:
        return [_read_stored(jobs, trial, until) for trial in batch]
    if len(batch) == 1:
        return [replace(batch[0], fault=fault)]
    # One of them has hung, crashed or broken the simulator. Halving finds it, and spares the others.
    halves = batch[: len(batch) // 2], batch[len(batch) // 2 :]
    return [trial for half in halves for trial in _train_batch(jobs, half, until, peak)]


def _awaits_labels(jobs: JobClient, trial: Trial) -> bool:
    """Only at the pauses for labels, so that a race's pauses change nothing."""
    if not (trial.reward.learns and trial.stages):
        return False
    pauses = jobs.env.task.parts.label_pauses
    return trial.log.env_steps in {trial.config.iteration_at(share) * trial.config.size for share in pauses}


def _run_and_store(
    jobs: JobClient, batch: Sequence[Trial], labels: Sequence[list[Label]], until: float, peak: bool
) -> None:
    """Each trial's part of the job is stored as if it had run alone."""

    def report(steps: float) -> None:
        for trial in batch:
            jobs.progress.reached(str(trial.folder), trial.steps + steps)

    states = [
        TrialState(trial.reward, trial.seed, trial.log, records=trial.records, labels=own)
        for trial, own in zip(batch, labels, strict=True)
    ]
    inputs = {f"previous-{k}": trial.stage for k, trial in enumerate(batch) if trial.stages}
    inputs |= {f"start-{k}": trial.start for k, trial in enumerate(batch) if trial.start and not trial.stages}
    inputs |= {"replay": batch[0].replay} if batch[0].replay and not batch[0].stages else {}
    if batch[0].config.many_envs and (bank := jobs.bank["explored"] / EPISODES).is_file():
        inputs["bank"] = bank
    if jobs.demonstrations and not batch[0].stages:
        inputs["demonstrations"] = jobs.demonstrations
    if isinstance(jobs.demonstrator, Path):
        inputs |= {f"demonstrator-{k}": jobs.demonstrator for k in range(len(batch))}
    elif jobs.demonstrator:
        states = [replace(state, guide=jobs.demonstrator) for state in states]
    env = trained_by(jobs.env, batch[0].trainer) if batch[0].trainer else jobs.env
    call = train(env, batch[0].config, states, until, holdout=until == 1, peak=peak)
    out = jobs.paths.scratch / f"slice-{uuid.uuid4().hex}"
    whole = result_of(jobs.submit(Job(call, out, inputs, on_progress=report)))
    if batch[0].config.external and is_reference(trainer := env.task.train.trainer):
        # A node of a cluster does not say what a job has used.
        files = [str(located(Path(env.task.folder), split_reference(trainer)[0]))]
        jobs.on_used(Used(files, [], [], [], for_trainer=files))
    lost = {key: value for key, value in whole.items() if key.startswith("lost_")}
    for k, (trial, own) in enumerate(zip(batch, whole["trials"], strict=True)):
        result = {key: value for key, value in own.items() if value is not None} | (lost if k == 0 else {})
        store({**result, "cpu_seconds": whole["cpu_seconds"] / len(batch)}, out / str(k), trial.next_stage)
    shutil.rmtree(out)
