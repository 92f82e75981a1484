"""The bridge process, as the main process sees it."""

import importlib.util
import os
import queue
import socket
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from ...core.errors import InputError
from .. import environment, wire
from .faults import rebuild
from .settings import Cluster, Request

_REACH_SECONDS = 5.0
_JOIN_SECONDS = 90.0
_POLL_SECONDS = 0.5
_START = "import sys; sys.path[:] = sys.argv[1:]; from rewardsmith.workers.cluster.bridge import serve; serve()"
# Through these, Ray would build a runtime environment for the nodes out of this machine's.
_SPREADING = ("RAY_JOB_CONFIG_JSON_ENV_VAR", "RAY_RUNTIME_ENV_HOOK")
# Ray needs its own credentials to be let in, and the usual temporary folder to find a cluster by `auto`.
_NEEDED = ("RAY_AUTH_", "RAY_TLS_", "TMPDIR")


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
    kept = environment.variables(Path(tempfile.gettempdir()), ())
    kept = {name: value for name, value in kept.items() if name not in _SPREADING}
    kept |= {name: value for name, value in os.environ.items() if name.startswith(_NEEDED)}
    if cluster.endpoint and cluster.endpoint[0] in ("127.0.0.1", "localhost", "::1"):
        # Or Ray swaps the address for this machine's outward one, where a cluster on loopback does not listen.
        kept["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
    return {**kept, "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0", "RAY_USAGE_STATS_ENABLED": "0"}


def _import_path() -> list[str]:
    """Ends with the folder of this very package, in case only the working folder led to it."""
    return [*environment.import_path(()), str(Path(__file__).parents[3])]


def _uninstalled() -> list[str]:
    """The folders on the import path that a node cannot be expected to have, such as that of the user's script."""
    folders = [Path(entry).resolve() for entry in sys.path if Path(entry).is_dir()]
    library = Path(os.__file__).resolve().parent
    installed = {"site-packages", "dist-packages"}
    return [str(path) for path in folders if not installed & set(path.parts) and not path.is_relative_to(library)]
