"""The life of a worker process: confine itself, then answer requests one at a time.

It keeps one job's use of a user's project from the next job, and notes which of their files each used.
"""

import errno
import faulthandler
import importlib
import os
import random
import re
import signal
import sys
import time
from collections import Counter
from contextlib import suppress
from dataclasses import asdict
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path
from typing import Any, NoReturn

from .. import status
from ..envs.userfiles import is_library, is_users
from ..errors import InputError, RewardFault, RewardsmithError
from ..task.settings import SUITES
from .job import Context, JobFailed, Used
from .sandbox import confine, die_with
from .wire import Channel, Message, describe_error
from .working_copy import in_use, original_of

# torch, MuJoCo and C++ code have no class of error for a failed allocation, so only their words show one.
_NO_MEMORY = ("can't allocate memory", "could not allocate memory", "failed to allocate", "std::bad_alloc")
# Those of torch, CUDA and Warp for a GPU's memory.
_NO_GPU_MEMORY = re.compile(
    r"(cuda|hip)[\w :]* out of memory|cublas_status_alloc_failed|failed to allocate \d+ bytes on device .?cuda", re.I
)
# The packages of the suites are often installed as editable, and start a simulator that cannot be started twice.
_SIMULATORS = ("isaac", "omni", "carb", "pxr", "mjlab", "mani_skill", "sapien")
_PLUMBING = ("os", "genericpath", "posixpath", "pathlib", "collections")
_WRITING = os.O_WRONLY | os.O_RDWR


class Isolation:
    """Runs a worker's jobs in the task's `folder`. `private` are the worker's own folders, `env` is its task's, and
    `withheld` are the secret variables that the user has set and the worker has not.
    """

    def __init__(self, folder: str, env: str, private: list[str], withheld: list[str]) -> None:
        self._folder, self._private, self._suite = folder, private, env.partition(":")[0] in SUITES
        self._read: set[str] = set()
        self._written: set[str] = set()
        self._listed: set[str] = set()
        self._sought: set[str] = set()
        self._missed: list[str] = []
        # The paths that were used, by whether a trainer did so.
        self._used_by: dict[bool, set[str]] = {False: set(), True: set()}
        sys.addaudithook(self._audit)
        self._watch_lookups(set(withheld))

    def begin(self) -> None:
        """Every job starts alike: in the task's folder, with the global generators seeded."""
        with suppress(FileNotFoundError):  # The copy of a project without files may lack its folder.
            os.chdir(self._folder)
        self._path, self._before = sys.path[:], set(sys.modules)
        self._read, self._written, self._listed, self._sought, self._missed = set(), set(), set(), set(), []
        self._used_by = {False: set(), True: set()}
        importlib.invalidate_caches()
        random.seed(0)
        if numpy := sys.modules.get("numpy"):
            numpy.random.seed(0)
            numpy.seterr(all="ignore")  # Values that are not finite are looked for where they matter.
        if torch := sys.modules.get("torch"):
            torch.default_generator.manual_seed(0)

    def end(self, inputs: list[str]) -> Used:
        """What the job used besides its `inputs`. The user's modules are forgotten, so the next job loads its own."""
        read, written, listed = self._read | self._sought, set(self._written), set(self._listed)
        modules = {name: file for name in sys.modules.keys() - self._before if (file := self._file_of(name))}
        skipped = tuple(f"{path}{os.sep}" for path in (*inputs, *self._private))
        modules = {name: file for name, file in modules.items() if self._is_users(file)}
        data = {path for path in read - written if not f"{path}{os.sep}".startswith(skipped) and self._is_users(path)}
        absent = {path for path in data & self._sought if not os.path.lexists(path)}
        data = {path for path in data if os.path.isfile(path)}  # noqa: PTH113 - any word of a command may be here
        if not self._suite:
            self._forget(modules)
        sys.path[:] = self._path
        for name in self._missed:
            problem = f"The env reads the variable {name}, which looks like a secret and so is kept from workers"
            remedy = f'Let it through with `variables = ["{name}"]` under [sandbox], or unset it'
            raise InputError("withheld-variable", f"{problem}. It might then run otherwise than for you. {remedy}.")
        code = {name: file for name, file in modules.items() if not file.startswith(skipped)}
        read = data | _siblings(data, listed) | set(code.values())
        for_env = self._used_by[False] | _siblings(data & self._used_by[False], listed)
        return Used(
            read=sorted(read),
            written=sorted(path for path in written if not path.startswith(skipped)),
            roots=sorted({root for name, file in code.items() if (root := _root_of(name, file))}),
            absent=sorted(absent),
            for_trainer=sorted((read | absent) - for_env) if self._used_by[True] else [],
        )

    def _note(self, kind: set[str], path: str) -> None:
        kind.add(path)
        self._used_by[in_use.by_trainer].add(path)

    def _watch_lookups(self, withheld: set[str]) -> None:
        """Python has no audit event for reading a variable, or for asking whether a file exists."""
        kind = type(os.environ)
        lookup, stat = kind.__getitem__, os.stat

        def watched_lookup(variables: Any, name: Any) -> Any:
            if name in withheld and self._asked_by_user():
                self._missed.append(name)
            return lookup(variables, name)

        def watched_stat(path: Any, **options: Any) -> os.stat_result:
            if isinstance(path, str | bytes | os.PathLike) and self._asked_by_user():
                self._note(self._sought, _absolute(path))
            return stat(path, **options)

        kind.__getitem__, os.stat = watched_lookup, watched_stat  # type: ignore[method-assign]
        for supported in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks):
            supported.update([watched_stat] if stat in supported else [])

    def _asked_by_user(self) -> bool:
        """Whether their own code, and not a library, made the call that is being watched."""
        frame = sys._getframe(2)
        while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] in _PLUMBING:
            frame = frame.f_back
        module, file = frame.f_globals.get("__name__", ""), frame.f_code.co_filename
        return not (module.startswith("rewardsmith") or file.startswith("<") or is_library(file))

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "subprocess.Popen":
            words = [arguments[1]] if isinstance(arguments[1], str | bytes | os.PathLike) else arguments[1]
            named = (part for word in map(os.fsdecode, words) for part in (word, *word.split()) if len(part) < 250)
            for part in named:
                self._note(self._read, _absolute(part))
        if event not in ("open", "os.listdir", "os.scandir", "sqlite3.connect", "ctypes.dlopen"):
            return
        if not isinstance(arguments[0], str | bytes | os.PathLike) or in_use.copying:
            return
        path = _absolute(arguments[0])
        if event == "open" and arguments[2] & _WRITING:
            self._written.add(path)
        elif event not in ("os.listdir", "os.scandir"):
            self._note(self._sought if self._asked_by_user() else self._read, path)
        elif "importlib" not in sys._getframe(1).f_code.co_filename:
            self._listed.add(path)

    def _is_users(self, path: str) -> bool:
        if self._suite and any(part.lower().startswith(_SIMULATORS) for part in Path(os.path.relpath(path)).parts[:-1]):
            return False
        return is_users(path, self._folder)

    def _file_of(self, name: str) -> str | None:
        # Not by getattr, which makes a lazy module import things.
        file = getattr(sys.modules[name], "__dict__", {}).get("__file__")
        if not isinstance(file, str) or (is_library(file) and not name.startswith("_task_")):
            return None
        return os.path.normpath(file) if Path(file).is_absolute() else None

    def _forget(self, modules: dict[str, str]) -> None:
        """With the packages that they are in, and the env ids that they registered. Compiled code cannot load twice."""
        compiled = {
            name.partition(".")[0] for name, file in modules.items() if file.endswith(tuple(EXTENSION_SUFFIXES))
        }
        tops = {name.partition(".")[0] for name in modules} - compiled - self._before
        for name in [name for name in sys.modules if name.partition(".")[0] in tops]:
            del sys.modules[name]
        registry = getattr(sys.modules.get("gymnasium"), "registry", {})
        for id, spec in list(registry.items()):
            maker = spec.entry_point
            if re.split(r"[.:]", maker if isinstance(maker, str) else getattr(maker, "__module__", ""))[0] in tops:
                del registry[id]


def _absolute(path: Any) -> str:
    return original_of(os.path.abspath(os.fsdecode(path)))  # noqa: PTH100 - a link keeps the name that the env knows


def _root_of(name: str, file: str) -> str | None:
    """The folder on the import path in which the module `name` was found."""
    parts, steps = name.split("."), [*Path(file).parent.parts, Path(file).name.partition(".")[0]]
    steps = steps[:-1] if steps[-1] == "__init__" else steps
    return str(Path(*steps[: -len(parts)])) if steps[-len(parts) :] == parts else None


def _siblings(files: set[str], listed: set[str]) -> set[str]:
    """An env that draws from a folder of levels has opened only some. The rest have like names, or it listed them."""
    data = [path for path in map(Path, files) if path.suffix != ".py"]
    numbered = Counter((path.parent, re.sub(r"\d+", "0", path.name)) for path in data)
    kinds = {(path.parent, path.suffix) for path in data if str(path.parent) in listed}
    folders = {folder for folder, _ in kinds} | {folder for (folder, _), count in numbered.items() if count > 1}
    return {
        str(path)
        for folder in folders
        for path in folder.iterdir()
        if ((folder, path.suffix) in kinds or numbered[folder, re.sub(r"\d+", "0", path.name)] > 1) and path.is_file()
    }


def serve(setup: dict[str, Any]) -> NoReturn:
    faulthandler.enable()
    if setup["lifeline"] is not None:
        die_with(setup["lifeline"])
    confine([Path(path) for path in setup["writable"]], setup["network"], setup["memory_gb"], setup["uses_gpu"])
    # Once the main process is gone, the worker ends even in the middle of a job.
    channel = Channel.to_parent(on_end=_exit)
    isolation = Isolation(setup["folder"], setup["env"], setup["private"], setup["withheld"])
    channel.send({"ready": True})

    def abort(error: Exception) -> None:
        channel.send({"error": describe_error(error), "retire": True})

    while request := channel.receive():
        if "import" in request:
            # The job that needs the module will meet the same error, and has someone to report it to.
            with suppress(Exception, SystemExit):
                importlib.import_module(request["import"])
            channel.send({"ready": True})
            continue
        inputs = {key: Path(path) for key, path in request["inputs"].items()}
        context = Context(inputs, Path(request["out"]), abort)
        try:
            channel.send(_run(request, context, channel, isolation))
        except BaseException as error:
            cause = _out_of_memory(error, setup["memory_gb"]) if _is_failed_allocation(error) else error
            cause = _out_of_gpu_memory(error) or cause
            channel.send({"error": describe_error(cause), "retire": context.retire})
    _exit()


def _run(request: Message, context: Context, channel: Channel, isolation: Isolation) -> Message:
    pid = os.getpid()

    def beat(progress: float | None = None) -> None:
        if os.getpid() == pid:  # A forked process may have copied the channel's lock while it was held.
            channel.send({"beat": progress})

    module, _, name = request["call"].partition(":")
    function = getattr(importlib.import_module(module), name)
    beat()
    status.messages.clear()
    isolation.begin()
    try:
        # Only during the job: between jobs, a beat would be taken for a reply.
        with status.heartbeats_to(beat, request["interval"]):
            result = function.run(context, request["args"])
    finally:
        used = isolation.end(list(request["inputs"].values()))
    if not isinstance(result, dict):
        raise TypeError(f"{request['call']} returned a {type(result).__name__}, not a dict.")
    if status.messages:
        result |= {"lost_episodes": len(status.messages), "lost_to": status.messages[0]}
    times = os.times()
    cpu_total = time.process_time() + times.children_user + times.children_system
    return {"result": result, "used": asdict(used), "retire": context.retire, "cpu_total": cpu_total}


def _is_failed_allocation(error: BaseException) -> bool:
    if isinstance(error, OSError):
        return error.errno == errno.ENOMEM
    if isinstance(error, RewardFault | RewardsmithError):
        return False
    return isinstance(error, MemoryError) or any(sign in str(error).lower() for sign in _NO_MEMORY)


def _out_of_memory(error: BaseException, memory_gb: float) -> JobFailed:
    cause = f" ({error})" if str(error) else ""
    return JobFailed(
        "memory",
        f"The job needed more than its {memory_gb:g} GB of memory{cause}. "
        "If that is expected, raise `memory_gb` under [sandbox] in the task file.",
    )


def _out_of_gpu_memory(error: BaseException) -> JobFailed | None:
    """Also within an env's own call, since fewer envs would fit."""
    if isinstance(error, RewardFault) or not (found := _NO_GPU_MEMORY.search(str(error))):
        return None
    remedy = "Lower `train.envs`, or stop the other programs that use it."
    return JobFailed("memory", f"The GPU ran out of memory ({found[0]}). {remedy}")


def _exit() -> NoReturn:
    """End this process and all that it started."""
    if sys.platform != "win32":
        with suppress(OSError):
            os.killpg(os.getpid(), signal.SIGKILL)
    os._exit(1)
