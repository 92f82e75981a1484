"""A real Ray cluster on loopback, for tests and benchmarks. It talks to no other host."""

import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

ROOT = Path(__file__).parents[2]
LOOPBACK = "127.0.0.1"
_STORE_BYTES = 100 * 2**20

_OFFLINE = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # Ray posts one report to say that reports are off. No client can open a URL with this scheme.
    "RAY_USAGE_STATS_REPORT_URL": "nowhere:",
    # Otherwise Ray swaps 127.0.0.1 for the address from which it would reach a public name server.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
}
# Made up for the clusters of this process. While one is up, drivers find it in the environment.
_TOKEN = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
_QUICK = {
    "RAY_health_check_initial_delay_ms": "0",
    "RAY_health_check_period_ms": "1000",
    "RAY_health_check_failure_threshold": "3",
    "RAY_enable_worker_prestart": "0",
    "RAY_prestart_worker_first_driver": "0",
    "RAY_memory_monitor_refresh_ms": "0",
}


def free_port():
    with socket.socket() as probe:
        probe.bind((LOOPBACK, 0))
        return probe.getsockname()[1]


class Node:
    """`folder` is its TMPDIR, and its jobs see `name` in the variable NODE_NAME."""

    def __init__(self, name, folder, arguments, variables):
        self.name, self.folder = name, folder
        folder.mkdir()
        # Without this file in the home folder, the head asks the clouds' metadata addresses where it is running,
        # even with usage stats and the dashboard off.
        (folder / "ray_bootstrap_config.yaml").write_text("{}\n")
        own = {"HOME": str(folder), "TMPDIR": str(folder), "NODE_NAME": name, "PYTHONUNBUFFERED": "1"}
        inherited = {"PATH": os.environ["PATH"], "PYTHONPATH": str(ROOT)}
        # Another BLAS kernel rounds differently, so a node's results would not equal this process's.
        inherited |= {name: value for name, value in os.environ.items() if name.startswith("OPENBLAS_")}
        self._log = folder / "start.log"
        with self._log.open("wb") as log:
            self._process = psutil.Popen(
                [sys.executable, *arguments],
                env={**inherited, **own, **_OFFLINE, **_TOKEN, **_QUICK, **variables},
                cwd=folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

    @property
    def alive(self):
        return self._process.poll() is None

    def wait_until_up(self):
        deadline = time.monotonic() + 120
        while "Ray runtime started" not in self._log.read_text():
            if not self.alive or time.monotonic() > deadline:
                raise RuntimeError(f"Ray did not start:\n{self._log.read_text()}")
            time.sleep(0.1)

    def processes(self):
        return [self._process, *self._process.children(recursive=True)] if self.alive else []

    def workers(self):
        """Its confined worker processes."""
        found = []
        for process in self.processes():
            with suppress(psutil.Error):
                found += [process] if any(part.endswith("boot.py") for part in process.cmdline()) else []
        return found

    def kill(self):
        """As a power cut would: all are frozen first, so that none can report the end of another."""
        processes = self.processes()
        for act in (psutil.Process.suspend, psutil.Process.kill):
            for process in processes:
                with suppress(psutil.Error):
                    act(process)
        self._process.wait()


class LoopbackCluster:
    """`head` and `second` each have `cpus`. A test may `kill` any node but the head, and `add_node` more."""

    def __init__(self, cpus=1, nodes=2):
        self._cpus, self._count, self.nodes = cpus, nodes, []

    def __enter__(self):
        # Ray keeps sockets here, and their paths must be short.
        self._folder, port = Path(tempfile.mkdtemp(prefix="ray", dir="/tmp")), free_port()
        # The system may offer the same free port twice, which Ray refuses.
        client_port = next(other for other in iter(free_port, None) if other != port)
        self.address = f"{LOOPBACK}:{port}"
        head = ["-m", "ray.scripts.scripts", "start", "--head", "--block", f"--node-ip-address={LOOPBACK}"]
        head += [f"--port={port}", f"--ray-client-server-port={client_port}", "--dashboard-agent-listen-port=0"]
        head += ["--min-worker-port=0", "--max-worker-port=0", "--include-dashboard=false", "--no-monitor"]
        head += [f"--num-cpus={self._cpus}", "--num-gpus=0", f"--object-store-memory={_STORE_BYTES}"]
        self._before = {name: os.environ.get(name) for name in _TOKEN}
        os.environ.update(_TOKEN)
        try:
            self.head = self._start([*head, f"--temp-dir={self._folder}"], {})
            for _ in range(1, self._count):
                self.add_node()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for node in reversed(self.nodes):
            node.kill()
        shutil.rmtree(self._folder, ignore_errors=True)
        for name, value in self._before.items():
            os.environ.pop(name, None)
            os.environ.update({} if value is None else {name: value})

    @property
    def second(self):
        """A live node that is not the head. One is started if a test has killed the last."""
        return next((node for node in self.nodes[1:] if node.alive), None) or self.add_node()

    def add_node(self, cpus=None, gpus=0, **variables):
        """Ray only counts `gpus`, so the machine need not have any."""
        return self._start(
            ["-P", __file__, self.address, str(self._cpus if cpus is None else cpus), str(gpus)], variables
        )

    def _start(self, arguments, variables):
        name = f"node{len(self.nodes)}"
        node = Node(name, self._folder / name, arguments, variables)
        self.nodes.append(node)
        node.wait_until_up()
        return node


def _be_a_node(address, cpus, gpus):
    """As `ray.cluster_utils` adds a node. `ray start --address` would look for an outward address to listen on."""
    from ray._private import node, parameter

    ports = {"min_worker_port": 0, "max_worker_port": 0, "dashboard_agent_listen_port": 0}
    room = {"num_cpus": int(cpus), "num_gpus": int(gpus), "object_store_memory": _STORE_BYTES}
    settings = parameter.RayParams(gcs_address=address, node_ip_address=LOOPBACK, **ports, **room)
    _running = node.Node(settings, head=False)
    print("Ray runtime started")
    signal.pause()


if __name__ == "__main__":
    _be_a_node(*sys.argv[1:])
