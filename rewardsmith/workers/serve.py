"""The life of a worker process: confine itself, then answer requests one at a time."""

import errno
import faulthandler
import importlib
import os
import signal
import sys
import time
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any, NoReturn

from .. import status
from ..errors import RewardFault, RewardsmithError
from .isolation import Isolation
from .job import Context, JobFailed
from .sandbox import confine, die_with
from .wire import Channel, Message, describe_error

# torch, MuJoCo and C++ code have no class of error for a failed allocation, so only their words show one.
_NO_MEMORY = ("can't allocate memory", "could not allocate memory", "std::bad_alloc")


def serve(setup: dict[str, Any]) -> NoReturn:
    faulthandler.enable()
    if setup["lifeline"] is not None:
        die_with(setup["lifeline"])
    confine([Path(path) for path in setup["writable"]], setup["network"], setup["memory_gb"])
    # Once the main process is gone, the worker ends even in the middle of a job.
    channel = Channel.to_parent(on_end=_exit)
    isolation = Isolation(setup["folder"], setup["env"], setup["private"], setup["withheld"])
    channel.send({"ready": True})
    while request := channel.receive():
        if "import" in request:
            # The job that needs the module will meet the same error, and has someone to report it to.
            with suppress(Exception, SystemExit):
                importlib.import_module(request["import"])
            channel.send({"ready": True})
            continue
        try:
            channel.send(_run(request, channel, isolation))
        except BaseException as error:
            cause = _out_of_memory(error, setup["memory_gb"]) if _is_failed_allocation(error) else error
            channel.send({"error": describe_error(cause)})
    _exit()


def _run(request: Message, channel: Channel, isolation: Isolation) -> Message:
    def beat(progress: float | None = None) -> None:
        channel.send({"beat": progress})

    module, _, name = request["call"].partition(":")
    function = getattr(importlib.import_module(module), name)
    inputs = {key: Path(path) for key, path in request["inputs"].items()}
    context = Context(inputs, Path(request["out"]))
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


def _exit() -> NoReturn:
    """End this process and all that it started."""
    if sys.platform != "win32":
        with suppress(OSError):
            os.killpg(os.getpid(), signal.SIGKILL)
    os._exit(1)
