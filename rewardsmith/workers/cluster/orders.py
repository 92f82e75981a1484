"""A job as the bridge holds it, and what must be read from the driver's disk to send it."""

import os
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from ...core.references import files_of, texts_in
from ...core.task import Task
from ..job import Shipment
from ..wire import Message
from .luggage import Luggage, gather, mirrored
from .parcels import Parcel, pack
from .settings import Request, task_in

_gather_once = lru_cache(maxsize=256)(gather)


@dataclass(eq=False)
class Order:
    """`body` is what a node is told. Orders of one `kind` can share a warm worker."""

    id: int
    body: Message
    inputs: dict[str, str]
    luggage: Luggage
    request: Request
    urgent: bool
    attempts: int = 0

    @property
    def kind(self) -> tuple[object, ...]:
        return self.luggage.digest, self.body["sandbox"], self.body["env"], self.body["secrets"]

    def parcels(self) -> dict[str, Parcel]:
        """Read only as the job leaves, so that a long queue takes no memory."""
        return {name: pack(Path(path)) for name, path in self.inputs.items()}


def read_order(message: Message, others: tuple[str, ...]) -> Order:
    """`others` are the folders on the driver's import path that hold no installed packages."""
    body = {key: message[key] for key in ("call", "args", "sandbox", "env", "secrets", "beat_seconds")}
    body["places"] = {name: f"in/{mirrored(path)}" for name, path in message["inputs"].items()}
    paths, shipment = message["paths"], Shipment(**{key: tuple(each) for key, each in message["shipment"].items()})
    if data := task_in(message["args"]):
        task = Task.from_dict(data)
        folder = Path(message["cwd"], task.folder)
        named = {name: Path(os.path.expanduser(name)) for name in (*files_of(task), *texts_in(task.env_kwargs))}  # noqa: PTH111
        sent = {path for file in map(Path, shipment.files) for path in (file, *file.parents[:-1])}
        body.update(folder=str(folder), named={name: str(path) for name, path in named.items() if path in sent})
        paths = list(dict.fromkeys([str(folder), *paths]))
    luggage = _gather_once(shipment, (message["call"].partition(":")[0],), tuple(paths), others)
    return Order(message["id"], body, message["inputs"], luggage, Request(**message["request"]), message["urgent"])
