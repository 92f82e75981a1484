"""One worker for each GPU, against a machine that only says it has some."""

import shutil
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest

from rewardsmith.search.scheduler import _batches
from rewardsmith.task.settings import SandboxSettings, Task, TrainSettings
from rewardsmith.workers import gpus, sandbox
from rewardsmith.workers.job import Profile
from rewardsmith.workers.pool import Pool

FAKE_DRIVER = """
#include <stdio.h>
#include <stdlib.h>
int cuInit(int flags) { FILE *node = fopen(getenv("NODE"), "w"); return node ? fclose(node) : 999; }
int cuDeviceGetCount(int *count) { *count = 2; return 0; }
"""


@pytest.fixture
def pool_with(tmp_path, monkeypatch):
    def make(names, device="cuda"):
        for module in ("gpus", "pool", "process"):
            monkeypatch.setattr(f"rewardsmith.workers.{module}.cuda_gpus", lambda: names)
        profile = Profile(SandboxSettings(writes=[str(tmp_path / "met")]), (str(Path(__file__).parent),), device=device)
        return Pool(3, profile, tmp_path / "scratch")

    return make


def test_all_the_jobs_of_a_gpu_run_in_one_process_and_no_others_do(pool_with, job):
    with pool_with(["0"]) as pool:
        placements = ["sim", "driver", "gpu", "gpu", "driver", "gpu", "sim"]
        futures = [pool.submit(job("echo", placement=placement)) for placement in placements]
        pids = [future.result()["pid"] for future in futures] + [pool.submit(job("echo")).result()["pid"]]
    on_gpu = {pid for pid, placement in zip(pids, [*placements, "gpu"], strict=True) if placement != "driver"}
    assert len(on_gpu) == 1 and on_gpu.isdisjoint([pids[1], pids[4]])


def test_each_gpu_has_a_worker_that_sees_it_alone(pool_with, job, tmp_path):
    with pool_with(["3", "GPU-5e"]) as pool:
        futures = [pool.submit(job("meet", {"folder": str(tmp_path / "met")})) for _ in range(2)]
        assert pool.gpu_count("cuda") == 2 and (pool.gpu_count("cuda:1"), pool.gpu_count("cpu")) == (1, 0)
        assert {future.result()["gpu"] for future in futures} == {"3", "GPU-5e"}


def test_a_round_is_spread_over_the_gpus():
    task = Task("g", "Hopper-v5", train=TrainSettings(algo="ppo", sim="warp", device="cuda"))
    asked = [(SimpleNamespace(trainer=None), 0.25) for _ in range(5)]
    assert [[len(trials) for trials, _ in _batches(asked, task, count)] for count in (1, 2, 8)] == [
        [5],
        [3, 2],
        [1] * 5,
    ]


@pytest.mark.parametrize(("names", "device"), [([], "cpu"), (["0"], "cuda")])
def test_a_driver_without_a_gpu_opens_the_env_on_its_cpu_but_never_trains_there(pool_with, job, names, device):
    args = {"task": {"train": {"device": "cuda"}}}
    with pool_with(names) as pool:
        opened, trained = (pool.submit(job("echo", args, placement=each)).result() for each in ("sim", "gpu"))
    assert (opened["task"]["train"]["device"], trained["task"]["train"]["device"]) == (device, "cuda")


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_cuda_is_first_started_outside_the_sandbox(tmp_path, monkeypatch, job):
    compiling = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / "libcuda.so.1"]
    subprocess.run(compiling, input=FAKE_DRIVER, text=True, check=True)
    for name, value in {"LD_LIBRARY_PATH": tmp_path, "NODE": tmp_path / "uvm", "CUDA_VISIBLE_DEVICES": "4, 7"}.items():
        monkeypatch.setenv(name, str(value))
    gpus.cuda_gpus.cache_clear()
    try:
        with Pool(1, Profile(SandboxSettings(), (str(Path(__file__).parent),), device="cuda"), tmp_path / "s") as pool:
            pool.submit(job("echo", placement="driver")).result()
        assert (tmp_path / "uvm").exists() and gpus.cuda_gpus() == ["4", "7"]
    finally:
        gpus.cuda_gpus.cache_clear()


@pytest.mark.skipif(not sandbox.version(), reason="needs Landlock")
@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_on_a_gpu_a_child_may_name_its_threads_as_cuda_does_but_not_set_the_kernel(pool_with, job, device):
    with pool_with(["0"], device) as pool:
        found = pool.submit(job("write_proc_in_a_child")).result()
    assert (found["names_threads"], found["opens_kernel_setting"]) == (device == "cuda", False)
