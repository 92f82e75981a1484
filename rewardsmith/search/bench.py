"""What every step of a run works with: its folder, its workers and its listener."""

import time
from collections.abc import Callable
from concurrent.futures import CancelledError
from dataclasses import dataclass
from pathlib import Path

from ..data.metrics import measures
from ..errors import Paused, RewardsmithError, working_in
from ..llm.cost import Commons
from ..runs.candidate import Candidate
from ..runs.folder import RunFolder, RunStatus
from ..runs.integrity import clear_damage
from ..runs.layout import START_POLICY
from ..runs.project import located
from ..runs.project_files import note_files
from ..runs.summary import job_totals
from ..task.settings import PICKLED, Task
from ..workers.cluster import Cluster, ClusterPool
from ..workers.job import Profile, Shipment
from ..workers.pool import Workers
from .lab import ENV_FAULTS, Lab, open_lab
from .progress import Listener, Meter

Ending = tuple[RunStatus, str]
# These say nothing of the run, which can go on once the disk is seen to.
_DISK_FAULTS = ("disk-full", "unwritable")


@dataclass(frozen=True)
class Shared:
    """What runs that go on side by side, each in a thread, have in common."""

    workers: Workers
    commons: Commons


@dataclass(frozen=True)
class Bench:
    run: RunFolder
    lab: Lab
    meter: Meter
    commons: Commons | None = None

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


def work_on(
    run: RunFolder,
    task: Task,
    listener: Listener,
    work: Callable[[Bench, Task], Ending],
    shared: Shared | None = None,
    ray: Cluster | None = None,
) -> None:
    """Do `work` with workers at hand, and leave the run's status true however that ends. The caller holds the lock."""
    clock = time.thread_time if shared else time.process_time
    meter, began = Meter(listener), clock()
    ending: Ending = "interrupted", "It was interrupted."
    # First, so that a cluster that cannot be joined leaves the status as it was.
    own = ClusterPool(ray, task.search.workers, Profile.of(task), run.path / ".scratch") if ray else None
    try:
        with working_in(run.path), open_lab(task, run.path, meter, shared.workers if shared else None, own) as lab:
            run.save_state(status="running", message="", job_totals=None)
            lab.on_used = lambda used: note_files(run, task, **vars(used))
            lab.shipment = (lambda: _shipment(run, Path(task.folder))) if ray or shared else Shipment
            bench = Bench(run, lab, meter, shared.commons if shared else None)
            bench.warn(*clear_damage(run.path))
            ending = work(bench, task)
        run.save_state(job_totals=job_totals(run))
    except Paused as pause:
        ending = pause.status, pause.message
    except CancelledError:
        raise  # The workers were closed under it, which is an interruption.
    except RewardsmithError as error:
        if error.code in ENV_FAULTS and run.reuse_advice:
            error.message += f"\nA mended env needs a new run. {run.reuse_advice}"
        ending = "interrupted" if error.code in _DISK_FAULTS else "failed", error.message
        raise
    except Exception as error:
        ending = "failed", f"{type(error).__name__}: {error}"
        raise
    finally:
        spent = run.state.main_cpu_seconds + clock() - began
        run.save_state(status=ending[0], message=ending[1], main_cpu_seconds=spent)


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
