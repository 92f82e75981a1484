"""What every step of a run works with: its folder, its workers and its listener."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from ..core.errors import Paused, RewardsmithError
from ..core.task import Task
from ..core.wording import measures
from ..runs.candidate import Candidate
from ..runs.folder import RunFolder, RunStatus
from ..runs.layout import START_POLICY
from .lab import Lab, open_lab
from .progress import Listener, Meter

Ending = tuple[RunStatus, str]


@dataclass(frozen=True)
class Bench:
    run: RunFolder
    lab: Lab
    meter: Meter

    @property
    def task(self) -> Task:
        return self.lab.env.task

    @property
    def warm_start(self) -> Path | None:
        """The policy that the search's trainings start from, if any."""
        return self.run.path / START_POLICY if self.run.header.get("warm_start") else None

    def say(self, message: str) -> None:
        self.meter.say(message)

    def warn(self, *warnings: str) -> None:
        """Tell the user, once in a run."""
        for warning in warnings:
            if warning not in self.run.state.warnings:
                self.run.save_state(warnings=[*self.run.state.warnings, warning])
                self.say(f"Warning: {warning}")

    def describe(self, task: Task, name: str = "probe") -> None:
        self.meter.plan("Probing the env", 0)
        env = self.lab.probe(task, name, warm=True)
        self.lab.require_trainable()
        baselines = {"random": env.random.to_dict(), "idle": env.idle.to_dict()}
        self.run.save_state(sim=env.task.train.sim, baselines=baselines, probe=name)
        self.warn(*env.warnings)

    def record(self, candidate: Candidate) -> None:
        self.run.save_candidate(candidate)
        if candidate.status == "duplicate":
            self.say(f"{candidate.id} is a duplicate of {candidate.duplicate_of}")
        elif candidate.status in ("stopped", "trained") and candidate.result:
            self.say(f"{candidate.id} {candidate.status}, {candidate.env_steps:,} steps: {measures(candidate.result)}")
        elif candidate.status != "pending":
            self.say(f"{candidate.id} {candidate.status}: {candidate.findings[0] if candidate.findings else ''}")


def work_on(run: RunFolder, task: Task, listener: Listener, work: Callable[[Bench, Task], Ending]) -> None:
    """Do `work` with workers at hand, and leave the run's status true however that ends. The caller holds the lock."""
    meter, began = Meter(listener), time.process_time()
    ending: Ending = "interrupted", "It was interrupted."
    run.save_state(status="running", message="")
    try:
        with open_lab(task, run.path, meter) as lab:
            ending = work(Bench(run, lab, meter), task)
    except Paused as pause:
        ending = pause.status, pause.message
    except Exception as error:
        ending = "failed", error.message if isinstance(error, RewardsmithError) else f"{type(error).__name__}: {error}"
        raise
    finally:
        spent = run.state.main_cpu_seconds + time.process_time() - began
        run.save_state(status=ending[0], message=ending[1], main_cpu_seconds=spent)
