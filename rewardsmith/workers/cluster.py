"""A pool whose training jobs run on a Ray cluster. It talks to Ray through a process of its own, `ray_bridge`."""

import importlib.util
import itertools
import math
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from ..errors import InputError, Paused
from . import process
from .job import Call, Job, Profile, task_in
from .pool import Pool, Result, Workers, fail, future_for
from .ray_node import RemoteJob, Resources
from .results import Scratch, store, stored
from .wire import Channel, Message, rebuild_error

_REACH_SECONDS = 5.0
_JOIN_SECONDS = 90.0
# For the bridge to clear up on the nodes. Ray ends the actors that outlive it.
_CLOSE_SECONDS = 8.0
_START = "import sys; sys.path[:] = sys.argv[1:]; from rewardsmith.workers.ray_bridge import serve; serve()"
# Through these, Ray would build a runtime environment for the nodes out of this machine's.
_RUNTIME_ENV = ("RAY_JOB_CONFIG_JSON_ENV_VAR", "RAY_RUNTIME_ENV_HOOK")
# Ray needs its own credentials to be let in, and the usual temporary folder to find a cluster by `auto`.
_NEEDED = ("RAY_AUTH_", "RAY_TLS_", "TMPDIR")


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
        _require_amount("--ray-cpus", self.cpus)
        if self.gpus:
            _require_amount("--ray-gpus", self.gpus)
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

    def resources_for(self, call: Call[Any]) -> Resources:
        if call.placement != "gpu":
            return Resources(self.cpus, 0.0)
        if self.gpus is not None:
            return Resources(self.cpus, self.gpus)
        device = (task_in(call.args) or {}).get("train", call.args).get("device", "cpu")
        return Resources(self.cpus, float(device.startswith("cuda")))


def _require_amount(flag: str, amount: float) -> None:
    if not 0.001 <= amount < math.inf or (amount > 1 and amount % 1):
        raise InputError("bad-cluster", f"{flag} is a whole number, or a fraction between 0 and 1; not {amount:g}.")


def cluster_at(address: str | None, cpus: float | None, gpus: float | None) -> Cluster | None:
    """The cluster that a caller asks for, checked before any folder is made for the work."""
    if address is None:
        if cpus is not None or gpus is not None:
            raise InputError("bad-flag", "--ray-cpus and --ray-gpus go with --ray ADDRESS.")
        return None
    _require_reachable(cluster := Cluster(address, 1.0 if cpus is None else cpus, gpus))
    return cluster


def _require_reachable(cluster: Cluster) -> None:
    """Ray itself goes on trying a dead address for minutes."""
    if importlib.util.find_spec("ray") is None:
        raise InputError("missing-extra", "--ray needs Ray. Install it with: pip install ray")
    if cluster.endpoint:
        try:
            socket.create_connection(cluster.endpoint, _REACH_SECONDS).close()
        except (OSError, UnicodeError) as error:
            advice = "Give the address that `ray start --head` printed."
            raise InputError("no-cluster", f"Nothing answers at {cluster.address} ({error}). {advice}") from None


def cluster_lost(what: str) -> Paused:
    """No reward is to blame for the cluster, so its faults pause the work."""
    advice = "Finished work is kept. Go on when the cluster is back, or without --ray."
    return Paused("cluster-lost", f"{what} {advice}", "interrupted")


class ClusterPool(Workers):
    """Like `Pool`, whose arguments follow `cluster`. Jobs placed on the driver run here, in `size` workers.

    The others go to the cluster, and can be cancelled until their result is back. If the cluster is lost, they raise
    `Paused`, then and ever after.
    """

    def __init__(self, cluster: Cluster, size: int | None, profile: Profile, scratch: Path) -> None:
        _require_reachable(cluster)
        self._cluster, self._profile = cluster, profile
        self._ids = itertools.count()
        self._lock = threading.Lock()
        self._sent: dict[int, tuple[Job, Future[Result]]] = {}
        self._ended = False
        self._lost: Paused | None = None
        with ExitStack() as stack:
            self._folder = Scratch(scratch.absolute())
            stack.callback(self._folder.remove)
            self._local = stack.enter_context(Pool(size, profile, scratch))
            # Storing waits for the disk, and callbacks follow it, so neither may hold up the listener.
            self._storing = stack.enter_context(ThreadPoolExecutor(8, "store"))
            self.bridge = _start_bridge(cluster, self._folder.path)
            stack.callback(self.bridge.wait)
            stack.callback(self.bridge.kill)
            self._channel = Channel.to_child(self.bridge)
            stack.callback(self._channel.close)
            self._join()
            self._cleanup = stack.pop_all()
        self._listener = threading.Thread(target=self._listen, name="cluster", daemon=True)
        self._listener.start()

    def submit(self, job: Job) -> Future[Result]:
        if job.call.placement in ("driver", "sim"):
            return self._local.submit(job)
        if (future := future_for(job)).done():
            return future
        remote = RemoteJob.of(job, job.profile or self._profile, self._cluster.resources_for(job.call))
        with self._lock:
            if self._ended:
                fail(future, self._lost)
                return future
            self._sent[id := next(self._ids)] = job, future
        self._channel.send({"id": id, "job": asdict(remote)})
        future.add_done_callback(lambda _: self._withdraw(id))
        return future

    def gpu_count(self, device: str) -> int:
        return 0 if device == "cpu" else max(self._gpu_jobs, 1)

    def warm(self, module: str) -> None:
        """Room on a cluster is not taken before there is work for it, and no training runs here."""

    def close(self) -> None:
        with self._cleanup:
            self._end()
            self._channel.close()
            with suppress(subprocess.TimeoutExpired):
                self.bridge.wait(_CLOSE_SECONDS)
            self.bridge.kill()
            self._listener.join()

    def _join(self) -> None:
        self._channel.send(asdict(self._cluster))
        reply = self._receive(_JOIN_SECONDS)
        if reply is None:
            output = (self._folder.path / "bridge.log").read_text(errors="replace").strip()[-1500:]
            raise InputError("no-cluster", f"No Ray cluster answered at {self._cluster.address}.\n{output}".strip())
        if "error" in reply:
            raise rebuild_error(reply["error"])
        self.size, self._gpu_jobs = reply["size"], reply["gpu_jobs"]

    def _receive(self, timeout: float) -> Message | None:
        with suppress(TimeoutError):
            return self._channel.receive(timeout)
        return None

    def _listen(self) -> None:
        while message := self._receive(self._cluster.patience):
            if "size" in message:
                self.size, self._gpu_jobs = max(message["size"], 1), message["gpu_jobs"]
            elif "beat" in message:
                self._report(message["id"], message["beat"])
            else:
                self._storing.submit(self._finish, message)
        self._end(cluster_lost(f"The Ray cluster at {self._cluster.address} stopped answering."))
        self.bridge.kill()

    def _report(self, id: int, progress: float) -> None:
        job, _ = self._sent.get(id, (None, None))
        try:
            if job and job.on_progress:
                job.on_progress(progress)
        except Exception as error:
            self._withdraw(id, error)

    def _finish(self, message: Message) -> None:
        out = self._folder.path / str(message["id"])
        job, future = self._take(message["id"])
        if job and future and future.set_running_or_notify_cancel():
            try:
                if "error" in message:
                    raise rebuild_error(message["error"])
                # An equal job may have finished meanwhile.
                if (result := stored(job.into, job.call.digest)) is None:
                    store(result := {**message["result"], "digest": job.call.digest}, out, job.into)
            except Exception as error:
                future.set_exception(error)
            else:
                future.set_result(result)
        shutil.rmtree(out, ignore_errors=True)

    def _take(self, id: int) -> tuple[Job, Future[Result]] | tuple[None, None]:
        """Only one thread gets a job, and that one completes its future."""
        with self._lock:
            return self._sent.pop(id, (None, None))

    def _withdraw(self, id: int, error: Exception | None = None) -> None:
        """End an unfinished job on the cluster, and fail or cancel its future."""
        _, future = self._take(id)
        if future:
            fail(future, error)
            self._channel.send({"cancel": id})

    def _end(self, lost: Paused | None = None) -> None:
        """Fail or cancel every unfinished job, and every later one."""
        with self._lock:
            if not self._ended:
                self._ended, self._lost = True, lost
            unfinished, self._sent = self._sent, {}
        for _, future in unfinished.values():
            fail(future, lost)


def _start_bridge(cluster: Cluster, folder: Path) -> subprocess.Popen[bytes]:
    # The path ends with the folder of this very package, in case only the working folder led to it.
    import_path = [*process.import_path(()), str(Path(__file__).parents[2])]
    with (folder / "bridge.log").open("wb") as log:
        return subprocess.Popen(
            [sys.executable, "-P", "-c", _START, *import_path],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            cwd=folder,  # Ray puts its driver's folder on the nodes' import path, so it must hold no code.
            env=_bridge_variables(cluster),
            start_new_session=True,
        )


def _bridge_variables(cluster: Cluster) -> dict[str, str]:
    kept = process.variables(Path(tempfile.gettempdir()), ())
    kept = {name: value for name, value in kept.items() if name not in _RUNTIME_ENV}
    kept |= {name: value for name, value in os.environ.items() if name.startswith(_NEEDED)}
    if cluster.endpoint and cluster.endpoint[0] in ("127.0.0.1", "localhost", "::1"):
        # Or Ray swaps the address for this machine's outward one, where a cluster on loopback does not listen.
        kept["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
    return {**kept, "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0", "RAY_USAGE_STATS_ENABLED": "0"}
