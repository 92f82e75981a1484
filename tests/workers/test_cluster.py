import queue
import time
from concurrent.futures import CancelledError, wait
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from rewardsmith.errors import InputError, Paused
from rewardsmith.task.settings import SandboxSettings, Task
from rewardsmith.workers.cluster import Cluster, ClusterPool
from rewardsmith.workers.job import Call, Job, JobFailed, Profile, Shipment
from rewardsmith.workers.sandbox import barriers

psutil = pytest.importorskip("psutil")

HERE = str(Path(__file__).parent)
KEY = "made-up-for-this-test"
ENV = """
import pathlib, gymnasium as gym
import helper
from parts.gears import RATIO

class Env(gym.Env):
    observation_space = action_space = gym.spaces.Discrete(2)
    found = [helper.MASS, RATIO, (pathlib.Path(__file__).parent / "model.xml").read_text()]
    file = __file__
"""


def node_job(name, args, into, inputs=None, files=(), **options):
    shipment = Shipment((f"{HERE}/node_jobs.py", *map(str, files)))
    return Job(Call(f"node_jobs:{name}", args, "gpu"), into, inputs or {}, shipment=shipment, **options)


def open_pool(address, folder, **settings):
    return ClusterPool(Cluster(address, **settings), 1, Profile(SandboxSettings(), (HERE,)), folder)


@pytest.fixture(scope="class")
def pool(_shared_ray_cluster, tmp_path_factory):
    assert _shared_ray_cluster.second.alive
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OPENAI_API_KEY", KEY)
        patch.setenv("PLAIN_SETTING", KEY + "-too")
        patch.setenv("RAY_JOB_CONFIG_JSON_ENV_VAR", '{"runtime_env": {"env_vars": {"PLAIN_SETTING": "x"}}}')
        opened = open_pool(_shared_ray_cluster.address, tmp_path_factory.mktemp("scratch"))
    with opened:
        yield opened


@pytest.fixture
def connect(tmp_path):
    with ExitStack() as stack:
        yield lambda cluster, **given: stack.enter_context(open_pool(cluster.address, tmp_path / "scratch", **given))


@pytest.fixture
def hold(tmp_path):
    """Starts a job that goes on while `hold.file` exists, and gives its future and the number of its node."""

    def start(pool, name):
        beats = queue.SimpleQueue()
        job = node_job("where", {"while": str(start.file)}, tmp_path / name, on_progress=beats.put)
        return pool.submit(job), int(beats.get(timeout=120))

    start.file = tmp_path / "hold"
    start.file.touch()
    yield start
    start.file.unlink(missing_ok=True)


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.1)
    return condition()


class TestOnePool:
    def test_inputs_go_with_a_job_and_its_files_come_back(self, pool, tmp_path):
        big = np.random.default_rng(0).bytes(3_000_000)
        (tmp_path / "bank/inner").mkdir(parents=True)
        (tmp_path / "bank/inner/big.bin").write_bytes(big)
        (tmp_path / "note").write_text("hello")
        inputs = {"bank": tmp_path / "bank", "a/b": tmp_path / "note", "gone": tmp_path / "gone"}
        job = node_job("copy_inputs", {"driver": str(tmp_path)}, tmp_path / "done", inputs)
        result = pool.submit(job).result()
        assert result["exists"] == {"bank": True, "a/b": True, "gone": False}
        assert (result["text"], result["driver's"]) == ("hello", [])
        assert (job.into / "deep/copy.bin").read_bytes() == big and (job.into / "deep/empty").is_dir()
        assert pool.submit(replace(job, call=Call("node_jobs:absent", {}, "gpu"))).result() == result

    @pytest.mark.parametrize(("placement", "sent"), [("driver", False), ("node", True), ("gpu", True)])
    def test_a_job_is_sent_unless_its_place_is_the_driver(self, pool, job, placement, sent):
        seen = pool.submit(job("surroundings", placement=placement)).result(120)
        assert ("NODE_NAME" in seen["variables"]) == sent

    def test_a_stored_result_serves_only_the_arguments_that_made_it(self, pool, job):
        def run(work, digest):
            return pool.submit(replace(work, call=replace(work.call, digest=digest))).result(120)

        work = job("echo")
        assert run(work, "one") == run(work, "one") != run(work, "two")

    def test_a_job_whose_worker_dies_is_tried_once_more(self, pool, job, tmp_path):
        profile = Profile(SandboxSettings(writes=[str(tmp_path / "logs")]), (HERE,))
        dying = job("die_at_first", {"log": str(tmp_path / "logs/attempts"), "deaths": 1}, profile=profile)
        assert pool.submit(dying).result(120)["attempts"] == 2

    def test_a_cancelled_job_is_ended_on_its_node(self, pool, job):
        pids = queue.SimpleQueue()
        hanging = job("hang", on_progress=pids.put)
        future = pool.submit(hanging)
        process = psutil.Process(int(pids.get(timeout=120)))
        assert future.cancel() and wait([future], timeout=0).done
        assert eventually(lambda: not process.is_running() or process.status() == "zombie", 20)
        assert not hanging.into.exists()

    def test_the_worker_stays_warm(self, pool, tmp_path):
        assert len({pool.submit(node_job("where", {}, tmp_path / name)).result()["pid"] for name in "abc"}) == 1

    @pytest.mark.parametrize("absolute", [False, True])
    def test_the_env_runs_from_a_copy_whose_path_stays_on_the_node(self, pool, tmp_path, absolute):
        home = tmp_path / "my é project"
        (home / "parts").mkdir(parents=True)
        files = {"env.py": ENV, "helper.py": "MASS = 3", "parts/gears.py": "RATIO = 5", "model.xml": "<m/>"}
        for name, text in files.items():
            (home / name).write_text(text)
        task = Task("Go.", f"{home}/env.py:Env" if absolute else "env.py:Env", folder=str(home)).to_dict()
        job = node_job("make_env", {"task": task}, tmp_path / "done", files=[home / name for name in files])
        result = pool.submit(job).result()
        assert result["copied"] and result["found"] == [3, 5, "<m/>"]
        assert (result["task"], result["file"]) == (task, str(home / "env.py"))

    def test_nothing_of_the_drivers_environment_reaches_a_node(self, pool, job, ray_cluster):
        seen = pool.submit(job("surroundings")).result()["variables"]
        assert "NODE_NAME" in seen and not {"OPENAI_API_KEY", "PLAIN_SETTING", "RAY_AUTH_TOKEN"} & set(seen)
        assert "OPENAI_API_KEY" not in psutil.Process(pool.bridge.pid).environ()
        workers = [worker for node in ray_cluster.nodes for worker in node.workers()]
        assert workers and not any(KEY in str(worker.parent().environ()) for worker in workers)

    @pytest.mark.parametrize("how", ["input", "paused", "fault"])
    def test_faults_are_the_same_as_locally(self, pool, make_pool, job, how):
        there, here = (each.submit(job("fail", {"how": how})).exception() for each in (pool, make_pool()))
        assert (type(there), vars(there)) == (type(here), vars(here))

    @pytest.mark.skipif(not barriers()["writes"], reason="needs Landlock")
    def test_a_job_cannot_write_outside_its_folder(self, pool, job, tmp_path):
        attempt = job("attempt", {"action": "write", "path": str(tmp_path / "mine")})
        assert not pool.submit(attempt).result()["allowed"]

    @pytest.mark.parametrize(
        ("name", "args", "code"), [("allocate", {"bytes": 2**31}, "memory"), ("hang", {}, "timeout")]
    )
    def test_a_jobs_own_profile_limits_it(self, pool, job, name, args, code):
        profile = Profile(SandboxSettings(memory_gb=1, stall_seconds=2), (HERE,))
        error = pool.submit(job(name, args, profile=profile)).exception()
        assert isinstance(error, JobFailed) and error.code == code

    def test_training_on_cuda_needs_a_node_with_a_gpu(self, pool, tmp_path):
        error = pool.submit(node_job("where", {"device": "cuda"}, tmp_path / "done")).exception(10)
        assert isinstance(error, InputError) and "1 CPU and 1 GPU" in error.message

    def test_a_job_whose_node_dies_is_run_on_another(self, pool, ray_cluster, hold):
        doomed = ray_cluster.second
        futures = [hold(pool, name)[0] for name in "ab"]
        doomed.kill()
        hold.file.unlink()
        assert [future.result(120)["node"] for future in futures] == ["node0", "node0"]
        assert eventually(lambda: pool.size == 1)

    def test_a_node_that_joins_is_used_and_closing_leaves_nothing(self, pool, ray_cluster, hold, job):
        assert eventually(lambda: pool.size == 2)
        futures, numbers = zip(*(hold(pool, name) for name in "ab"), strict=True)
        assert len(set(numbers)) == 2
        waiting = pool.submit(job("echo"))
        workers = [worker for node in ray_cluster.nodes for worker in node.workers()]
        pool.close()
        for future in (*futures, waiting, pool.submit(job("echo"))):
            with pytest.raises(CancelledError):
                future.result(0)
        assert len(workers) == 2 and not psutil.wait_procs(workers, 20)[1]
        assert not psutil.pid_exists(pool.bridge.pid)
        assert not [
            path for node in ray_cluster.nodes if node.alive for path in node.folder.glob("rewardsmith-*/pool-*")
        ]


def test_a_request_that_no_node_meets_is_refused(ray_cluster, connect):
    with pytest.raises(InputError, match=r"asks for 2 CPU and 0 GPU.*nodes have 1 CPU and 0 GPU"):
        connect(ray_cluster, cpus=2)


def test_a_node_with_another_version_is_named_and_its_loss_pauses(ray_cluster, connect, job, tmp_path):
    (tmp_path / "rewardsmith-0.0.1.dist-info").mkdir()
    (tmp_path / "rewardsmith-0.0.1.dist-info/METADATA").write_text("Name: rewardsmith\nVersion: 0.0.1\n")
    odd = ray_cluster.add_node(gpus=1, PYTHONPATH=str(tmp_path))
    try:
        pool = connect(ray_cluster, gpus=1, patience=8)
        error = pool.submit(job("echo")).exception(120)
    finally:
        odd.kill()
    assert isinstance(error, InputError) and "has rewardsmith 0.0.1" in error.message
    assert isinstance(pool.submit(job("echo")).exception(120), Paused)


def test_losing_the_cluster_pauses_its_jobs_and_later_ones(loopback_cluster, connect, hold, job):
    with loopback_cluster(nodes=1) as cluster:
        pool = connect(cluster, patience=8)
        running, _ = hold(pool, "a")
        cluster.head.kill()
        assert isinstance(running.exception(60), Paused)
        assert isinstance(pool.submit(job("echo")).exception(60), Paused)
