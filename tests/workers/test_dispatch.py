"""The dispatcher's reading of Ray's errors, with no cluster."""

import queue
from contextlib import suppress
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from rewardsmith.workers.cluster.protocol import Request

exceptions = pytest.importorskip("ray.exceptions")


@pytest.mark.parametrize("kind", ["OutOfMemoryError", "ObjectStoreFullError"])
def test_a_job_that_ray_keeps_ending_pauses_the_run_with_rays_reason(kind, tmp_path, monkeypatch):
    from rewardsmith.workers.cluster.bridge import ATTEMPTS, Dispatcher

    def actor(_):
        return Mock(kind=None, run=Mock(side_effect=getattr(exceptions, kind)("The node is at 97%.")))

    monkeypatch.setattr("rewardsmith.workers.cluster.bridge.Actor", actor)
    told, nodes = queue.SimpleQueue(), [{"CPU": 1.0}]
    dispatcher = Dispatcher(nodes, tmp_path, 60, told.put)
    dispatcher.add(SimpleNamespace(id=0, request=Request(1, 0), urgent=False, attempts=0, kind="a"))
    heard = []
    for _ in range(600):
        dispatcher.follow(nodes)  # As the bridge does, which replaces the berths that are gone.
        with suppress(queue.Empty):
            heard.append(told.get(timeout=0.05))
            if "error" in heard[-1]:
                break
    dispatcher.close()
    error = heard[-1]["error"]["details"]
    assert (error["code"], len(heard)) == ("cluster-lost", ATTEMPTS + 1)
    assert kind in error["message"] and "97%" in error["message"]
