"""A pool whose training jobs run on a Ray cluster."""

import itertools
import shutil
import threading
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from typing import Any, Self

from ...core.errors import InputError
from ...core.futures import ready
from .. import wire
from ..job import Job, Profile
from ..pool import Pool
from ..scratch import Scratch
from ..store import store, stored
from .faults import lost, rebuild
from .link import Link, require_reachable
from .settings import Cluster

Result = dict[str, Any]


class ClusterPool:
    """Like `Pool`, whose arguments follow `cluster`. Jobs go to the cluster, unless their place is the driver.

    Those run here in `size` workers. If the cluster is lost, its jobs raise `Paused`, then and ever after.
    """

    def __init__(self, cluster: Cluster, size: int | None, profile: Profile, scratch: Path) -> None:
        require_reachable(cluster)
        self._cluster, self._own = cluster, profile
        self._ids = itertools.count()
        self._lock = threading.Lock()
        self._open: dict[int, tuple[Job, Future[Result]]] = {}
        self._ended: Exception | None = None
        with ExitStack() as stack:
            self._folder = Scratch(scratch.absolute())
            stack.callback(self._folder.remove)
            self._local = stack.enter_context(Pool(size, profile, scratch))
            # Storing waits for the disk, and callbacks follow it, so neither may hold up the listener.
            self._landing = stack.enter_context(ThreadPoolExecutor(8, "landing"))
            self.link = Link(cluster, self._folder.path)
            stack.callback(self.link.close, 0)
            self._size = self.link.join()
            self._resources = stack.pop_all()
        self._listener = threading.Thread(target=self._listen, name="cluster", daemon=True)
        self._listener.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def size(self) -> int:
        """How many jobs the nodes that are alive hold at once, and at least one."""
        return max(self._size, 1)

    def submit(self, job: Job) -> Future[Result]:
        """Queue a job, unless its result is already stored. A closed pool gives a cancelled future."""
        if job.call.placement == "driver":
            return self._local.submit(job)
        future: Future[Result] = Future()
        try:
            if (result := stored(job.into, job.call.digest)) is not None:
                return ready(result)
        except InputError as error:
            future.set_exception(error)
            return future
        with self._lock:
            id, ended = next(self._ids), self._ended
            if ended is None:
                self._open[id] = job, future
        if ended is None:
            self.link.send(self._order(id, job))
            future.add_done_callback(lambda done: self._withdraw(id) if done.cancelled() else None)
        else:
            _fail(future, ended)
        return future

    def warm(self, module: str) -> None:
        """Room on a cluster is not taken before there is work for it, and no training runs here."""

    def close(self) -> None:
        """End the work here and on the nodes. Every unfinished future raises `CancelledError`."""
        with self._resources:
            self._end(CancelledError())
            self.link.close()
            self._listener.join()

    def _order(self, id: int, job: Job) -> wire.Message:
        profile = job.profile or self._own
        return {
            "id": id,
            "call": job.call.name,
            "args": job.call.args,
            "digest": job.call.digest,
            "inputs": {name: str(Path(path).absolute()) for name, path in job.inputs.items()},
            "beat_seconds": self._cluster.beat_seconds,
            "urgent": job.urgent,
            "sandbox": asdict(profile.sandbox),
            "paths": [str(Path(path).absolute()) for path in profile.paths],
            "env": profile.env,
            "secrets": profile.secrets,
            "shipment": asdict(job.shipment),
            "cwd": str(Path.cwd()),
            "request": asdict(self._cluster.request(job.call)),
        }

    def _listen(self) -> None:
        while message := self.link.receive(self._cluster.patience):
            if "size" in message:
                self._size = message["size"]
            elif "result" in message or "error" in message:
                self._finish(message)
            else:
                self._note(message)
        if self._end(lost(f"The Ray cluster at {self._cluster.address} stopped answering.")):
            self.link.close(0)

    def _note(self, message: wire.Message) -> None:
        """A job has started, or has made progress."""
        with self._lock:
            job, future = self._open.get(message["id"], (None, None))
            if future is not None and not future.running() and not future.set_running_or_notify_cancel():
                del self._open[message["id"]]
        if job is not None and job.on_progress is not None and "beat" in message:
            try:
                job.on_progress(message["beat"])
            except Exception as error:
                if taken := self._take(message["id"]):
                    _fail(taken[1], error)

    def _finish(self, message: wire.Message) -> None:
        out = self._folder.path / str(message["id"])
        if taken := self._take(message["id"]):
            self._landing.submit(self._land, *taken, message, out)
        else:
            shutil.rmtree(out, ignore_errors=True)

    def _land(self, job: Job, future: Future[Result], message: wire.Message, out: Path) -> None:
        try:
            if "error" in message:
                raise rebuild(message["error"], (job.profile or self._own).sandbox.memory_gb)
            # An equal job may have finished meanwhile.
            if (result := stored(job.into, job.call.digest)) is None:
                store(result := message["result"], out, job.into)
        except Exception as error:
            _fail(future, error)
        else:
            future.set_result(result)
        finally:
            shutil.rmtree(out, ignore_errors=True)

    def _take(self, id: int) -> tuple[Job, Future[Result]] | None:
        """Whoever takes a job from the open ones settles its future."""
        with self._lock:
            return self._open.pop(id, None)

    def _withdraw(self, id: int) -> None:
        if taken := self._take(id):
            taken[1].set_running_or_notify_cancel()
        self.link.send({"id": id, "drop": id})

    def _end(self, error: Exception) -> bool:
        """Fail every open job and every later one. Whether this was the first ending."""
        with self._lock:
            first, self._ended = self._ended is None, self._ended or error
            unfinished, self._open = self._open, {}
        for _, future in unfinished.values():
            _fail(future, error)
        return first


def _fail(future: Future[Result], error: Exception) -> None:
    if isinstance(error, CancelledError):
        future.cancel()
    # Only this call wakes `wait` and `as_completed` for a cancelled future.
    if future.running() or future.set_running_or_notify_cancel():
        future.set_exception(error)
