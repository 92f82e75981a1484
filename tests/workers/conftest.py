import itertools
from contextlib import ExitStack
from pathlib import Path

import pytest

from rewardsmith.task.settings import SandboxSettings
from rewardsmith.workers.job import Call, Job, Profile, Shipment
from rewardsmith.workers.pool import Pool


@pytest.fixture
def make_pool(tmp_path):
    def make(size=1, paths=(), **sandbox):
        folders = [*map(str, paths), str(Path(__file__).parent)]
        return stack.enter_context(
            Pool(size, Profile(SandboxSettings(**sandbox), tuple(folders)), tmp_path / "scratch space")
        )

    with ExitStack() as stack:
        yield make


@pytest.fixture
def job(tmp_path):
    numbers = itertools.count()

    def make(name, args=None, into=None, placement="gpu", **options):
        call = Call(f"pool_jobs:{name}", args or {}, placement)
        shipment = Shipment((str(Path(__file__).with_name("pool_jobs.py")),))
        return Job(call, into or tmp_path / "done" / str(next(numbers)), shipment=shipment, **options)

    return make
