"""Which cluster to use, and what to ask of it for each job."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from ...core.errors import InputError
from ..job import Call


@dataclass(frozen=True)
class Request:
    """What one job holds on a node."""

    cpus: float
    gpus: float

    def __str__(self) -> str:
        return f"{self.cpus:g} CPU and {self.gpus:g} GPU"

    def capacity(self, nodes: Iterable[Mapping[str, float]]) -> int:
        """How many such jobs fit at once on nodes with these resources."""
        needs = {name: amount for name, amount in (("CPU", self.cpus), ("GPU", self.gpus)) if amount}
        return sum(min(int(node.get(name, 0) / amount + 1e-6) for name, amount in needs.items()) for node in nodes)


@dataclass(frozen=True)
class Cluster:
    """`address` is the head node's `HOST:PORT`, or `auto` for the cluster that this machine belongs to.

    `cpus` and `gpus` are for each job. By default a job has a GPU if it trains on one. After `patience` seconds with
    no answer from the cluster, or with no node that can take a job, the work is paused. A job
    reports its progress every `beat_seconds`, which costs the driver time and only moves a progress bar.
    """

    address: str
    cpus: float = 1.0
    gpus: float | None = None
    patience: float = 60.0
    beat_seconds: float = 5.0

    def __post_init__(self) -> None:
        _require_amount("--ray-cpus", self.cpus, 0.001)
        if self.gpus:
            _require_amount("--ray-gpus", self.gpus, 0.001)
        if self.address != "auto" and self.endpoint is None:
            raise InputError(
                "bad-cluster",
                f"--ray takes the head node's HOST:PORT, as `ray start --head` prints it, or `auto`; "
                f"not `{self.address}`.",
            )

    @property
    def endpoint(self) -> tuple[str, int] | None:
        host, _, port = self.address.rpartition(":")
        valid = host and "/" not in host and port.isdecimal() and 0 < int(port) < 2**16
        return (host.strip("[]"), int(port)) if valid else None

    def request(self, call: Call[Any]) -> Request:
        if call.placement != "gpu":
            return Request(self.cpus, 0.0)
        if self.gpus is not None:
            return Request(self.cpus, self.gpus)
        device = (task_in(call.args) or {}).get("train", call.args).get("device", "cpu")
        return Request(self.cpus, float(device.startswith("cuda")))


def task_in(args: Mapping[str, Any]) -> dict[str, Any] | None:
    """The task in a job's arguments: on its own, or within the description of its env."""
    env = args.get("env")
    task = env.get("task") if isinstance(env, dict) else args.get("task")
    return task if isinstance(task, dict) else None


def _require_amount(flag: str, amount: float, least: float) -> None:
    if not least <= amount < math.inf or (amount > 1 and amount % 1):
        raise InputError("bad-cluster", f"{flag} is a whole number, or a fraction between 0 and 1; not {amount:g}.")
