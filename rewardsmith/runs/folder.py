"""The run folder: plain files that say all that a run has done, and where it finds its project's files."""

import os
import platform
import re
import shutil
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from itertools import islice
from pathlib import Path, PureWindowsPath
from typing import Any, Literal

from ..data.description import Description
from ..data.metrics import Result, Stop
from ..errors import Finding, InputError, working_in, writing_to
from ..files import from_json, read_json, write_json, write_text
from ..task.references import PICKLED, files_of
from ..task.secrets import withheld
from ..task.settings import Secrets, Task, TrainSettings
from .layout import RESULT, Layout, clear_trial
from .migrate import read_description, upgrade_header
from .project import Project, located

FORMAT = 7
# The id of the candidate that a run starts from, and its code if that is the env's own reward.
START, NATIVE = "start", "native"
# Marks a folder as ours while it is being filled, before it has a run.json.
_BEGUN = ".begun"
_PACKAGES = ("rewardsmith", "numpy", "gymnasium", "mujoco", "stable-baselines3", "torch", "openai", "anthropic")
_NO_HEADER = "Restore it, or start a new run with `--model replay/{}`, which buys none of this one's replies again."
_NO_STATE = "Restore it, or delete it: resuming then works it out from the stored replies and results."
_NO_CANDIDATE = "Restore it, or delete it: a finished round then does without this candidate."

RunStatus = Literal["finished", "running", "interrupted", "waiting", "over-budget", "no-signal", "failed"]
Status = Literal["pending", "refused", "duplicate", "screened-out", "stopped", "failed", "trained"]


@dataclass
class Candidate:
    """`result` is its kept checkpoint's, and `stage` the folder that holds that policy.

    After retrials, `by_seed` has that result and then those on the other seeds, and `result` pools them all.
    `own_feedback` is then that of the first seed. Its training began from `shared_steps` of earlier candidates, and
    `stop` says why it ended by itself.
    """

    id: str
    round: int
    parents: list[str] = field(default_factory=list)
    move: str = ""
    status: Status = "pending"
    idea: str = ""
    code: str | None = None
    duplicate_of: str | None = None
    findings: list[Finding] = field(default_factory=list)
    diagnoses: list[str] = field(default_factory=list)
    result: Result | None = None
    success_in_training: float = 0.0
    stage: str | None = None
    feedback: str = ""
    env_steps: int = 0
    island: int | None = None
    by_seed: list[Result] = field(default_factory=list)
    shared_steps: int = 0
    own_feedback: str = ""
    stop: Stop | None = None

    @property
    def own_result(self) -> Result | None:
        """That of the policy in `stage` alone."""
        return self.by_seed[0] if self.by_seed else self.result

    @property
    def extra(self) -> bool:
        """Whether it joined after its round: a person's own reward, or a tuned one."""
        return self.move in ("given", "tuned")

    def fail(self, finding: Finding) -> None:
        """A reward that broke on any seed keeps no figure and no policy."""
        self.status, self.result, self.stage, self.by_seed = "failed", None, None, []
        self.findings = [finding, *self.findings]

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> "Candidate":
        stage = PureWindowsPath(data["stage"] or "")
        if stage.anchor or ".." in stage.parts or not re.fullmatch(r"[\w-]+", data["id"]):
            raise InputError(
                "corrupt", f"The record of the candidate {data['id']!r:.40} points outside its run folder."
            )
        return from_json(cls, data)


def in_order(candidates: Iterable[Candidate]) -> list[Candidate]:
    """By round, then by slot, with the extra ones last."""
    return sorted(
        candidates, key=lambda c: (c.round, c.extra, c.move == "tuned", [*map(int, re.findall(r"\d+", c.id))])
    )


@dataclass
class RunState:
    """Where a run stands. `confirmations` holds the fresh-seed result of each candidate that has won.

    `extras_done` are the settled candidates that belong to no round. `entries_seen` counts the steering that `best`
    takes into account, and `remarks_heard` are those that some round's prompts have held. `job_totals` spares
    the readers of a run that has ended from adding up its jobs. `lost_to_native` is a leader that did no better than
    the env's own reward on fresh seeds. `retrying` and `retried_at` are the bookkeeping of search/retrials.py.
    `confirmed_so_far` has a sentence on each confirmation that an agent has asked for.
    """

    status: RunStatus = "interrupted"
    message: str = ""
    sim: str | None = None
    baselines: dict[str, Any] = field(default_factory=dict)
    rounds_done: int = 0
    best: str | None = None
    selected_by: str | None = None
    confirmations: dict[str, Any] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    main_cpu_seconds: float = 0.0
    warm_confirmations: dict[str, Any] = field(default_factory=dict)
    rule_values: dict[str, Any] = field(default_factory=dict)
    extras_done: list[str] = field(default_factory=list)
    entries_seen: int = 0
    remarks_heard: list[int] = field(default_factory=list)
    rounds_shown: int = 0
    probe: str | None = None
    job_totals: dict[str, Any] | None = None
    lost_to_native: list[str] = field(default_factory=list)
    retrying: dict[str, int] = field(default_factory=dict)
    retried_at: list[int | None] = field(default_factory=list)
    confirmed_so_far: list[str] = field(default_factory=list)


class RunFolder:
    """`header` is run.json: the format, the resolved task, where it came from, its project and package versions."""

    def __init__(self, path: Path) -> None:
        self.path = path.resolve()
        self.paths = Layout(self.path)
        if not self.paths.header.is_file():
            raise InputError("not-a-run", f"{self.path} is not a run folder: it has no run.json.")
        self.header: dict[str, Any] = read_json(self.paths.header, _NO_HEADER.format(self.path))
        if not isinstance(self.header, dict) or not isinstance(self.header.get("format"), int):
            raise InputError("not-a-run", f"{self.path} is not a run folder: its run.json is not one of ours.")
        if self.header["format"] > FORMAT:
            versions = f"has format {self.header['format']}, and this rewardsmith reads up to {FORMAT}"
            raise InputError("newer-format", f"{self.path} {versions}. Upgrade rewardsmith.")
        upgrade_header(self.header, self.paths)
        # Workers' threads save what they learn of the project.
        self.saving = threading.RLock()
        # Those in `env_kwargs`, where the caller has them.
        self.secrets: Secrets | None = None
        self.state = self._read_state()

    @classmethod
    def create(
        cls, path: Path, task: Task, home: Path | None, files: Mapping[str, Path] | None = None, **extra: Any
    ) -> "RunFolder":
        """`home` is the folder of the user's own files; without one, the run uses only its copies of them.

        `files` are copied to these places in the folder.
        """
        path = path.resolve()
        if path.exists() and not (path / _BEGUN).is_file() and (not path.is_dir() or any(path.iterdir())):
            raise InputError("not-empty", f"{path} exists and is not a run folder. Choose another --out.")
        project = Project.named_by(task)
        header = {
            "format": FORMAT,
            "task": replace(task, folder=".").to_dict(),
            # Either may survive a move: the first if the run moves with the project, the second if it moves alone.
            "homes": [_relative(home, path), str(home)] if home else [],
            "project": asdict(project),
            "versions": _versions(),
            **extra,
        }
        with writing_to(path):
            path.mkdir(parents=True, exist_ok=True)
            (path / _BEGUN).touch()
            project.copy({name: located(Path(task.folder), name) for name in project.files}, Layout(path).project)
            for name, source in (files or {}).items():
                (path / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(source, path / name)
            write_json(Layout(path).header, header)
            (path / _BEGUN).unlink()
        return cls(path)

    @property
    def stored_task(self) -> Task:
        # Runs of formats 1 and 2 stored `env_kwargs` with their secrets.
        return withheld(replace(from_json(Task, self.header["task"]), secrets=self.secrets))

    @property
    def project(self) -> Project:
        project = Project(**self.header["project"])
        for place in map(PureWindowsPath, (project.folder, *project.places.values())):
            if place.anchor or ".." in place.parts:
                raise InputError("corrupt", f"The files that {self.paths.header} lists lie outside its folder.")
        return project

    @property
    def home(self) -> Path | None:
        """The folder of the user's own files, if those that the task names are still there."""
        files = [name for name in files_of(self.stored_task) if not name.endswith(PICKLED)]
        files += filter(None, [self.header.get("task_file")])
        homes = [(self.path / home).resolve() for home in self.header["homes"]]
        return next((home for home in homes if home.is_dir() and all(located(home, f).is_file() for f in files)), None)

    @property
    def confirmed_with(self) -> str | None:
        """The trainer of the confirmed figures, if it is not that of the search."""
        task = self.stored_task
        other = task.search.confirm_with != task.train.trainer and not self.header.get("train")
        return task.search.confirm_with if other else None

    def copy_of(self, name: str) -> Path:
        return self.paths.project / self.header["project"]["places"][name]

    @property
    def reuse_advice(self) -> str:
        """How a new run can have the replies that this one has paid for, if there are any."""
        if not self.paths.has_replies():
            return ""
        return (
            f"With `--model replay/{self.path}`, a new run gets this one's replies without paying for them again. "
            "If it needs more, resume it with your own --model."
        )

    def save_project(self, project: Project) -> None:
        self.header["project"] = asdict(project)
        self.save_settings()

    def save_settings(self, **tables: Any) -> None:
        """Replace some tables of the stored task."""
        with self.saving:
            self.header["task"].update({name: asdict(table) for name, table in tables.items()})
            self._require_in_place()
            write_json(self.paths.header, self.header)

    def save_state(self, **changes: Any) -> None:
        self._require_in_place()
        self.state = replace(self.state, **changes)
        write_json(self.paths.state, asdict(self.state))

    @property
    def probe_folder(self) -> Path:
        probes = [self.paths.job(self.state.probe or "probe"), *self.paths.probes()]
        if not (probe := next((folder for folder in probes if (folder / RESULT).is_file()), None)):
            raise InputError("not-begun", f"{self.path} has not probed its env yet. Resume it first, or wait a moment.")
        return probe

    @property
    def algo(self) -> str:
        """`train.algo`, with `auto` as the first probe settled it. Before format 6 only a guide made that SAC."""
        train = self.stored_task.train
        return str(self.header.get("algo", "sac" if train.guided else "ppo")) if train.algo == "auto" else train.algo

    @property
    def train_settings(self) -> TrainSettings:
        """`[train]`, with the cap that `--minutes` became."""
        train = self.stored_task.train
        return replace(train, max_steps=self.header.get("max_steps", train.max_steps))

    @property
    def trained_with(self) -> TrainSettings:
        """As `train_settings`, with the number of steps that a trainer got if it cannot be stopped."""
        is_external = self.header.get("train_config", {}).get("external")
        train = replace(self.train_settings, sim=self.state.sim or self.train_settings.sim)
        return train.as_number() if is_external else train

    def description(self) -> Description:
        return read_json(self.probe_folder / RESULT, parse=lambda result: read_description(result["description"]))

    def reward_path(self, candidate: Candidate) -> Path | None:
        return None if candidate.code in (None, NATIVE) else self.paths.reward(candidate.id)

    def is_edited(self, candidate: Candidate) -> bool:
        """Whether somebody has changed its reward.py, which is then theirs and is left alone."""
        path, code = self.reward_path(candidate), (candidate.code or "").encode(errors="replace")
        return bool(path and path.is_file() and path.read_bytes().splitlines() != code.splitlines())

    def save_candidate(self, candidate: Candidate) -> None:
        self._require_in_place()
        record = self.paths.candidate_record(candidate.id)
        before = _read_candidate(record) if record.exists() else None
        # Resumed with another model, an unfinished round can give a slot new code. The old training is not its own.
        if before and before.code != candidate.code:
            clear_trial(self.paths.candidate(candidate.id))
            shutil.rmtree(self.paths.clips(candidate.id), ignore_errors=True)
        if (path := self.reward_path(candidate)) and not (before and self.is_edited(before)):
            write_text(path, candidate.code or "")
        write_json(record, asdict(candidate))

    def candidates(self) -> list[Candidate]:
        return in_order(map(_read_candidate, self.paths.candidate_records()))

    def settled_candidates(self) -> list[Candidate]:
        """All but those whose round, or whose own training, is still under way."""
        state = self.state
        return [
            c for c in self.candidates() if (c.id in state.extras_done if c.extra else c.round <= state.rounds_done)
        ]

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Hold the run against other processes. The system frees it however this one ends."""
        from filelock import FileLock, Timeout

        lock = FileLock(self.path / ".lock")
        with writing_to(self.path):
            try:
                # `is_held` takes the lock for a moment, so wait out that much.
                lock.acquire(timeout=1)
            except Timeout:
                raise InputError("run-busy", f"Another process is working on {self.path}. Stop it first.") from None
        try:
            with working_in(self.path):
                self.state = self._read_state()
                yield
        finally:
            lock.release()

    def status(self) -> RunStatus:
        """The stored one, unless the process that was running it has gone."""
        return "interrupted" if self.state.status == "running" and not self.is_held() else self.state.status

    def is_held(self) -> bool:
        from filelock import FileLock, Timeout

        try:
            with FileLock(self.path / ".lock", timeout=0):
                return False
        except Timeout:
            return True
        except OSError:
            return False

    def _read_state(self) -> RunState:
        path = self.paths.state
        return read_json(path, _NO_STATE, lambda data: RunState(**data)) if path.exists() else RunState()

    def _require_in_place(self) -> None:
        """Writing on would start a second folder where this one was."""
        if not self.paths.header.is_file():
            message = f"{self.path} was moved or deleted while it was worked on. Resume it where it is now."
            raise InputError("moved", message)


def _versions() -> dict[str, str]:
    """A machine that only trains may lack some of the packages."""
    from importlib.metadata import distributions

    found = {name: each.version for name in _PACKAGES for each in islice(distributions(name=name), 1)}
    return {"python": platform.python_version(), **found}


def _read_candidate(path: Path) -> Candidate:
    return read_json(path, _NO_CANDIDATE, Candidate.from_dict)


def _relative(path: Path, start: Path) -> str:
    return os.path.relpath(path, start) if path.drive == start.drive else str(path)
