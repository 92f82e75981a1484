"""A berth on some node, as the bridge drives it through Ray."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from typing import Any

import ray

from ...core.errors import InputError
from ..wire import Message
from .orders import Order
from .settings import Request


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
