"""What it costs to send a job to a Ray cluster on loopback, and so how many nodes one driver can feed.

The jobs of a real cheetah-run candidate are recorded. Each is then sent again with its arguments and input files, to a
function that does no work but returns as much as the real one did.
"""

import json
import runpy
import shutil
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from statistics import median

from measuring import QUICK, ROOT, table

from rewardsmith.workers.job import Job, Profile

HERE = [str(Path(__file__).parent)]
REPEATS = 5 if QUICK else 40
BEATING_SECONDS = 2 if QUICK else 6
JOB_SECONDS = (10, 60, 600)
KINDS = {"advance": "training stage", "criticise": "critic", "analyse": "analysis"}


def relay(args, context):
    for name in args["returns"]:
        shutil.copyfile(context.inputs[name], context.out / name)
    began = time.monotonic()
    while time.monotonic() - began < args.get("seconds", 0):
        context.beat(1)
        time.sleep(0.05)
    return args["result"]


def record(folder):
    """The last job of each kind, with its result."""
    from rewardsmith.search.lab import open_lab
    from rewardsmith.search.trainings import Training, advance, analyse

    from rewardsmith.api.inputs import resolve
    from rewardsmith.search.progress import Meter, Silent

    reply = (ROOT / "benchmarks/replies/cheetah-run/r1c1-a0.reply.md").read_text()
    source, jobs = reply.split("```python")[1].split("```")[0], {}
    with (
        resolve("cheetah-run", {"steps": 16_384, "workers": 1}) as resolved,
        open_lab(resolved.task, folder, Meter(Silent())) as lab,
    ):
        submit = lab.submit
        lab.submit = lambda job: jobs.update({job.call.partition(":")[2]: job}) or submit(job)
        lab.probe(resolved.task)
        training = advance(lab, [Training(source, 0, folder / "candidate")])[0].result()
        training = advance(lab, [training])[0].result()
        lab.freeze_bank(2, {"r1c1": training.latest})
        for warmed in (source + "\n", source):  # The first of each pays for imports.
            lab.criticise(warmed, folder).result()
        for name in ("first", "second"):
            shutil.copytree(training.folder, folder / name)
            analyse(lab, replace(training, folder=folder / name)).result()
    # The stage's own inputs are gone by now, and its outputs are their like.
    jobs["advance"] = replace(jobs["advance"], inputs={name: training.latest / name for name in jobs["advance"].inputs})
    return {kind: (jobs[kind], json.loads((jobs[kind].into / "result.json").read_text())) for kind in KINDS}


def relayed(kind, job, result, **more):
    args = {**job.args, "result": result, "returns": list(job.inputs) if kind == "advance" else [], **more}
    return Job("cluster:relay", args, job.into, job.inputs)


def megabytes(job):
    files = [file for path in job.inputs.values() for file in (path, *path.rglob("*")) if file.is_file()]
    return sum(file.stat().st_size for file in files) / 1e6


def driver_cpu(pool):
    """Of this process and the bridge."""
    import psutil

    return time.process_time() + (sum(psutil.Process(pool.link.pid).cpu_times()[:2]) if hasattr(pool, "link") else 0)


def send(pool, job, folder, count):
    """The median wall seconds, and the mean CPU seconds of the driver, for one job after another."""
    walls, before = [], driver_cpu(pool)
    for _ in range(count):
        into, began = Path(tempfile.mkdtemp(dir=folder), "done"), time.monotonic()
        pool.submit(replace(job, into=into)).result()
        walls.append(time.monotonic() - began)
    return median(walls), (driver_cpu(pool) - before) / count


def main(folder):
    from rewardsmith.task.settings import SandboxSettings
    from rewardsmith.workers.cluster import Cluster, ClusterPool
    from rewardsmith.workers.pool import Pool

    real = record(folder / "run")
    jobs = {kind: relayed(kind, *real[kind]) for kind in KINDS}
    arguments = 1, Profile(SandboxSettings(), tuple(HERE)), folder / "scratch"

    def costs(pool):
        send(pool, jobs["advance"], folder, 1)
        return {kind: send(pool, job, folder, REPEATS) for kind, job in jobs.items()}

    with Pool(*arguments) as pool:
        local = costs(pool)
    with runpy.run_path(str(ROOT / "tests/workers/ray_cluster.py"))["LoopbackCluster"](cpus=0, nodes=1) as cluster:
        cluster.add_node(cpus=1)
        with ClusterPool(Cluster(cluster.address, beat_seconds=0.02), *arguments, sends=lambda _: True) as pool:
            remote, beats = costs(pool), []
            beating = relayed("advance", *real["advance"], seconds=BEATING_SECONDS)
            _, cpu = send(pool, replace(beating, on_progress=beats.append), folder, 1)
    beat = (cpu - remote["advance"][1]) / len(beats)
    head = ["job", "input, MB", "its own CPU, ms", "local overhead, ms", "Ray overhead, ms", "driver CPU with Ray, ms"]
    rows = []
    for kind, name in KINDS.items():
        seconds = real[kind][1]["cpu_seconds"], local[kind][0], *remote[kind]
        rows.append([name, f"{megabytes(jobs[kind]):.2f}", *(f"{1000 * each:,.0f}" for each in seconds)])
    table(head, rows)
    print(f"One progress beat costs the driver {1000 * beat:.2f} ms of CPU.\n")
    small = sum(real[kind][1]["cpu_seconds"] for kind in ("criticise", "analyse"))
    report_sizes(remote["advance"][1], beat / Cluster("auto").beat_seconds, small)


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
