"""The adapter for envs whose copies share a simulator: each copy runs in a process of its own.

The processes fork from a new interpreter that has never made an env, so they inherit no simulator and no thread.
"""

import importlib
import json
import os
import subprocess
import sys
from collections.abc import Callable, Collection, Sequence
from contextlib import closing, suppress
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from ..errors import InputError
from ..files import from_json
from ..status import heartbeat
from ..task.settings import Task
from .generic import GenericSim
from .loading import Loader
from .seeding import module_generators, reseed, seed_globals
from .sim import Reading, Stepped
from .userfiles import is_library

# A simulator can take 100 MB in each process, so evaluation plays on no more copies than this.
WIDEST = 16
_CLOSE_SECONDS = 10
_DESCRIPTION = ("observation_space", "action_space", "dt", "time_limit", "fields")
_HOST = """import json, sys
root, path, pipes = json.loads(sys.argv[1])
sys.path.insert(0, root)
import rewardsmith
sys.path[:] = path
from rewardsmith.envs.processes import host
host(pipes)"""


def why_not(task: Task, make_env: Callable[[], gym.Env]) -> str | None:
    return None if hasattr(os, "fork") else "it needs `fork`, which this system lacks"


def open_sim(task: Task, make_env: Callable[[], gym.Env], num_envs: int) -> "ProcessSim":
    return ProcessSim(task, num_envs)


class ProcessSim:
    """A `Sim` whose every env is a `GenericSim` of one, in another process."""

    name = "processes"

    def __init__(self, task: Task, num_envs: int) -> None:
        self.num_envs, self._in_sync = num_envs, False
        self._pipes, theirs = zip(*(Pipe() for _ in range(num_envs)), strict=True)
        handles = [pipe.fileno() for pipe in theirs]
        setup = [str(Path(__file__).parents[2]), sys.path, handles]
        command = [sys.executable, "-P", "-c", _HOST, json.dumps(setup)]
        self._host = subprocess.Popen(command, pass_fds=handles, stdin=subprocess.DEVNULL)
        for pipe in theirs:
            pipe.close()
        first_seed = int(np.random.randint(2**30))
        try:
            described = self._ask({env: (task.to_dict(), first_seed + env) for env in range(num_envs)})
        except BaseException:
            self.close()
            raise
        self.observation_space, self.action_space, self.dt, self.time_limit, self.fields = described[0]
        self._latest: dict[int, Reading] = {}

    def select(self, names: Collection[str]) -> None:
        self._ask(dict.fromkeys(range(self.num_envs), ("select", set(names))))

    def reset(self, ids: np.ndarray, seeds: Sequence[int] | None) -> Reading:
        chosen = {env: None if seeds is None else [seeds[at]] for at, env in enumerate(ids.tolist())}
        readings = self._ask({env: ("reset", np.arange(1), seed) for env, seed in chosen.items()})
        self._latest |= readings
        names = {name for reading in readings.values() for name in reading.unset}
        unset = {name: np.array([name in reading.unset for reading in readings.values()]) for name in names}
        return _joined(list(readings.values()), readings)._replace(unset=unset)

    def reseed(self, ids: np.ndarray, seeds: Sequence[int]) -> None:
        self._ask({env: ("reseed", np.arange(1), [seed]) for env, seed in zip(ids.tolist(), seeds, strict=True)})

    def step(self, actions: np.ndarray, live: np.ndarray | None = None) -> Stepped:
        envs = range(self.num_envs) if live is None else np.flatnonzero(live).tolist()
        steps = self._ask({env: ("step", actions[env : env + 1]) for env in envs})
        reward, terminated, truncated = np.zeros(self.num_envs), *np.zeros((2, self.num_envs), bool)
        for env, stepped in steps.items():
            self._latest[env], (reward[env],), (terminated[env],), (truncated[env],) = stepped
        rows = [self._latest[env] for env in range(self.num_envs)]
        return Stepped(_joined(rows, {env: self._latest[env] for env in steps}), reward, terminated, truncated)

    def info_numbers(self, ids: Sequence[int]) -> list[dict[str, float]]:
        return [numbers for (numbers,) in self._ask(dict.fromkeys(ids, ("info_numbers", [0]))).values()]

    def close(self) -> None:
        # The worker learns the project from what this process opens, so it is told what the others did.
        if self._in_sync:
            with suppress(InputError):
                opened = self._ask(dict.fromkeys(range(self.num_envs), ("opened",))).values()
                for path, flags in set().union(*opened):
                    sys.audit("open", path, None, flags)
        for pipe in self._pipes:
            pipe.close()
        try:
            self._host.wait(_CLOSE_SECONDS)
        except subprocess.TimeoutExpired:
            self._host.kill()
            self._host.wait()

    def _ask(self, requests: dict[int, Any]) -> dict[int, Any]:
        """All are sent before any answer is read, so the envs work at the same time."""
        answers, self._in_sync = {}, False
        try:
            for env, request in requests.items():
                self._pipes[env].send(request)
            for env in requests:
                answers[env] = self._pipes[env].recv()
                heartbeat()
        except (EOFError, OSError):
            raise InputError("env-error", "A process that ran one copy of the env has died.") from None
        for answer in answers.values():
            if isinstance(answer, BaseException):
                raise answer
        self._in_sync = True
        return answers


def _joined(rows: list[Reading], fresh: dict[int, Reading]) -> Reading:
    """`fresh` are those of the `rows` that this call brought, by env."""
    obs = {name: np.concatenate([row.obs[name] for row in rows]) for name in rows[0].obs}
    values = {name: np.concatenate([row.values[name] for row in rows]) for name in rows[0].values}
    lost = {env: reading.lost[0] for env, reading in fresh.items() if reading.lost}
    masks = [row.masks for row in rows if row.masks is not None]
    return Reading(obs, values, lost=lost, masks=np.concatenate(masks) if masks else None)


def host(handles: list[int]) -> None:
    """Fork a process for each pipe. The first says which libraries the env needs, so they load only once more."""
    if sys.platform == "win32":
        raise OSError("Windows has no fork.")
    libraries, sender = Pipe(duplex=False)
    for at, handle in enumerate(handles):
        if not os.fork():
            try:
                for other in handles[at + 1 :]:
                    os.close(other)
                _serve(Connection(handle), None if at else sender)
            finally:
                os._exit(0)
        os.close(handle)
        if not at:
            sender.close()
            with suppress(Exception):  # Each process meets the same fault, and has someone to tell.
                for library in libraries.recv():
                    importlib.import_module(library)
    for _ in handles:
        os.wait()


def _serve(pipe: Connection, host: Connection | None) -> None:
    opened: set[tuple[str, int]] = set()

    def note(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and not isinstance(arguments[0], int):
            opened.add((os.path.abspath(os.fsdecode(arguments[0])), arguments[2]))  # noqa: PTH100

    sys.addaudithook(note)
    settings, seed = pipe.recv()
    try:
        sim = _open(from_json(Task, settings), seed, host)
    except Exception as error:
        pipe.send(error)
        return
    with closing(sim), suppress(EOFError, BrokenPipeError):
        pipe.send([getattr(sim, name) for name in _DESCRIPTION])
        while True:
            method, *arguments = pipe.recv()
            try:
                with np.errstate(all="ignore"):
                    answer = opened if method == "opened" else getattr(sim, method)(*arguments)
            except Exception as error:
                answer = error
            pipe.send(answer)


def _open(task: Task, seed: int, host: Connection | None) -> GenericSim:
    before, loader = set(sys.modules), Loader(task)
    seed_globals(seed)
    env = loader.env_factory()()
    if host:
        new = {name: getattr(sys.modules[name], "__file__", None) for name in list(sys.modules) if "." not in name}
        host.send([name for name, file in new.items() if name not in before and file and is_library(file)])
    # Copies that start from the same state of a module's generator would play the same episodes.
    seed_globals(seed)
    for generator in module_generators(env):
        reseed(generator, seed)
    return GenericSim.of(task, loader, [env])
