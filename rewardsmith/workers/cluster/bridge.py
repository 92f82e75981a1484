"""The process that is Ray's driver on behalf of the main one, and hands its jobs to actors.

Ray ends its driver outright when the cluster is lost, and takes over its signals. Kept apart, it cannot stop the main
process from leaving a resumable run, and never sees that one's keys.
"""

import logging
import os
import sys
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from itertools import islice
from pathlib import Path
from typing import Any, NoReturn

import ray
from ray.exceptions import RayError, RayTaskError

from ...errors import InputError
from .. import wire
from ..wire import Message
from .protocol import Order, Request, describe, lost, read_order, unpack

ATTEMPTS = 4
# Long enough to stay warm while a model writes the next round.
IDLE_SECONDS = 120.0
# Berths asked for beyond what the nodes hold, which is how an autoscaler learns that more would be used.
_SPARE = 8
# How far down the queue a berth looks for a job that suits its warm worker.
_LOOKAHEAD = 256

Nodes = list[dict[str, float]]
_POLL_SECONDS = 1.0


class Actor:
    """Holds `request` on a node from when Ray finds room until `close`. A dead node raises `RayError`."""

    def __init__(self, request: Request) -> None:
        self._handle = _remote_class().options(num_cpus=request.cpus, num_gpus=request.gpus).remote()
        self._placed = False
        self.kind: object = None

    def wait_for_room(self, wanted: Callable[[], bool]) -> bool:
        """Whether it got a node while it was still `wanted`."""
        opening = self._handle.open.remote(ours := version("rewardsmith"))
        while not ray.wait([opening], timeout=0.5)[0]:
            if not wanted():
                return False
        host, problem = ray.get(opening)
        if problem:
            raise InputError("bad-node", f"The node {host} {problem}. Every node needs rewardsmith {ours}.")
        self._placed = True
        return True

    def run(self, order: Order) -> Iterator[Message]:
        luggage = None if order.kind == self.kind else order.luggage
        replies = self._handle.run.remote(order.body, order.parcels(), luggage)
        self.kind = order.kind
        for reference in replies:
            reply: Any = ray.get(reference)
            if "error" in reply and luggage:
                self.kind = None  # The fault may have come before the luggage was unpacked.
            yield reply

    def close(self) -> None:
        if self._placed:
            with suppress(ray.exceptions.RayError):
                ray.get(self._handle.close.remote(), timeout=3)
        ray.kill(self._handle)


@cache
def _remote_class() -> Any:
    # A local class travels by value, so that a node without rewardsmith can still say what it lacks.
    class RewardsmithBerth:
        def open(self, wanted: str) -> tuple[str, str | None]:
            import importlib.metadata
            import socket

            try:
                if (found := importlib.metadata.version("rewardsmith")) != wanted:
                    return socket.gethostname(), f"has rewardsmith {found}"
                self.berth = importlib.import_module("rewardsmith.workers.cluster.node").Berth()
            except Exception as error:
                return socket.gethostname(), f"cannot start rewardsmith ({str(error).rstrip('.')})"
            return socket.gethostname(), None

        def run(self, *order: Any) -> Any:
            yield from self.berth.run(*order)

        def close(self) -> None:
            self.berth.close()

    # The second thread lets `close` end a job that is running.
    options: dict[str, Any] = {"max_concurrency": 2}
    return ray.remote(**options)(RewardsmithBerth)


class Dispatcher:
    """Each berth has a thread here. A job goes only to one that has a node, so none waits on a node that never comes.

    A job's files are left in the folder under `staging` that is named after its id.
    """

    def __init__(self, nodes: Nodes, staging: Path, patience: float, tell: Callable[[Message], None]) -> None:
        self._staging, self._patience, self._tell = staging, patience, tell
        # This guards everything below.
        self._changed = threading.Condition()
        self._nodes = nodes
        self._queues: dict[Request, deque[Order]] = {}
        self._last_fitted: dict[Request, float] = {}
        self._berths: Counter[Request] = Counter()
        self._busy: Counter[Request] = Counter()
        self._stillborn: Counter[Request] = Counter()
        self._actors: set[Actor] = set()
        self._idle: list[Actor] = []
        self._closed = False

    def add(self, order: Order) -> None:
        with self._changed:
            if order.request not in self._last_fitted:
                require_room(order.request, self._nodes)
                self._last_fitted[order.request] = time.monotonic()
            queue = self._queues.setdefault(order.request, deque())
            (queue.appendleft if order.urgent or order.attempts else queue.append)(order)
            self._grow(order.request)
            self._changed.notify_all()

    def drop(self, id: int) -> None:
        with self._changed:
            for queue in self._queues.values():
                for order in [order for order in queue if order.id == id]:
                    queue.remove(order)

    def follow(self, nodes: Nodes) -> None:
        """Take note of the nodes that are alive now."""
        with self._changed:
            self._nodes = nodes
            for request in self._queues:
                if request.capacity(nodes):
                    self._last_fitted[request] = time.monotonic()
                elif time.monotonic() - self._last_fitted[request] > self._patience:
                    self._fail_waiting(request, lost(f"No node with {request} is left in the Ray cluster."))
                self._grow(request)

    def close(self) -> None:
        with self._changed:
            self._closed = True
            closing = [threading.Thread(target=actor.close) for actor in self._actors]
            self._changed.notify_all()
        for thread in closing:
            thread.start()
        for thread in closing:
            thread.join()

    def _grow(self, request: Request) -> None:
        wanted = min(self._busy[request] + len(self._queues[request]), request.capacity(self._nodes) + _SPARE)
        while self._berths[request] < wanted and not self._closed:
            self._berths[request] += 1
            threading.Thread(target=self._tend, args=(request,), daemon=True).start()

    def _tend(self, request: Request) -> None:
        actor = None
        try:
            actor = Actor(request)
            with self._changed:
                self._actors.add(actor)
            if actor.wait_for_room(lambda: bool(self._queues[request])):
                self._stillborn[request] = 0
                while (order := self._next(actor, request)) and self._serve(actor, order):
                    pass
        except RayError as error:
            self._note_stillborn(request, error)
        except Exception as error:
            self._fail_waiting(request, error)
        finally:
            with self._changed:
                self._berths[request] -= 1
                self._actors.discard(actor)
            if actor is not None:
                actor.close()

    def _next(self, actor: Actor, request: Request) -> Order | None:
        """Wait for a job. None when the berth should give its room back."""
        until = time.monotonic() + IDLE_SECONDS
        with self._changed:
            self._idle.append(actor)
            try:
                while not self._closed and (left := until - time.monotonic()) > 0:
                    if order := self._choose(actor, self._queues[request]):
                        self._queues[request].remove(order)
                        self._busy[request] += 1
                        return order
                    if any(queue for other, queue in self._queues.items() if other != request):
                        break
                    self._changed.wait(left)
            finally:
                self._idle.remove(actor)
                if self._queues[request]:  # Others may have been leaving a job to this one.
                    self._changed.notify_all()
        return None

    def _choose(self, actor: Actor, queue: deque[Order]) -> Order | None:
        """The first job that its worker is warm for, or else the first that no idle worker is warm for."""
        ahead = list(islice(queue, _LOOKAHEAD))
        own = (order for order in ahead if order.kind == actor.kind)
        unclaimed = (order for order in ahead if all(order.kind != other.kind for other in self._idle))
        return next(own, None) or next(unclaimed, None)

    def _serve(self, actor: Actor, order: Order) -> bool:
        """Whether the berth is still there afterwards."""
        self._tell({"id": order.id, "started": True})
        outcome: Message | None = None
        cause = ""
        try:
            outcome = self._outcome(actor, order)
        except Exception as error:
            if not isinstance(error, RayError) or isinstance(error, RayTaskError):
                outcome = {"error": describe(error)}
            else:
                # Not only a dead node: Ray also kills for memory, and refuses when its object store is full.
                cause = f" Ray's last error was {type(error).__name__}: {' '.join(str(error).split())[:400]}"
        # Free before the job is done, so that its follow-up does not ask for a cold berth.
        with self._changed:
            self._busy[order.request] -= 1
        if outcome is None:
            self._retry(order, cause)
        else:
            self._tell({"id": order.id, **outcome})
        return outcome is not None

    def _outcome(self, actor: Actor, order: Order) -> Message | None:
        last = None
        for reply in actor.run(order):
            if "beat" in reply:
                self._tell({"id": order.id, **reply})
            else:
                last = reply
        if last and "files" in last:
            unpack(last.pop("files"), self._staging / str(order.id))
        return last

    def _retry(self, order: Order, cause: str) -> None:
        order.attempts += 1
        if order.attempts < ATTEMPTS:
            self.add(order)
        else:
            said = f"One job lost its place on the Ray cluster {ATTEMPTS} times.{cause}\n"
            self._tell({"id": order.id, "error": describe(lost(said))})

    def _note_stillborn(self, request: Request, error: RayError) -> None:
        with self._changed:
            self._stillborn[request] += 1
            # One dying node takes all the berths that were starting on it, so allow for a whole cluster's worth.
            if self._stillborn[request] >= ATTEMPTS * (request.capacity(self._nodes) + _SPARE):
                self._fail_waiting(request, lost(f"Ray cannot start a process on its nodes: {error}\n"))

    def _fail_waiting(self, request: Request, error: Exception) -> None:
        with self._changed:
            while self._queues[request]:
                self._tell({"id": self._queues[request].popleft().id, "error": describe(error)})


def require_room(request: Request, nodes: Nodes) -> None:
    if not request.capacity(nodes):
        offers = sorted({str(Request(node.get("CPU", 0), node.get("GPU", 0))) for node in nodes})
        raise InputError(
            "no-room",
            f"Each job asks for {request}, which no node of the Ray cluster has. Its nodes have {'; '.join(offers)}. "
            "Add a node, or change --ray-cpus, --ray-gpus or --device.",
        )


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
