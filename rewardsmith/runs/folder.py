"""The run folder: plain files that say all that a run has done."""

import os
import platform
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from ..core.errors import InputError, working_in, writing_to
from ..core.files import read_json, write_json, write_text
from ..core.task import Task
from . import snapshot
from .candidate import Candidate, in_order
from .layout import ANALYSIS

FORMAT = 2
_PACKAGES = ("rewardsmith", "numpy", "gymnasium", "mujoco", "stable-baselines3", "torch", "openai", "anthropic")
_NO_HEADER = "Restore it, or start a new run with `--model replay/{}`, which buys none of this one's replies again."
_NO_STATE = "Restore it, or delete it: resuming then works it out from the stored replies and results."
_NO_CANDIDATE = "Restore it, or delete it: a finished round then does without this candidate."

RunStatus = Literal["finished", "running", "interrupted", "waiting", "over-budget", "no-signal", "failed"]


@dataclass
class RunState:
    """Where a run stands. `confirmations` holds the fresh-seed result of each candidate that has won.

    `extras_done` are the settled candidates that belong to no round. `entries_seen` counts the steering that `best`
    takes into account, and `remarks_heard` are those that some round's prompts have held. `job_totals` spares
    the readers of a run that has ended from adding up its jobs.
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


class RunFolder:
    """`header` is run.json: the format, the resolved task, where it came from, and package versions."""

    def __init__(self, path: Path) -> None:
        self.path = path.resolve()
        if not (self.path / "run.json").is_file():
            raise InputError("not-a-run", f"{self.path} is not a run folder: it has no run.json.")
        self.header: dict[str, Any] = read_json(self.path / "run.json", _NO_HEADER.format(self.path))
        if not isinstance(self.header, dict) or not isinstance(self.header.get("format"), int):
            raise InputError("not-a-run", f"{self.path} is not a run folder: its run.json is not one of ours.")
        if self.header["format"] > FORMAT:
            versions = f"has format {self.header['format']}, and this rewardsmith reads up to {FORMAT}"
            raise InputError("newer-format", f"{self.path} {versions}. Upgrade rewardsmith.")
        self._migrated = self.header["format"] < FORMAT
        if self.header["format"] == 1:
            # Its checkpoints can only go on under the trainer's defaults of that time.
            self.header["task"]["train"]["defaults"] = 1
        self.header["format"] = FORMAT
        self.state = self._read_state()

    @classmethod
    def create(
        cls, path: Path, task: Task, home: Path | None, files: Mapping[str, Path] | None = None, **extra: Any
    ) -> "RunFolder":
        """`home` is the folder of the user's own files; without one, the run uses only its copies of them.

        `files` are copied to these places in the folder.
        """
        from importlib.metadata import version

        path = path.resolve()
        # What an earlier try may have left before it was killed.
        begun = {path / "task", path / "start", *path.glob(".run.json.*.partial")}
        if path.exists() and (not path.is_dir() or set(path.iterdir()) - begun):
            raise InputError("not-empty", f"{path} exists and is not a run folder. Choose another --out.")
        header = {
            "format": FORMAT,
            "task": replace(task, folder=".").to_dict(),
            # Either may survive a move: the first if the run moves with the project, the second if it moves alone.
            "homes": [_relative(home, path), str(home)] if home else [],
            "files": snapshot.digests(task),
            "versions": {"python": platform.python_version(), **{name: version(name) for name in _PACKAGES}},
            **extra,
        }
        with writing_to(path):
            snapshot.copy_files(task, path / "task")
            for name, source in (files or {}).items():
                (path / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(source, path / name)
            write_json(path / "run.json", header)
        return cls(path)

    @property
    def stored_task(self) -> Task:
        return Task.from_dict(self.header["task"])

    @property
    def home(self) -> Path | None:
        """The folder of the user's own files, if they are still there."""
        files = [*self.header["files"], *filter(None, [self.header.get("task_file")])]
        homes = [(self.path / home).resolve() for home in self.header["homes"]]
        return next((home for home in homes if home.is_dir() and all((home / f).is_file() for f in files)), None)

    def task(self) -> Task:
        """The task on the user's own files, which must be unchanged, or else on the run's copies."""
        if (home := self.home) is None:
            return self.copied_task()
        task = replace(self.stored_task, folder=str(home))
        for file, digest in snapshot.digests(task).items():
            if digest != self.header["files"][file]:
                raise InputError(
                    "changed-task",
                    f"{home / file} has changed since this run began, so new results would not compare with its old "
                    f"ones. Start a new run, or restore the file from {self.path / 'task'}.",
                )
        return task

    def copied_task(self) -> Task:
        """The task on the run's copies of its files, which must be as they were made."""
        task = snapshot.rehomed(self.stored_task, self.path / "task")
        for file, digest in snapshot.digests(task).items():
            if digest not in self.header["files"].values():
                said = f"{self.path / 'task' / file} is not the file that this run began with"
                raise InputError("corrupt", f"{said}. Copy the original over it.")
        return task

    def save_settings(self, **tables: Any) -> None:
        """Replace some tables of the stored task."""
        self.header["task"].update({name: asdict(table) for name, table in tables.items()})
        self._require_in_place()
        write_json(self.path / "run.json", self.header)

    def save_state(self, **changes: Any) -> None:
        self._require_in_place()
        self.state = replace(self.state, **changes)
        write_json(self.path / "state.json", asdict(self.state))

    def candidate_folder(self, id: str) -> Path:
        return self.path / "candidates" / id

    def reward_path(self, candidate: Candidate) -> Path | None:
        return None if candidate.code is None else self.candidate_folder(candidate.id) / "reward.py"

    def save_candidate(self, candidate: Candidate) -> None:
        self._require_in_place()
        folder = self.candidate_folder(candidate.id)
        # Resumed with another model, an unfinished round can give a slot new code. The old training is not its own.
        if (folder / "candidate.json").exists() and _read_candidate(folder / "candidate.json").code != candidate.code:
            for stale in (*folder.glob("stage-*"), *folder.glob(ANALYSIS), *self.path.glob(f"clips/{candidate.id}")):
                shutil.rmtree(stale)
        if path := self.reward_path(candidate):
            write_text(path, candidate.code or "")
        write_json(folder / "candidate.json", asdict(candidate))

    def candidates(self) -> list[Candidate]:
        return in_order(map(_read_candidate, self.path.glob("candidates/*/candidate.json")))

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
                if self._migrated:
                    self.save_settings()
                yield
        finally:
            lock.release()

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
        path = self.path / "state.json"
        return read_json(path, _NO_STATE, lambda data: RunState(**data)) if path.exists() else RunState()

    def _require_in_place(self) -> None:
        """Writing on would start a second folder where this one was."""
        if not (self.path / "run.json").is_file():
            message = f"{self.path} was moved or deleted while it was worked on. Resume it where it is now."
            raise InputError("moved", message)


def _read_candidate(path: Path) -> Candidate:
    return read_json(path, _NO_CANDIDATE, Candidate.from_dict)


def _relative(path: Path, start: Path) -> str:
    return os.path.relpath(path, start) if path.drive == start.drive else str(path)
