"""What it costs to send a job to a Ray cluster on loopback, and so how many nodes one driver can feed.

The jobs of a short cheetah-run search are recorded. Each is then sent again with its arguments and files, to a
function that does no work but returns as much as the real one did.
"""

import runpy
import shutil
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from statistics import median
from unittest.mock import patch

from measuring import QUICK, ROOT, table

import rewardsmith
from rewardsmith.status import heartbeat
from rewardsmith.task.settings import SandboxSettings
from rewardsmith.workers.cluster import Cluster, ClusterPool
from rewardsmith.workers.job import Call, Job, Profile, Shipment, job
from rewardsmith.workers.pool import Pool
from rewardsmith.workers.process import Worker

HERE = Path(__file__).resolve().parent
CODE = Shipment((str(HERE / "cluster.py"), str(HERE / "measuring.py")))
REPEATS = 5 if QUICK else 40
BEATING_SECONDS = 2 if QUICK else 6
JOB_SECONDS = (10, 60, 600)
KINDS = {"train": "training stage", "criticise": "critic", "analyse": "analysis"}


@job("node")
def relay(context, result, returns_inputs, seconds=0, **recorded):
    if returns_inputs:
        shutil.copytree(context.inputs["files"], context.out / "files")
    began = time.monotonic()
    while time.monotonic() - began < seconds:
        heartbeat(1)
        time.sleep(0.05)
    return result


def record(folder):
    """The last job of each kind, as a job for `relay`."""
    run, jobs = Worker.run, {}

    def recording(worker, real):
        result, out = run(worker, real)
        if (kind := real.call.name.partition(":")[2]) in KINDS:
            files = Path(tempfile.mkdtemp(dir=folder))
            # A stage's outputs are the next one's inputs.
            for number, path in enumerate([out] if kind == "train" else real.inputs.values()):
                (shutil.copytree if path.is_dir() else shutil.copyfile)(path, files / str(number))
            args = {**real.call.args, "result": result, "returns_inputs": kind == "train"}
            jobs[kind] = Job(Call("cluster:relay", args, "node"), real.into, {"files": files}, shipment=CODE)
        return result, out

    (replies := folder / "replies").mkdir()
    for number, reply in enumerate(sorted((HERE / "replies/cheetah-run").glob("*.reply.md"))):
        shutil.copyfile(reply, replies / f"{number}.md")
    small = {"steps": 16_384, "rounds": 2, "candidates": 2, "confirm_seeds": 1, "workers": 1}
    with patch.object(Worker, "run", recording):
        rewardsmith.run("cheetah-run", model=f"replay/{replies}", out=folder / "run", **small)
    return jobs


def megabytes(job):
    files = [file for path in job.inputs.values() for file in (path, *path.rglob("*")) if file.is_file()]
    return sum(file.stat().st_size for file in files) / 1e6


def driver_cpu(pool):
    """Of this process and the bridge."""
    import psutil

    bridge = sum(psutil.Process(pool.bridge.pid).cpu_times()[:2]) if isinstance(pool, ClusterPool) else 0
    return time.process_time() + bridge


def send(pool, job, folder, count):
    """The median wall seconds, and the mean CPU seconds of the driver, for one job after another."""
    walls, before = [], driver_cpu(pool)
    for _ in range(count):
        into, began = Path(tempfile.mkdtemp(dir=folder), "done"), time.monotonic()
        pool.submit(replace(job, into=into)).result()
        walls.append(time.monotonic() - began)
    return median(walls), (driver_cpu(pool) - before) / count


def main(folder):
    jobs = record(folder)
    own_cpu = {kind: job.call.args["result"]["cpu_seconds"] for kind, job in jobs.items()}
    arguments = 1, Profile(SandboxSettings(), (str(HERE),)), folder / "scratch"

    def costs(pool):
        send(pool, jobs["train"], folder, 1)
        return {kind: send(pool, job, folder, REPEATS) for kind, job in jobs.items()}

    with Pool(*arguments) as pool:
        local = costs(pool)
    with runpy.run_path(str(ROOT / "tests/workers/ray_cluster.py"))["LoopbackCluster"](cpus=0, nodes=1) as cluster:
        cluster.add_node(cpus=1)
        with ClusterPool(Cluster(cluster.address, beat_seconds=0.02), *arguments) as pool:
            remote, beats = costs(pool), []
            call = replace(jobs["train"].call, args={**jobs["train"].call.args, "seconds": BEATING_SECONDS})
            _, cpu = send(pool, replace(jobs["train"], call=call, on_progress=beats.append), folder, 1)
    beat = (cpu - remote["train"][1]) / len(beats)
    head = ["job", "input, MB", "its own CPU, ms", "local overhead, ms", "Ray overhead, ms", "driver CPU with Ray, ms"]
    rows = []
    for kind, name in KINDS.items():
        seconds = own_cpu[kind], local[kind][0], *remote[kind]
        rows.append([name, f"{megabytes(jobs[kind]):.2f}", *(f"{1000 * each:,.0f}" for each in seconds)])
    table(head, rows)
    print(f"One progress beat costs the driver {1000 * beat:.2f} ms of CPU.\n")
    small = sum(own_cpu[kind] for kind in ("criticise", "analyse"))
    report_sizes(remote["train"][1], beat / Cluster("auto").beat_seconds, small)


def report_sizes(per_job, per_second, small):
    """A candidate has one critic's job and one analysis, and at least one stage, so this counts both for each stage."""
    rows = []
    for seconds in JOB_SECONDS:
        sending = per_job + per_second * seconds
        rows.append([seconds, f"{seconds / sending:,.0f}", f"{seconds / small:,.0f}"])
    table(["seconds a stage", "stages at once for one core of the driver", "for each of its local workers"], rows)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
