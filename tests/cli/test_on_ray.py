"""The commands with --ray, on a real cluster."""

import json
import signal
import subprocess
import sys
import time

import pytest

psutil = pytest.importorskip("psutil")

# Holds every training on one of the `NODES` in mid-stage, and says so in the folder `SIGNS`.
HELD = """
import os, pathlib, time
from line import Line

class Held(Line):
    def step(self, action):
        if self.taken == 30 and os.environ.get("NODE_NAME") in NODES:
            pathlib.Path(SIGNS, "held").touch()
            time.sleep(600)
        return super().step(action)
"""


@pytest.fixture
def start(line, tmp_path):
    """Starts a command, and returns once a training on one of the `nodes` is held."""
    signs, processes = tmp_path / "signs", []
    line.write_text(line.read_text().replace("line.py:Line", "held.py:Held") + f'[sandbox]\nwrites = ["{signs}"]\n')

    def begin(nodes, *arguments):
        (line.parent / "held.py").write_text(
            f"NODES, SIGNS = {[node.name for node in nodes]!r}, {str(signs)!r}\n{HELD}"
        )
        command = [sys.executable, "-m", "rewardsmith", *map(str, arguments), "--json"]
        processes.append(
            process := subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
        )
        deadline = time.monotonic() + 300
        while not (signs / "held").exists():
            assert process.poll() is None, process.communicate()
            assert time.monotonic() < deadline
            time.sleep(0.05)
        return process

    yield begin
    for process in processes:
        process.kill()
        process.communicate()


def outcome(summary):
    kept = ("id", "status", "env_steps", "success", "score")
    return summary["status"], summary["best"]["confirmed"], [[each[k] for k in kept] for each in summary["candidates"]]


def test_a_run_that_loses_a_node_in_mid_training_equals_a_local_one(ray_cluster, start, line, cli, replay, reply):
    model = replay(reply('{"move": s.x - prev.x}'), reply('{"near": -np.abs(1 - s.x)}'))
    arguments = "run", line, "--model", model, "--candidates", 2
    doomed = ray_cluster.second
    running = start([doomed], *arguments, "--out", "there", "--ray", ray_cluster.address)
    doomed.kill()
    local = cli(*arguments, "--out", "here", "--json")
    printed, said = running.communicate(timeout=600)
    assert running.returncode == 0, said
    assert outcome(json.loads(printed)) == outcome(local.json)
    stored = "".join(path.read_text() for path in (line.parent / "there").rglob("*.json"))
    assert "rewardsmith-node" not in stored and ray_cluster.address not in stored


def test_an_interrupt_ends_the_work_on_the_nodes(ray_cluster, start, line):
    # Ray may give one node both of these short trainings.
    running = start(
        [ray_cluster.head, ray_cluster.second], "train", line, "native", "--seeds", 2, "--ray", ray_cluster.address
    )
    started = [*psutil.Process(running.pid).children(True), *(w for node in ray_cluster.nodes for w in node.workers())]
    running.send_signal(signal.SIGINT)
    assert running.wait(30) == 130
    assert not psutil.wait_procs(started, 20)[1]


@pytest.mark.opt_in  # Ray waits a minute for its head.
def test_a_lost_cluster_leaves_a_run_that_resumes_without_it(loopback_cluster, start, line, cli, replay, reply):
    arguments = "run", line, "--model", replay(reply('{"move": s.x - prev.x}')), "--candidates", 1, "--out", "run"
    with loopback_cluster(nodes=1) as cluster:
        running = start([cluster.head], *arguments, "--ray", cluster.address)
        cluster.head.kill()
        summary = json.loads(running.communicate(timeout=120)[0])
    assert (running.returncode, summary["status"]) == (3, "interrupted")
    assert [candidate["status"] for candidate in summary["candidates"]] == ["pending"]
    assert cli("resume", "run", "--json").json["status"] == "finished"


def test_a_request_without_a_cluster_is_refused(line, cli):
    done = cli("train", line, "native", "--ray-gpus", 1)
    assert done.returncode == 2 and "go with --ray" in done.stderr
