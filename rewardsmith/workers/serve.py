"""The life of a worker process: confine itself, then answer requests one at a time."""

import faulthandler
import importlib
import os
import queue
import signal
import sys
import threading
import time
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any, NoReturn

from ..envs import status
from . import wire
from .isolation import Isolation
from .job import Context
from .sandbox import confine, die_with


class _Channel:
    """The pipes to the main process, moved off the standard streams so that no print can reach them."""

    def __init__(self) -> None:
        self._incoming = os.fdopen(os.dup(0), "rb")
        self._outgoing = os.fdopen(os.dup(1), "wb")
        self._sending = threading.Lock()
        self.requests: queue.SimpleQueue[wire.Message] = queue.SimpleQueue()
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)

    def send(self, line: bytes) -> None:
        with self._sending:
            try:
                self._outgoing.write(line)
                self._outgoing.flush()
            except OSError:
                _leave()

    def beat(self, progress: float | None = None) -> None:
        self.send(wire.encode({"beat": progress}))

    def listen(self) -> None:
        """Queue requests until the main process is gone, then end the worker even in the middle of a job."""
        for line in self._incoming:
            if request := wire.decode(line):
                self.requests.put(request)
        _leave()


def serve(setup: dict[str, Any]) -> NoReturn:
    channel = _Channel()
    faulthandler.enable()
    if setup["lifeline"] is not None:
        die_with(setup["lifeline"])
    confine([Path(path) for path in setup["writable"]], setup["network"], setup["memory_gb"])
    isolation = Isolation(setup["folder"], setup["env"], setup["private"], setup["withheld"])
    threading.Thread(target=channel.listen, daemon=True).start()
    channel.send(wire.encode({"ready": True}))
    while True:
        request = channel.requests.get()
        channel.send(_warm(request["import"]) if "import" in request else _answer(request, channel, isolation))


def _warm(module: str) -> bytes:
    # The job that needs the module will meet the same error, and has someone to report it to.
    with suppress(Exception, SystemExit):
        importlib.import_module(module)
    return wire.encode({"ready": True})


def _answer(request: wire.Message, channel: _Channel, isolation: Isolation) -> bytes:
    try:
        return wire.encode({**_run(request, channel, isolation), "cpu_total": _cpu_total()})
    except BaseException as error:
        return wire.encode({"error": wire.describe_error(error)})


def _run(request: wire.Message, channel: _Channel, isolation: Isolation) -> wire.Message:
    module, _, name = request["call"].partition(":")
    function = getattr(importlib.import_module(module), name)
    inputs = {key: Path(path) for key, path in request["inputs"].items()}
    context = Context(inputs, Path(request["out"]), channel.beat, request["interval"])
    channel.beat()
    status.messages.clear()
    isolation.begin()
    status.listeners.append(channel.beat)
    try:
        result = function.run(context, request["args"])
    finally:
        status.listeners.clear()  # Between jobs, a beat would be taken for a reply.
        used = isolation.end(list(request["inputs"].values()))
    if not isinstance(result, dict):
        raise TypeError(f"{request['call']} returned a {type(result).__name__}, not a dict.")
    if status.messages:
        result |= {"lost_episodes": len(status.messages), "lost_to": status.messages[0]}
    return {"result": result, "used": asdict(used), "retire": context.retire}


def _cpu_total() -> float:
    times = os.times()
    return time.process_time() + times.children_user + times.children_system


def _leave() -> NoReturn:
    if sys.platform != "win32":
        with suppress(OSError):
            os.killpg(os.getpid(), signal.SIGKILL)
    os._exit(1)
