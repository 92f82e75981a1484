"""The process that is Ray's driver on behalf of the main one, and the only one that imports Ray.

Ray ends its driver outright when the cluster is lost, and takes over its signals. Kept apart, it cannot stop the main
process from leaving a resumable run, and never sees that one's keys.

Each job is a coroutine that takes a spare actor, runs on it and gives it back. Ray queues and places the actors. They
are not tasks because a warm worker must keep its GPU between jobs, and remove the user's files when it ends.
"""

import asyncio
import logging
import os
import threading
import time
from collections.abc import AsyncIterator
from contextlib import suppress
from functools import cache, lru_cache
from importlib.metadata import version
from pathlib import Path
from typing import Any, NoReturn

import ray
from ray.exceptions import RayError, RayTaskError

from ..errors import InputError
from ..files import from_json
from .cluster import Cluster, cluster_lost
from .ray_node import RemoteJob, Resources, pack, pack_project, unpack
from .wire import Channel, Message, describe_error

ATTEMPTS = 4
# Long enough to stay warm while a model writes the next round.
IDLE_SECONDS = 120.0
# The jobs that ask for an actor at once. Those that Ray cannot place tell an autoscaler that more nodes would be used.
_MOST_WAITING = 32
_POLL_SECONDS = 0.1


def serve() -> NoReturn:
    # With the cluster gone, Ray's calls may never return, and the main process may not be there to kill this one.
    channel = Channel.to_parent(on_end=threading.Timer(10, os._exit, [1]).start)
    cluster = from_json(Cluster, channel.receive())
    try:
        _connect(cluster.address)
        asyncio.run(Bridge(cluster, channel).serve())
    except InputError as error:
        channel.send({"error": describe_error(error)})
    ray.shutdown()
    os._exit(0)


def _connect(address: str) -> None:
    try:
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except Exception as error:
        reason = str(error.__cause__ or error).strip()
        raise InputError(
            "no-cluster",
            f"Cannot join the Ray cluster at {address}: {reason}\nThis machine must be one of its nodes, with the same "
            f"Ray and Python. To join without taking jobs: ray start --address HOST:PORT --num-cpus 0",
        ) from None


class Bridge:
    """Runs the jobs that come over `channel`. A job's files are left in a folder that is named after its id."""

    def __init__(self, cluster: Cluster, channel: Channel) -> None:
        self._cluster, self._channel = cluster, channel
        self._nodes = _live_nodes()
        self._last_available: dict[Resources, float] = {}
        self._may_wait = asyncio.Semaphore(_MOST_WAITING)
        self._waiting: dict[int, RemoteJob] = {}
        # Those that are idle, and those that Ray has yet to place.
        self._spare: list[Actor] = []

    async def serve(self) -> None:
        """Until the main process closes the channel."""
        default = Resources(self._cluster.cpus, self._cluster.gpus or 0.0)
        self._require_node(default)
        watching = asyncio.create_task(self._watch(default))
        running: dict[int, asyncio.Task[None]] = {}
        while message := await asyncio.to_thread(self._channel.receive):
            running = {id: task for id, task in running.items() if not task.done()}
            if "job" in message:
                running[message["id"]] = asyncio.create_task(
                    self.run(message["id"], from_json(RemoteJob, message["job"]))
                )
            elif message["cancel"] in running:
                running[message["cancel"]].cancel()
        for task in (watching, *running.values()):
            task.cancel()
        await asyncio.gather(*running.values(), *(actor.close() for actor in self._spare), return_exceptions=True)

    async def run(self, id: int, job: RemoteJob) -> None:
        """Send the job's beats, and then its result or its error."""
        try:
            outcome = await self._run_with_retries(id, job)
            await asyncio.to_thread(unpack, outcome.pop("files", {}), Path(str(id)))
        except Exception as error:
            outcome = {"error": describe_error(error)}
        self._channel.send({"id": id, **outcome})

    async def _run_with_retries(self, id: int, job: RemoteJob) -> Message:
        for _ in range(ATTEMPTS):
            try:
                return await self._run_once(id, job)
            except RayTaskError:
                raise
            except RayError as error:
                # Not only a dead node: Ray also kills for memory, and refuses when its object store is full.
                cause = f"{type(error).__name__}: {' '.join(str(error).split())[:400]}"
        raise cluster_lost(
            f"One job lost its place on the Ray cluster {ATTEMPTS} times. Ray's last error was {cause}\n"
        )

    async def _run_once(self, id: int, job: RemoteJob) -> Message:
        async with self._may_wait:
            actor = await self._acquire(id, job)
        try:
            async for reply in actor.run(job, self._cluster.beat_seconds):
                if "beat" in reply:
                    self._channel.send({"id": id, **reply})
        except BaseException:
            await actor.close()
            raise
        self._spare.append(actor)
        return reply

    async def _acquire(self, id: int, job: RemoteJob) -> "Actor":
        """A job takes only an actor that has a node, so none waits on a node that never comes."""
        self._waiting[id] = job
        try:
            while True:
                self._require_node(job.resources)
                spare = [actor for actor in self._spare if actor.resources == job.resources]
                waiting = [other.worker_key for other in self._waiting.values() if other.resources == job.resources]
                warm = [actor for actor in spare if actor.worker_key == job.worker_key]
                unclaimed = [actor for actor in spare if actor.placed and actor.worker_key not in waiting]
                if actor := next(iter(warm + unclaimed), None):
                    self._spare.remove(actor)
                    if not await actor.died_while_idle():
                        return actor
                elif len(spare) < len(waiting):
                    self._spare.append(Actor(job.resources))
                else:
                    await asyncio.sleep(_POLL_SECONDS)
        finally:
            del self._waiting[id]

    def _require_node(self, resources: Resources) -> None:
        if resources.capacity(self._nodes):
            self._last_available[resources] = time.monotonic()
        elif resources not in self._last_available:
            offers = sorted({str(Resources(node.get("CPU", 0), node.get("GPU", 0))) for node in self._nodes})
            raise InputError(
                "no-room",
                f"Each job asks for {resources}, which no node of the Ray cluster has. Its nodes have "
                f"{'; '.join(offers)}. Add a node, or change --ray-cpus, --ray-gpus or --device.",
            )
        elif time.monotonic() - self._last_available[resources] > self._cluster.patience:
            raise cluster_lost(f"No node with {resources} is left in the Ray cluster.")

    async def _watch(self, default: Resources) -> None:
        """Follow the nodes. Each report of the size also shows the main process that the cluster still answers."""
        while True:
            try:
                self._nodes = await asyncio.to_thread(_live_nodes)
            except Exception as error:
                logging.error(error)
            else:
                with_gpu = Resources(default.cpus, default.gpus or 1.0)
                self._channel.send({"size": default.capacity(self._nodes), "gpu_jobs": with_gpu.capacity(self._nodes)})
                for resources in self._last_available:
                    if resources.capacity(self._nodes):
                        self._last_available[resources] = time.monotonic()
                await self._release_spare()
            await asyncio.sleep(1.0)

    async def _release_spare(self) -> None:
        """An actor that no job can use stays only while it is warm and keeps no other kind of job waiting."""
        wanted = {job.resources for job in self._waiting.values()}
        unwanted = [actor for actor in self._spare if actor.resources not in wanted]
        released = [actor for actor in unwanted if wanted or time.monotonic() > actor.keep_until]
        self._spare = [actor for actor in self._spare if actor not in released]
        await asyncio.gather(*(actor.close() for actor in released))


def _live_nodes() -> list[dict[str, float]]:
    return [node["Resources"] for node in ray.nodes() if node["Alive"]]


class Actor:
    """Holds `resources` on a node from when Ray places it until `close`. A dead node raises `RayError`."""

    def __init__(self, resources: Resources) -> None:
        self.resources, self.worker_key, self.keep_until = resources, "", 0.0
        self._handle = _remote_class().options(num_cpus=resources.cpus, num_gpus=resources.gpus).remote()
        self._opening = self._handle.open.remote(version("rewardsmith")).future()

    @property
    def placed(self) -> bool:
        return self._opening.done()

    async def died_while_idle(self) -> bool:
        """Such a death must not count against a job, as one node may take many idle actors with it."""
        try:
            await self._handle.__ray_ready__.remote()
        except RayError:
            return bool(self.worker_key)
        return False

    async def run(self, job: RemoteJob, beat_seconds: float) -> AsyncIterator[Message]:
        if problem := self._opening.result():
            raise InputError("bad-node", f"{problem}. Every node needs rewardsmith {version('rewardsmith')}.")
        project = await asyncio.to_thread(_stored_project, job.shipment.files, job.profile.paths)
        # Read only as the job leaves, so that a long queue takes no memory.
        inputs = {name: await asyncio.to_thread(pack, Path(path)) for name, path in job.inputs.items()}
        async for reference in self._handle.run.remote(job, project, inputs, beat_seconds):
            yield await reference
        self.worker_key, self.keep_until = job.worker_key, time.monotonic() + IDLE_SECONDS

    async def close(self) -> None:
        if self.placed:
            with suppress(RayError, TimeoutError):
                await asyncio.wait_for(self._handle.close.remote(), 3)
        ray.kill(self._handle)


@lru_cache(maxsize=256)
def _stored_project(files: tuple[str, ...], folders: tuple[str, ...]) -> ray.ObjectRef:
    """In Ray's object store, from which each node fetches it once."""
    return ray.put(pack_project(files, folders))


@cache
def _remote_class() -> Any:
    # A local class travels by value, so that a node without rewardsmith can still say what it lacks.
    class RewardsmithWorker:
        def open(self, wanted: str) -> str | None:
            import importlib.metadata
            import socket

            try:
                if (found := importlib.metadata.version("rewardsmith")) != wanted:
                    return f"The node {socket.gethostname()} has rewardsmith {found}"
                self.runner = importlib.import_module("rewardsmith.workers.ray_node").NodeRunner()
            except Exception as error:
                return f"The node {socket.gethostname()} cannot start rewardsmith ({str(error).rstrip('.')})"
            return None

        def run(self, *arguments: Any) -> Any:
            yield from self.runner.run(*arguments)

        def close(self) -> None:
            self.runner.close()

    # The second thread lets `close` end a job that is running.
    options: dict[str, Any] = {"max_concurrency": 2}
    return ray.remote(**options)(RewardsmithWorker)
