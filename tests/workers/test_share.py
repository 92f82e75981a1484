"""One pool, serving runs with different profiles."""

from pathlib import Path

from rewardsmith.task.settings import SandboxSettings
from rewardsmith.workers.job import Profile
from rewardsmith.workers.pool import Share

PATHS = (str(Path(__file__).parent),)


def test_each_profile_keeps_its_warm_worker(make_pool, job, tmp_path):
    pool = make_pool(2)
    first, second = (Share(pool, Profile(SandboxSettings(memory_gb=size), PATHS)) for size in (2, 3))
    waiting = first.submit(job("wait_for", {"file": str(tmp_path / "go")}))
    other = second.submit(job("echo")).result(60)["pid"]
    (tmp_path / "go").touch()
    one = waiting.result(60)["pid"]
    pids = [share.submit(job("echo")).result(60)["pid"] for share in (second, first, first, second)]
    assert one != other and pids == [other, one, one, other]


def test_closing_a_share_drops_only_its_own_jobs(make_pool, job, tmp_path):
    pool = make_pool(1)
    staying, leaving = (Share(pool, Profile(SandboxSettings(), PATHS)) for _ in range(2))
    waiting = staying.submit(job("wait_for", {"file": str(tmp_path / "go")}))
    dropped = leaving.submit(job("echo"))
    leaving.close()
    (tmp_path / "go").touch()
    assert dropped.cancelled() and leaving.submit(job("echo")).cancelled() and waiting.result(60)


def test_a_worker_is_not_replaced_between_two_jobs_of_one_run(make_pool, job):
    pool = make_pool(1)
    first, second = (Share(pool, Profile(SandboxSettings(memory_gb=size), PATHS)) for size in (2, 3))
    one, other = first.submit(job("echo")), second.submit(job("echo"))
    assert one.result(60)["pid"] == first.submit(job("echo")).result(60)["pid"] != other.result(60)["pid"]
