"""A place for one job at a time on a node: a copy of the user's files, and a confined worker that stays warm."""

import json
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import wait
from pathlib import Path
from typing import Any

from ...errors import InputError, writing_to
from ...task.settings import SandboxSettings, is_reference, split_reference, with_file
from ..job import Call, Job, Profile
from ..pool import Pool
from ..store import RESULT, Scratch
from ..wire import Message
from .protocol import Luggage, Parcel, describe, mirrored, pack, task_in, unpack


class Berth:
    def __init__(self) -> None:
        self._scratch = Scratch(_own_folder())
        self._copy = self._scratch.path.resolve() / "copy"
        self._folder = self._scratch.path / "job"
        self._pool: Pool | None = None

    def run(self, order: Message, inputs: dict[str, Parcel], luggage: Luggage | None) -> Iterator[Message]:
        """Beats, and then the outcome. `luggage` comes only when the job needs another worker than the last did."""
        try:
            if luggage is not None:
                self._settle(luggage, order)
            yield from self._run(order, inputs)
        except Exception as error:
            yield {"error": self._as_on_driver(describe(error))}
        finally:
            shutil.rmtree(self._folder, ignore_errors=True)

    def close(self) -> None:
        if self._pool is not None:
            self._pool.close()
        self._scratch.remove()

    def _settle(self, luggage: Luggage, order: Message) -> None:
        if self._pool is not None:
            self._pool.close()
        shutil.rmtree(self._copy, ignore_errors=True)
        unpack(luggage.files, self._copy)
        for program in luggage.programs:
            Path(self._here(program)).chmod(0o755)
        for file in luggage.too_large:
            if not Path(file).is_file():
                raise InputError("too-large", f"{file} is too large to send. Put it at that path on every node.")
            (link := Path(self._here(file))).parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(file)
        paths = tuple(map(self._here, luggage.paths))
        profile = Profile(SandboxSettings(**order["sandbox"]), paths, order["env"], order["secrets"])
        self._pool = Pool(1, profile, self._scratch.path / "workers")

    def _run(self, order: Message, inputs: dict[str, Parcel]) -> Iterator[Message]:
        assert self._pool is not None
        shutil.rmtree(self._folder, ignore_errors=True)
        places = {name: self._folder / place for name, place in order["places"].items()}
        for name, parcel in inputs.items():
            unpack(parcel, places[name])
        if task := task_in(order["args"]):
            task.update(self._pointed_here(task, order["named"]), folder=self._here(order["folder"]))
        beat: Message = {}
        into = self._folder / "out"
        call: Call[Any] = Call(order["call"], order["args"], digest=order["digest"])
        job = Job(call, into, places, on_progress=lambda done: beat.update(beat=done))
        running, pause = self._pool.submit(job), order["beat_seconds"] / 5
        while not wait([running], pause).done:
            if beat:
                pause = order["beat_seconds"]
                yield dict(beat)
        result = self._as_on_driver(running.result())
        (into / RESULT).unlink()
        yield {"result": result, "files": pack(into)}

    def _here(self, path: str) -> str:
        return str(self._copy / mirrored(path))

    def _pointed_here(self, value: Any, named: dict[str, str]) -> Any:
        """A part of a task, with the files that it names by absolute paths replaced by their copies."""
        if isinstance(value, dict):
            return {key: self._pointed_here(inner, named) for key, inner in value.items()}
        if isinstance(value, list):
            return [self._pointed_here(inner, named) for inner in value]
        if isinstance(value, str) and is_reference(value):
            file = split_reference(value)[0]
            return with_file(value, self._here(named[file])) if file in named else value
        return self._here(named[value]) if isinstance(value, str) and value in named else value

    def _as_on_driver(self, message: Message) -> Message:
        return json.loads(json.dumps(message).replace(json.dumps(str(self._copy))[1:-1], ""))


def _own_folder() -> Path:
    """One folder for all of a user's berths, so that each sweeps up after those that were killed."""
    user = 0  # Windows gives each user a folder, and every file this owner.
    if sys.platform != "win32":
        user = os.getuid()
    folder = Path(tempfile.gettempdir(), f"rewardsmith-node-{user}")
    with writing_to(folder):
        folder.mkdir(mode=0o700, exist_ok=True)
        if folder.lstat().st_uid != user:
            raise InputError("unwritable", f"{folder} on a node is somebody else's. Start Ray with another TMPDIR.")
        (folder / "keep").touch()  # A berth that leaves must not remove the folder under one that arrives.
    return folder
