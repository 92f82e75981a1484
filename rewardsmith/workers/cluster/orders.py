"""A job as the bridge holds it, and what must be read from the driver's disk to send it."""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from ...core.references import files_of, is_reference
from ...core.task import Task
from ..wire import Message
from .luggage import ASSETS, Luggage, gather, mirrored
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
    def kind(self) -> tuple[str, Message]:
        return self.luggage.digest, self.body["sandbox"]

    def parcels(self) -> dict[str, Parcel]:
        """Read only as the job leaves, so that a long queue takes no memory."""
        return {name: pack(Path(path)) for name, path in self.inputs.items()}


def read_order(message: Message, others: tuple[str, ...]) -> Order:
    """`others` are the folders on the driver's import path that hold no installed packages."""
    body = {key: message[key] for key in ("call", "args", "sandbox", "beat_seconds")}
    body["places"] = {name: f"in/{mirrored(path)}" for name, path in message["inputs"].items()}
    paths, modules, files = message["paths"], [message["call"].partition(":")[0]], {}
    if data := task_in(message["args"]):
        task = Task.from_dict(data)
        folder = Path(message["cwd"], task.folder)
        assets = [text for text in task.env_kwargs.values() if isinstance(text, str) and text.lower().endswith(ASSETS)]
        files = {name: folder / Path(name).expanduser() for name in (*files_of(task), *assets)}
        named = {name: str(path) for name, path in files.items() if Path(name).expanduser().is_absolute()}
        body.update(folder=str(folder), named={name: path for name, path in named.items() if Path(path).is_file()})
        paths = list(dict.fromkeys([*paths, str(folder)]))
        modules += [task.env.strip().partition(":")[0]] if ":" in task.env and not is_reference(task.env) else []
    luggage = _gather_once(tuple(files.values()), tuple(modules), tuple(paths), others)
    return Order(message["id"], body, message["inputs"], luggage, Request(**message["request"]), message["urgent"])
