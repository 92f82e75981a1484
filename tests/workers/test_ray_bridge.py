"""How the bridge uses its actors and reads Ray's errors, with no cluster."""

import asyncio
from pathlib import Path
from types import SimpleNamespace

import pytest

from rewardsmith.task.settings import SandboxSettings
from rewardsmith.workers.cluster import Cluster
from rewardsmith.workers.job import Call, Job, Profile
from rewardsmith.workers.ray_node import RemoteJob, Resources

exceptions = pytest.importorskip("ray.exceptions")


class FakeActor:
    """Placed at once. While `error` is set, every job on any actor meets it."""

    error = None
    placed = True

    def __init__(self, resources):
        self.resources, self.worker_key, self.dead, self.jobs = resources, "", False, 0
        self.made.append(self)

    async def died_while_idle(self):
        return self.dead

    async def run(self, job, beat_seconds):
        self.jobs += 1
        await asyncio.sleep(0)
        if self.error:
            raise self.error
        yield {"result": {"actor": self.made.index(self)}}
        self.worker_key = job.worker_key

    async def close(self):
        self.dead = True


@pytest.fixture
def run(monkeypatch):
    """Runs a job for each env side by side, and gives what the main process is told of each."""
    from rewardsmith.workers import ray_bridge

    monkeypatch.setattr(FakeActor, "made", [], raising=False)
    monkeypatch.setattr(ray_bridge, "Actor", FakeActor)
    monkeypatch.setattr(ray_bridge, "_live_nodes", lambda: [{"CPU": 8.0}])
    told = []
    bridge = ray_bridge.Bridge(Cluster("auto"), SimpleNamespace(send=told.append))

    async def side_by_side(envs):
        job = Job(Call("train", {}), Path("done"))
        jobs = [RemoteJob.of(job, Profile(SandboxSettings(), env=env), Resources(1, 0)) for env in envs]
        told.clear()
        await asyncio.gather(*(bridge.run(id, job) for id, job in enumerate(jobs)))
        return sorted(told, key=lambda message: message["id"])

    return lambda *envs: asyncio.run(side_by_side(envs))


@pytest.mark.parametrize("kind", ["OutOfMemoryError", "ObjectStoreFullError"])
def test_a_job_that_ray_keeps_ending_pauses_the_run_with_rays_reason(run, kind, monkeypatch):
    monkeypatch.setattr(FakeActor, "error", getattr(exceptions, kind)("The node is at 97%."))
    [told] = run("a")
    error = told["error"]["details"]
    assert (error["code"], [actor.jobs for actor in FakeActor.made]) == ("cluster-lost", [1] * 4)
    assert kind in error["message"] and "97%" in error["message"]


def test_a_job_goes_to_the_actor_that_is_warm_for_its_project(run):
    first = [told["result"] for told in run("a", "b")]
    assert first[0] != first[1]
    assert [run(env)[0]["result"] for env in "baab"] == [first[1], first[0], first[0], first[1]]


def test_idle_actors_that_died_with_their_node_cost_a_job_no_attempt(run):
    run(*"aaaaaa")
    for actor in FakeActor.made:
        actor.dead = True
    assert run("a")[0]["result"] == {"actor": 6}
