"""The process that is Ray's driver on behalf of the main one.

Ray ends its driver outright when the cluster is lost, and takes over its signals. Kept apart, it cannot stop the main
process from leaving a resumable run, and never sees that one's keys.
"""

import logging
import os
import sys
import threading
import time
from pathlib import Path
from typing import NoReturn

import ray

from ...core.errors import InputError
from .. import wire
from .dispatch import Dispatcher, Nodes, require_room
from .faults import describe
from .orders import read_order
from .settings import Request

_POLL_SECONDS = 1.0


class _Teller:
    """The pipe to the main process, moved off standard output so that Ray cannot print into it."""

    def __init__(self) -> None:
        self._pipe, self._lock = os.fdopen(os.dup(1), "wb"), threading.Lock()
        os.dup2(2, 1)

    def __call__(self, message: wire.Message) -> None:
        with self._lock:
            try:
                self._pipe.write(wire.encode(message))
                self._pipe.flush()
            except OSError:
                os._exit(1)


def serve() -> NoReturn:
    tell, setup = _Teller(), wire.decode(sys.stdin.buffer.readline())
    assert setup is not None
    request = Request(**setup["request"])
    try:
        _connect(setup["address"])
        require_room(request, nodes := _nodes())
    except InputError as error:
        tell({"error": describe(error)})
        _leave()
    dispatcher = Dispatcher(nodes, Path.cwd(), setup["patience"], tell)
    threading.Thread(target=_watch, args=(dispatcher, request, tell), daemon=True).start()
    for message in filter(None, map(wire.decode, sys.stdin.buffer)):
        try:
            if "drop" in message:
                dispatcher.drop(message["drop"])
            else:
                dispatcher.add(read_order(message, tuple(setup["others"])))
        except Exception as error:
            tell({"id": message["id"], "error": describe(error)})
    # With the cluster gone, Ray's calls may never return, and the main process may not be there to kill this one.
    threading.Timer(10, os._exit, [1]).start()
    dispatcher.close()
    _leave()


def _connect(address: str) -> None:
    try:
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except Exception as error:
        reason = str(error.__cause__ or error).strip()
        raise InputError(
            "no-cluster",
            f"Cannot join the Ray cluster at {address}: {reason}\nThis machine must be one of its nodes, with the same "
            f"Ray and Python. To join without taking jobs: ray start --address HOST:PORT --num-cpus 0",
        ) from None


def _nodes() -> Nodes:
    return [node["Resources"] for node in ray.nodes() if node["Alive"]]


def _watch(dispatcher: Dispatcher, request: Request, tell: _Teller) -> None:
    """Each report of the size also shows the main process that the cluster still answers."""
    while True:
        try:
            nodes = _nodes()
        except Exception as error:
            print(error, file=sys.stderr)
        else:
            dispatcher.follow(nodes)
            tell({"size": request.capacity(nodes)})
        time.sleep(_POLL_SECONDS)


def _leave() -> NoReturn:
    ray.shutdown()
    os._exit(0)
