"""What passes between the driver and a Ray node: settings, a job with its files, and its faults."""

import hashlib
import math
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from ...errors import InputError, Paused, writing_to
from ...runs.project import Dependencies
from ...task.settings import Task, files_of, texts_in
from .. import wire
from ..job import Call, JobFailed, Shipment
from ..wire import Message

# Contents by relative path. None stands for a folder, and "." for the path itself.
Parcel = dict[str, bytes | None]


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


def describe(error: BaseException) -> wire.Message:
    if isinstance(error, JobFailed):
        return {"kind": "stopped", "code": error.code, "message": error.message}
    return wire.describe_error(error)


def rebuild(described: wire.Message, memory_gb: float) -> Exception:
    if described["kind"] == "stopped":
        return JobFailed(described["code"], described["message"])
    return wire.rebuild_error(described, memory_gb)


def lost(what: str) -> Paused:
    """No reward is to blame for the cluster, so its faults pause the work."""
    advice = "Finished work is kept. Go on when the cluster is back, or without --ray."
    return Paused("cluster-lost", f"{what} {advice}", "interrupted")


def pack(path: Path) -> Parcel:
    """A file, a folder with all but the links in it, or nothing where there is neither."""
    parcel: Parcel = {}
    for found in (path, *(inner for inner in path.rglob("*") if not inner.is_symlink())):
        try:
            if found.is_dir() or found.is_file():
                parcel[found.relative_to(path).as_posix()] = None if found.is_dir() else found.read_bytes()
        except FileNotFoundError:
            continue  # The run deletes files that later ones supersede.
        except OSError as error:
            raise InputError("unreadable", f"Cannot read {found}: {error.strerror}.") from None
    return parcel


def unpack(parcel: Mapping[str, bytes | None], path: Path) -> None:
    with writing_to(path):
        for name, content in parcel.items():
            if Path(name).anchor or ".." in Path(name).parts:
                raise ValueError(f"The file `{name}` of a parcel leads out of its folder.")
            target = path / name
            (target if content is None else target.parent).mkdir(parents=True, exist_ok=True)
            if content is not None:
                target.write_bytes(content)


@dataclass(frozen=True)
class Luggage:
    """Each file is under its whole path on the driver, so that relative paths between them hold on a node.

    `paths` are the driver's folders to import from, and `too_large` the files that a node must have itself. Equal
    luggage has an equal `digest`.
    """

    files: Parcel
    paths: tuple[str, ...]
    too_large: tuple[str, ...]
    programs: tuple[str, ...]
    digest: str


def mirrored(path: str | Path) -> str:
    """An absolute path on the driver, as a relative one within a copy of the luggage."""
    return Path(*Path(os.path.normpath(path)).parts[1:]).as_posix()


def gather(shipment: Shipment, modules: Iterable[str], paths: Sequence[str], others: Sequence[str]) -> Luggage:
    """The `shipment`, and the code of those `modules` that are in `paths` or `others`. The rest are installed."""
    code = Dependencies(Path(paths[0] if paths else "."), [Path(path) for path in (*paths, *others)])
    code.add(file for module in modules for file in code.module(module))
    used = tuple(dict.fromkeys([*paths, *shipment.roots, *(path for path in others if Path(path) in code.used_roots)]))
    parcel: Parcel = {mirrored(path): None for path in used}
    parcel |= {mirrored(file): _read(file) for file in sorted({*map(Path, shipment.files), *code.found})}
    digest = hashlib.sha256(repr((used, shipment.too_large)).encode())
    for name, content in parcel.items():
        digest.update(os.fsencode(name) + hashlib.sha256(content or b"").digest())
    programs = tuple(file for file in shipment.files if os.access(file, os.X_OK))
    return Luggage(parcel, used, shipment.too_large, programs, digest.hexdigest()[:16])


def _read(file: Path) -> bytes:
    try:
        return file.read_bytes()
    except OSError as error:
        raise InputError("unreadable", f"Cannot read {file}: {error.strerror}.") from None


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
