"""What a node is sent and how it runs that, with no cluster."""

import pickle
import socket
import sys
from contextlib import closing

import pytest

from rewardsmith.errors import InputError
from rewardsmith.runs.project import Dependencies
from rewardsmith.task.settings import SandboxSettings
from rewardsmith.workers.cluster import Cluster, ClusterPool
from rewardsmith.workers.job import Call, Job, Profile, Shipment
from rewardsmith.workers.ray_node import NodeRunner, RemoteJob, Resources, pack_project, unpack

JOBS = """
import os
from pathlib import Path
from rewardsmith.workers.job import job

@job("node")
def look(context):
    files = sorted(path.as_posix() for path in Path().rglob("*.*") if path.suffix != ".pyc")
    programs = [file for file in files if os.access(file, os.X_OK)]
    return {"files": files, "links": list(filter(os.path.islink, files)), "programs": programs}
"""


def test_a_node_gets_the_shipment_and_nothing_else_and_must_have_the_large_files_itself(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    home, shipped = tmp_path / "home", ["data/prices.json", "jobs.py", "sim.sh"]
    (home / "data").mkdir(parents=True)
    for name in (*shipped, "keys.json"):
        (home / name).write_text(JOBS)
    (home / "sim.sh").chmod(0o755)
    shipment = Shipment(tuple(str(home / name) for name in shipped), (str(home / "big.npy"),))
    job = Job(Call("jobs:look", {}), tmp_path / "done", shipment=shipment)
    remote = RemoteJob.of(job, Profile(SandboxSettings(), (str(home),)), Resources(1, 0))
    project = pack_project(shipment.files, remote.profile.paths)
    with closing(NodeRunner()) as node:
        *_, lacking = node.run(remote, project, {}, 5)
        (home / "big.npy").touch()
        *_, done = node.run(remote, project, {}, 5)
    assert lacking["error"]["details"]["code"] == "too-large"
    assert done["result"]["files"] == ["big.npy", *shipped]
    assert (done["result"]["links"], done["result"]["programs"]) == (["big.npy"], ["sim.sh"])


def test_a_pickled_factory_brings_the_module_that_it_refers_to(tmp_path):
    (tmp_path / "env.pickle").write_bytes(pickle.dumps(socket.create_server).replace(b"socket", b"my_env"))
    (tmp_path / "my_env.py").touch()
    needs = Dependencies(tmp_path, [tmp_path])
    needs.add([tmp_path / "env.pickle"])
    assert {path.name for path in needs.found} == {"env.pickle", "my_env.py"}


def test_sent_files_cannot_leave_their_folder(tmp_path):
    with pytest.raises(ValueError, match="leads out"):
        unpack({"../escaped": b""}, tmp_path / "out")


def test_capacity_is_counted_node_by_node():
    nodes = [{"CPU": 3}, {"CPU": 3, "GPU": 1}]
    assert [Resources(*each).capacity(nodes) for each in ((1, 0), (2, 0), (1, 1), (0.1, 0.1), (4, 0))] == [
        6,
        2,
        1,
        10,
        0,
    ]


def test_a_gpu_is_asked_for_when_training_on_one():
    args = {"task": {"train": {"device": "cuda"}}}
    on_gpu, in_env = Call("train", args, "gpu"), Call("train", {"env": args}, "gpu")
    assert Cluster("auto").resources_for(on_gpu) == Cluster("auto").resources_for(in_env) == Resources(1, 1)
    assert Cluster("auto", gpus=0.25).resources_for(on_gpu) == Resources(1, 0.25)
    assert Cluster("auto").resources_for(Call("train", {"task": {"train": {"device": "cpu"}}}, "gpu")) == Resources(
        1, 0
    )
    assert Cluster("auto").resources_for(Call("analyse", args, "node")) == Resources(1, 0)


@pytest.mark.parametrize(
    "given", [("local",), ("ray://head:10001",), ("head:99999",), ("auto", 0), ("auto", 1.5), ("auto", 1, -1)]
)
def test_bad_settings_are_refused(given):
    with pytest.raises(InputError, match="--ray"):
        Cluster(*given)


def test_an_address_that_does_not_answer_is_refused(tmp_path):
    pytest.importorskip("ray")
    with socket.socket() as deaf, pytest.raises(InputError, match="Nothing answers"):
        deaf.bind(("127.0.0.1", 0))
        ClusterPool(Cluster(f"127.0.0.1:{deaf.getsockname()[1]}"), 1, Profile(SandboxSettings()), tmp_path)


def test_without_ray_the_install_command_is_given(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(InputError, match="pip install ray"):
        ClusterPool(Cluster("auto"), 1, Profile(SandboxSettings()), tmp_path)
