import errno
import itertools
import json
import math
import os
import queue
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import CancelledError, wait
from pathlib import Path

import pytest

from rewardsmith.errors import Finding, InputError, Paused, RewardFault, RewardsmithError
from rewardsmith.workers.cores import cpu_quota
from rewardsmith.workers.job import JobFailed
from rewardsmith.workers.results import store

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="watches processes through /proc")


def ends_soon(pid):
    for _ in range(500):
        try:
            if Path(f"/proc/{int(pid)}/stat").read_text().rpartition(")")[2].split()[0] == "Z":
                return True
        except OSError:
            return True
        time.sleep(0.01)
    return False


def test_a_job_leaves_its_result_and_files_in_its_folder(make_pool, job, tmp_path):
    (tmp_path / "in.txt").write_text("hello")
    work = job("echo", {"nan": math.nan, "inf": -math.inf}, inputs={"text": tmp_path / "in.txt"})
    result = make_pool().submit(work).result()
    assert math.isnan(result["nan"]) and result["inf"] == -math.inf
    assert json.loads((work.into / "result.json").read_text())["pid"] == result["pid"] != os.getpid()
    assert (work.into / "copy.txt").read_text() == "hello"


def test_a_stored_result_is_returned_without_a_worker(make_pool, job, tmp_path):
    (tmp_path / "result.json").write_text('{"old": 1}')
    future = make_pool().submit(job("die", into=tmp_path))
    assert future.done() and future.result() == {"old": 1}
    assert not (tmp_path / "scratch space").exists()


def test_a_damaged_result_is_an_input_error(make_pool, job, tmp_path):
    (tmp_path / "result.json").write_text('{"old"')
    assert make_pool().submit(job("echo", into=tmp_path)).exception().code == "corrupt"


def test_one_warm_worker_serves_jobs_in_turn_and_its_start_is_counted_once(make_pool, job):
    pool = make_pool(4)
    first, second = (pool.submit(job("echo")).result() for _ in range(2))
    assert first["pid"] == second["pid"]
    assert 0 <= second["cpu_seconds"] < first["cpu_seconds"] / 2


def test_urgent_jobs_go_first_and_cancelled_ones_never(make_pool, job, tmp_path):
    pool = make_pool()
    pool.submit(job("wait_for", {"file": str(tmp_path / "go")}))
    futures = {name: pool.submit(job("echo", urgent=name.isupper())) for name in "abCxD"}
    assert futures.pop("x").cancel()
    (tmp_path / "go").touch()
    assert "".join(sorted(futures, key=lambda name: futures[name].result()["at"])) == "CDab"
    assert len(list((tmp_path / "done").iterdir())) == 5


def test_jobs_run_side_by_side_and_a_callback_can_submit(make_pool, job, tmp_path):
    pool = make_pool(2)
    blocked = pool.submit(job("wait_for", {"file": str(tmp_path / "last")}))
    pool.submit(job("echo")).add_done_callback(lambda _: pool.submit(job("echo", into=tmp_path / "last")))
    assert blocked.result(timeout=20)


def test_idle_workers_import_ahead_and_survive_a_failed_import(make_pool, job):
    pool = make_pool()
    pool.warm("no_such_module")
    pool.warm("colorsys")
    for _ in range(200):
        if "colorsys" in pool.submit(job("surroundings")).result()["loaded"]:
            return
        time.sleep(0.02)
    pytest.fail("The module was never imported.")


def test_what_a_job_prints_reaches_neither_the_channel_nor_the_user(make_pool, job, capfd):
    assert make_pool().submit(job("noisy")).result()["stdin"] == ""
    assert capfd.readouterr() == ("", "")


def test_errors_keep_their_kind_and_leave_no_files(make_pool, job, tmp_path):
    pool = make_pool()
    kinds = ("input", "paused", "fault", "full", "exit", "bug")
    error = {how: pool.submit(job("fail", {"how": how})).exception() for how in kinds}
    assert (type(error["input"]), error["input"].code, str(error["input"])) == (InputError, "env", "The env broke.")
    assert (type(error["paused"]), error["paused"].status) == (Paused, "over-budget")
    assert (type(error["fault"]), error["fault"].finding) == (
        RewardFault,
        Finding("shape", "Wrong.", "Fix it.", "effort", 3),
    )
    assert isinstance(error["full"], InputError) and "No space left" in error["full"].message
    assert (type(error["bug"]), error["bug"].code, error["exit"].code) == (RewardsmithError, "bug", "bug")
    assert "pool_jobs.py" in error["bug"].message and "KeyError" in error["bug"].message
    assert not (tmp_path / "done").exists()
    pool.submit(job("echo")).result()
    assert not list(tmp_path.rglob("half.txt"))


@pytest.mark.parametrize(("how", "cause"), [("signal", "SIGSEGV"), ("exit", "status 7"), ("orphaning", "status 7")])
def test_a_dead_worker_is_explained_and_replaced(make_pool, job, how, cause):
    pool = make_pool()
    dying, after = pool.submit(job("die", {"how": how})), pool.submit(job("echo"))
    error = dying.exception(timeout=20)
    assert isinstance(error, JobFailed) and error.code == "died"
    assert cause in error.message and "last words" in error.message
    assert after.result()


@pytest.mark.parametrize("deaths", [1, 2])
def test_a_job_whose_worker_dies_is_tried_once_more(make_pool, job, tmp_path, deaths):
    log = tmp_path / "logs/attempts"
    pool = make_pool(writes=[str(log.parent)])
    error = pool.submit(job("die_at_first", {"log": str(log), "deaths": deaths})).exception(60)
    assert log.read_text() == ".."
    assert error is None if deaths == 1 else error.code == "died"


def test_a_stalled_job_is_killed_with_its_children_but_a_slow_one_is_not(make_pool, job):
    pool, pids, progress = make_pool(stall_seconds=0.6), [], []
    assert pool.submit(job("hang", on_progress=pids.append)).exception().code == "timeout"
    assert len(pids) == 2 and all(map(ends_soon, pids))
    pool.submit(job("steady", {"seconds": 1.0}, on_progress=progress.append)).result()
    assert 2 < len(progress) < 25 and progress == sorted(progress)


def test_a_job_whose_simulator_pulses_is_not_taken_for_stalled(make_pool, job):
    assert make_pool(stall_seconds=0.6).submit(job("compile_kernels", {"seconds": 1.0})).exception() is None


def test_a_failing_progress_callback_does_not_shift_results_between_jobs(make_pool, job):
    pool = make_pool()
    failed = pool.submit(job("steady", {"seconds": 0.1}, on_progress=lambda _: 1 / 0))
    assert pool.submit(job("echo", {"mine": 1})).result()["mine"] == 1
    assert isinstance(failed.exception(), ZeroDivisionError)


def test_leaving_the_pool_ends_everything(make_pool, job, tmp_path):
    pids = queue.Queue()
    with make_pool() as pool:
        running, queued = pool.submit(job("hang", on_progress=pids.put)), pool.submit(job("echo"))
        started = [pids.get(timeout=20) for _ in range(2)]
    assert all(map(ends_soon, started))
    assert not wait([running, queued], timeout=0).not_done
    assert isinstance(running.exception(), CancelledError)
    assert queued.cancelled() and pool.submit(job("echo")).cancelled()
    assert list(tmp_path.iterdir()) == []


MAIN = """
import signal, sys
from pathlib import Path
from rewardsmith.task.settings import SandboxSettings
from rewardsmith.workers.job import Call, Job, Profile
from rewardsmith.workers.pool import Pool
signal.signal(signal.SIGINT, lambda *_: print("interrupted", flush=True))
with Pool(1, Profile(SandboxSettings(), tuple(sys.argv[1:])), Path("scratch space")) as pool:
    hang = Call("pool_jobs:hang", {})
    pool.submit(Job(hang, Path("done"), on_progress=lambda pid: print(pid, flush=True))).result()
"""


def test_ctrl_c_spares_workers_and_a_killed_main_process_leaves_none(make_pool, job, tmp_path):
    command = [sys.executable, "-c", MAIN, str(Path(__file__).parent)]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True, start_new_session=True) as main:
        try:
            pids = [int(float(main.stdout.readline())) for _ in range(2)]
            assert all(os.getpgid(pid) != main.pid for pid in pids)
            with make_pool() as neighbour:
                neighbour.submit(job("echo")).result()
            assert len(list((tmp_path / "scratch space").iterdir())) == 1
            os.killpg(main.pid, signal.SIGINT)
        finally:
            main.kill()
    assert all(map(ends_soon, pids))
    with make_pool() as successor:
        successor.submit(job("echo")).result()
    assert not (tmp_path / "scratch space").exists()


def test_an_unwritable_destination_is_an_input_error(make_pool, job, tmp_path):
    (tmp_path / "file").touch()
    error = make_pool().submit(job("echo", into=tmp_path / "file/below/result")).exception()
    assert isinstance(error, InputError) and "Not a directory" in error.message


def test_any_fault_of_a_job_on_a_full_disk_is_put_down_to_the_disk(make_pool, job, monkeypatch):
    monkeypatch.setattr("tempfile.TemporaryFile", lambda dir: Path("/dev/full").open("wb"))  # noqa: SIM115
    assert make_pool().submit(job("die", {"how": "exit"})).exception().code == "disk-full"


def test_by_default_there_is_a_worker_for_each_core_that_may_be_used(make_pool, monkeypatch):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: {0, 1, 2})
    for quota, workers in ((math.inf, 3), (2.5, 2), (0.5, 1)):
        monkeypatch.setattr("rewardsmith.workers.cores.cpu_quota", lambda quota=quota: quota)
        assert make_pool(None).size == workers


@pytest.fixture
def out(tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/policy").write_text("new")
    return tmp_path / "out"


def test_storing_into_an_existing_folder_keeps_its_other_files(out, tmp_path):
    (tmp_path / "into").mkdir()
    for name in ("policy", "reward.py"):
        (tmp_path / "into" / name).write_text("old")
    store({}, out, tmp_path / "into")
    files = {path.name: path.read_text() for path in (tmp_path / "into").iterdir()}
    assert files == {"policy": "new", "reward.py": "old", "result.json": "{}\n"}


def test_storing_works_across_file_systems(out, tmp_path, monkeypatch):
    def rename(path, target):
        if path == out:
            raise OSError(errno.EXDEV, "Invalid cross-device link")
        path.replace(target)

    monkeypatch.setattr(Path, "rename", rename)
    store({}, out, tmp_path / "far/into")
    assert sorted(path.name for path in (tmp_path / "far").rglob("*")) == ["into", "policy", "result.json"]


@pytest.mark.parametrize(
    ("membership", "files", "cores"),
    [
        ("0::/", {"cpu.max": "max 100000"}, math.inf),
        ("0::/a/b", {"a/cpu.max": "150000 100000", "a/b/cpu.max": "400000 100000"}, 1.5),
        ("3:cpu,cpuacct:/docker/1", {"cpu/cpu.cfs_quota_us": "200000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 2),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, math.inf),
    ],
)
def test_the_tightest_container_quota_counts(tmp_path, membership, files, cores):
    for name, text in {**files, "membership": membership}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert cpu_quota(tmp_path, tmp_path / "membership") == cores


def test_an_interrupt_at_any_point_leaves_the_pool_unlocked(make_pool, job):
    pool = make_pool(1)
    pool.submit(job("echo", {})).result()

    def is_interrupted(at):
        events = itertools.count()

        def interrupt(frame, event, _):
            # A signal's handler runs only in Python code.
            if event in ("call", "return") and next(events) == at:
                raise KeyboardInterrupt

        try:
            sys.setprofile(interrupt)
            pool.warm("json")
        except KeyboardInterrupt:
            return True
        finally:
            sys.setprofile(None)
        return False

    assert len(list(itertools.takewhile(is_interrupted, itertools.count()))) > 1
    closing = threading.Thread(target=pool.close, daemon=True)
    closing.start()
    closing.join(30)
    assert not closing.is_alive()
