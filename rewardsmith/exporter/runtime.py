"""What the exports of suites share: their copy of the user's project, and their reward."""

import hashlib
import json
import os
import runpy
import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ..envs.task_env import Transition
from ..errors import InputError
from ..files import from_json
from ..reward.combiners import COMBINERS
from ..reward.program import Reward, Terms
from ..task.settings import Task


class ExportedReward:
    """The reward.py in the folder `export`, with its combiner and with its memory for `num_envs` envs.

    Without that file, it is the env's own reward.
    """

    def __init__(self, export: Path, task: Task, num_envs: int) -> None:
        self._is_native = not (export / "reward.py").is_file()
        if self._is_native:
            return
        code = runpy.run_path(str(export / "reward.py"))
        self._reward = Reward(code["reward"], code.get("MEMORY"))
        self._memory = self._reward.memory(num_envs)
        self._combiner = COMBINERS[task.parts.combiner]()
        if self._combiner.stateful:
            self._combiner.load(export / "combiner.npz")

    def __call__(self, transition: Transition, rows: np.ndarray | slice = slice(None)) -> tuple[np.ndarray, Terms]:
        """The reward of the envs `rows`, and the terms of all."""
        if self._is_native:
            return transition.native_reward[rows], {"native": transition.native_reward}
        terms = self._combiner.transform(self._reward.terms(transition.s, transition.prev, self._memory))
        return self._combiner.pay({name: term[rows] for name, term in terms.items()}, transition.sparse[rows]), terms

    def restart(self, ids: np.ndarray) -> None:
        if not self._is_native:
            self._memory._restart(ids)


class ExportedProject:
    """Within it, relative paths start from the task's folder, and imports find the project's own modules.

    Those stay apart from the caller's, so both can have a `config`, a `policy` or a `wrapper`.
    """

    def __init__(self, export: Path) -> None:
        record = json.loads((export / "export.json").read_bytes())
        self.reads = record.get("reads")
        self.task = replace(from_json(Task, record["task"]), folder=str(export / record["task"]["folder"]))
        self._export, self._project = export, record["project"]
        self.roots = [os.path.normpath(Path(self.task.folder, root)) for root in self._project["roots"]]
        self._working_folder = self.task.folder
        self.modules = self._project["modules"]
        self._own: dict[str, Any] = {}
        self._outside: list[tuple[Path, list[str], dict[str, Any]]] = []

    def prepare(self) -> None:
        """Before an env is made: see that it will play as in the run, and give it its folders and large files."""
        self._working_folder = self.task.folder
        for place, digest in self._project["lacking_secrets"].items():
            if hashlib.sha256((self._export / place).read_bytes()).hexdigest() == digest:
                problem = f"The env needs what stands as REMOVED in {self._export / place}."
                raise InputError("no-secret", f"{problem} Put it back.")
        for folder in (".", *self.task.sandbox.writes):
            with suppress(OSError):
                Path(self.task.folder, Path(folder).expanduser()).mkdir(parents=True, exist_ok=True)
        for place, original in self._project["too_large"].items():
            if not (path := self._export / place).is_file():
                try:
                    path.parent.mkdir(parents=True, exist_ok=True)
                    path.unlink(missing_ok=True)
                    path.symlink_to(Path(original).resolve(strict=True))
                except OSError:
                    problem = f"{original} was too large to export."
                    raise InputError("missing-file", f"{problem} Copy it to {path}.") from None

    def __enter__(self) -> None:
        theirs = {} if self._outside else self._take_modules()
        sys.modules.update({} if self._outside else self._own)
        self._outside.append((Path.cwd(), sys.path[:], theirs))
        sys.path[:0] = self.roots
        os.chdir(self._working_folder)

    def __exit__(self, *_: object) -> None:
        folder, sys.path[:], theirs = self._outside.pop()
        self._working_folder = str(Path.cwd())  # The env may have changed it.
        os.chdir(folder)
        if not self._outside:
            self._own = self._take_modules()
            sys.modules.update(theirs)

    def _take_modules(self) -> dict[str, Any]:
        return {name: sys.modules.pop(name) for name in self.modules if name in sys.modules}
