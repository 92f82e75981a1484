"""The copy of the user's project in an export: its env runs there as it did in their own folder."""

import gc
import hashlib
import os
import sys
import weakref
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import gymnasium as gym

from ..core.errors import InputError
from ..core.task import Task


class ExportedProject:
    """Within it, relative paths start from the task's folder, and imports find the project's own modules.

    Those stay apart from the caller's, so both can have a `config`, a `policy` or a `wrapper`.
    """

    def __init__(self, export: Path, record: Mapping[str, Any]) -> None:
        self.task = replace(Task.from_dict(record["task"]), folder=str(export / record["task"]["folder"]))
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
                raise InputError(
                    "unsupported-env", f"Two copies of this env in one process share a simulator. {remedy}"
                )
        for place, digest in self._project["lacking_secrets"].items():
            if hashlib.sha256((self._export / place).read_bytes()).hexdigest() == digest:
                raise InputError(
                    "no-secret", f"The env needs what stands as REMOVED in {self._export / place}. Put it back."
                )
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
                    raise InputError(
                        "missing-file", f"{original} was too large to export. Copy it to {path}."
                    ) from None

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
    """An env may open or import more of its project at any time."""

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
