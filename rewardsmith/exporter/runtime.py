"""What an export's wrappers share: its copy of the user's project, and its reward. It runs only inside an export."""

import gc
import hashlib
import json
import os
import runpy
import sys
import weakref
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from ..envs.task_env import Transition
from ..errors import InputError
from ..files import from_json
from ..reward.combiners import COMBINERS
from ..reward.program import Reward, Terms
from ..task.settings import Task


class ExportedReward:
    """The reward.py in the folder `export`, with its combiner and with its memory for `num_envs` envs."""

    def __init__(self, export: Path, task: Task, num_envs: int) -> None:
        code = runpy.run_path(str(export / "reward.py"))
        self._reward = Reward(code["reward"], code.get("MEMORY"))
        self._memory = self._reward.memory(num_envs)
        self._combiner = COMBINERS[task.parts.combiner]()
        if self._combiner.stateful:
            self._combiner.load(export / "combiner.npz")

    def __call__(self, transition: Transition, rows: np.ndarray | slice = slice(None)) -> tuple[np.ndarray, Terms]:
        """The reward of the envs `rows`, and the terms of all."""
        terms = self._combiner.transform(self._reward.terms(transition.s, transition.prev, self._memory))
        return self._combiner.pay({name: term[rows] for name, term in terms.items()}, transition.sparse[rows]), terms

    def restart(self, ids: np.ndarray) -> None:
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
        self._roots = [os.path.normpath(Path(self.task.folder, root)) for root in self._project["roots"]]
        self._working_folder = self.task.folder
        self.open_envs: weakref.WeakKeyDictionary[gym.Env, int] = weakref.WeakKeyDictionary()
        self._own: dict[str, Any] = {}
        self._outside: list[tuple[Path, list[str], dict[str, Any]]] = []

    def prepare(self) -> None:
        """Before an env is made: see that it will play as in the run, and give it its folders and large files."""
        self._working_folder = self.task.folder
        if self.task.probed.shares_simulator and self.open_envs:
            gc.collect()
            if os.getpid() in self.open_envs.values():
                remedy = "Close the other, or give each a process of its own, as SubprocVecEnv and AsyncVectorEnv do."
                problem = "Two copies of this env in one process share a simulator."
                raise InputError("unsupported-env", f"{problem} {remedy}")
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
        sys.path[:0] = self._roots
        os.chdir(self._working_folder)

    def __exit__(self, *_: object) -> None:
        folder, sys.path[:], theirs = self._outside.pop()
        self._working_folder = str(Path.cwd())  # The env may have changed it.
        os.chdir(folder)
        if not self._outside:
            self._own = self._take_modules()
            sys.modules.update(theirs)

    def _take_modules(self) -> dict[str, Any]:
        return {name: sys.modules.pop(name) for name in self._project["modules"] if name in sys.modules}


class InProject(gym.Wrapper):
    """Makes each call within the project, as an env may open or import more of it at any time."""

    def __init__(self, env: gym.Env, project: ExportedProject) -> None:
        super().__init__(env)
        self._project = project
        project.open_envs[self] = os.getpid()

    def reset(self, **options: Any) -> Any:
        with self._project:
            return self.env.reset(**options)

    def step(self, action: Any) -> Any:
        with self._project:
            return self.env.step(action)

    def render(self) -> Any:
        with self._project:
            return self.env.render()

    def close(self) -> None:
        self._project.open_envs.pop(self, None)
        with self._project:
            self.env.close()
