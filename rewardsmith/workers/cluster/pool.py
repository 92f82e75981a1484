"""A pool whose training jobs run on a Ray cluster, through the bridge process."""

import importlib.util
import itertools
import os
import queue
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any, Self

from ...errors import InputError
from ...futures import ready
from .. import process, wire
from ..job import Job, Profile
from ..pool import Pool
from ..store import Scratch, store, stored
from .protocol import Cluster, Request, lost, rebuild

_REACH_SECONDS = 5.0
_JOIN_SECONDS = 90.0
_POLL_SECONDS = 0.5
_START = "import sys; sys.path[:] = sys.argv[1:]; from rewardsmith.workers.cluster.bridge import serve; serve()"
# Through these, Ray would build a runtime environment for the nodes out of this machine's.
_SPREADING = ("RAY_JOB_CONFIG_JSON_ENV_VAR", "RAY_RUNTIME_ENV_HOOK")
# Ray needs its own credentials to be let in, and the usual temporary folder to find a cluster by `auto`.
_NEEDED = ("RAY_AUTH_", "RAY_TLS_", "TMPDIR")
Result = dict[str, Any]


class Link:
    """A bridge that leaves the files of finished jobs in `folder`. Any thread may `send`; one may `receive`."""

    def __init__(self, cluster: Cluster, folder: Path) -> None:
        self._cluster = cluster
        self._messages: queue.SimpleQueue[wire.Message | None] = queue.SimpleQueue()
        self._sending = threading.Lock()
        self._log = folder / "bridge.log"
        with self._log.open("wb") as log:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", _START, *_import_path()],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                cwd=folder,  # Ray puts its driver's folder on the nodes' import path, so it must hold no code.
                env=_variables(cluster),
                start_new_session=True,
            )
        threading.Thread(target=self._read, daemon=True).start()

    @property
    def pid(self) -> int:
        return self._process.pid

    def join(self) -> int:
        """Connect, and give the number of jobs that the cluster holds at once."""
        cluster = self._cluster
        setup = {
            "address": cluster.address,
            "request": asdict(Request(cluster.cpus, cluster.gpus or 0.0)),
            "patience": cluster.patience,
        }
        self.send({**setup, "others": _uninstalled()})
        reply = self.receive(_JOIN_SECONDS)
        if reply is None:
            output = self._log.read_text(errors="replace").strip()[-1500:]
            raise InputError("no-cluster", f"No Ray cluster answered at {cluster.address}.\n{output}".strip())
        if "error" in reply:
            raise rebuild(reply["error"], 0)
        return reply["size"]

    def send(self, message: wire.Message) -> None:
        assert self._process.stdin is not None
        line = wire.encode(message)
        with self._sending, suppress(OSError, ValueError):  # `receive` finds out that the bridge is gone.
            self._process.stdin.write(line)
            self._process.stdin.flush()

    def receive(self, patience: float) -> wire.Message | None:
        """None if the bridge has ended or stays silent."""
        # Counted in polls, since time for which this process was suspended is not the bridge's silence.
        for _ in range(max(round(patience / _POLL_SECONDS), 1)):
            with suppress(queue.Empty):
                return self._messages.get(timeout=_POLL_SECONDS)
        return None

    def close(self, grace: float = 8.0) -> None:
        """Let the bridge clear its berths for `grace` seconds. Ray ends those that outlive it."""
        assert self._process.stdin is not None
        try:
            if not grace:
                self._process.kill()
            with suppress(OSError):
                self._process.stdin.close()
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(grace)
        finally:
            self._process.kill()
            self._process.wait()

    def _read(self) -> None:
        assert self._process.stdout is not None
        with self._process.stdout as pipe:
            for message in filter(None, map(wire.decode, pipe)):
                self._messages.put(message)
        self._messages.put(None)


def cluster_at(address: str | None, cpus: float | None, gpus: float | None) -> Cluster | None:
    """The cluster that a caller asks for, checked before any folder is made for the work."""
    if address is None:
        if cpus is not None or gpus is not None:
            raise InputError("bad-flag", "--ray-cpus and --ray-gpus go with --ray ADDRESS.")
        return None
    require_reachable(cluster := Cluster(address, 1.0 if cpus is None else cpus, gpus))
    return cluster


def require_reachable(cluster: Cluster) -> None:
    """Ray itself goes on trying a dead address for minutes."""
    if importlib.util.find_spec("ray") is None:
        raise InputError("missing-extra", "--ray needs Ray. Install it with: pip install ray")
    if cluster.endpoint:
        try:
            socket.create_connection(cluster.endpoint, _REACH_SECONDS).close()
        except (OSError, UnicodeError) as error:
            advice = "Give the address that `ray start --head` printed."
            raise InputError("no-cluster", f"Nothing answers at {cluster.address} ({error}). {advice}") from None


def _variables(cluster: Cluster) -> dict[str, str]:
    kept = process.variables(Path(tempfile.gettempdir()), ())
    kept = {name: value for name, value in kept.items() if name not in _SPREADING}
    kept |= {name: value for name, value in os.environ.items() if name.startswith(_NEEDED)}
    if cluster.endpoint and cluster.endpoint[0] in ("127.0.0.1", "localhost", "::1"):
        # Or Ray swaps the address for this machine's outward one, where a cluster on loopback does not listen.
        kept["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
    return {**kept, "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0", "RAY_USAGE_STATS_ENABLED": "0"}


def _import_path() -> list[str]:
    """Ends with the folder of this very package, in case only the working folder led to it."""
    return [*process.import_path(()), str(Path(__file__).parents[3])]


def _uninstalled() -> list[str]:
    """The folders on the import path that a node cannot be expected to have, such as that of the user's script."""
    folders = [Path(entry).resolve() for entry in sys.path if Path(entry).is_dir()]
    library = Path(os.__file__).resolve().parent
    installed = {"site-packages", "dist-packages"}
    return [str(path) for path in folders if not installed & set(path.parts) and not path.is_relative_to(library)]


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
