import pickle
import socket
import sys

import pytest

from rewardsmith.errors import InputError
from rewardsmith.runs.project import Dependencies
from rewardsmith.task.settings import SandboxSettings
from rewardsmith.workers.cluster import Cluster, ClusterPool, protocol
from rewardsmith.workers.cluster.protocol import Request, unpack
from rewardsmith.workers.job import Call, Profile, Shipment


def test_the_shipment_is_carried_with_the_jobs_own_code_and_nothing_else(tmp_path):
    files = {"env.py": "", "data/prices.json": "", "jobs.py": "import helper, numpy", "helper.py": ""}
    for name, text in (files | {"keys.json": "", "big.npy": ""}).items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    shipment = Shipment((str(tmp_path / "env.py"), str(tmp_path / "data/prices.json")), (str(tmp_path / "big.npy"),))
    found = protocol.gather(shipment, ["jobs"], [], [str(tmp_path)])
    sent = {name for name, content in found.files.items() if content is not None}
    assert sent == {protocol.mirrored(tmp_path / name) for name in files} and found.too_large == shipment.too_large


def test_a_pickled_factory_brings_the_module_that_it_refers_to(tmp_path):
    (tmp_path / "env.pickle").write_bytes(pickle.dumps(socket.create_server).replace(b"socket", b"my_env"))
    (tmp_path / "my_env.py").touch()
    needs = Dependencies(tmp_path, [tmp_path])
    needs.add([tmp_path / "env.pickle"])
    assert {path.name for path in needs.found} == {"env.pickle", "my_env.py"}


def test_a_parcel_cannot_write_outside_its_folder(tmp_path):
    with pytest.raises(ValueError, match="leads out"):
        unpack({"../escaped": b""}, tmp_path / "out")


def test_capacity_is_counted_node_by_node():
    nodes = [{"CPU": 3}, {"CPU": 3, "GPU": 1}]
    assert [Request(*each).capacity(nodes) for each in ((1, 0), (2, 0), (1, 1), (0.1, 0.1), (4, 0))] == [6, 2, 1, 10, 0]


def test_a_gpu_is_asked_for_when_training_on_one():
    args = {"task": {"train": {"device": "cuda"}}}
    on_gpu, in_env = Call("train", args, "gpu"), Call("train", {"env": args}, "gpu")
    assert Cluster("auto").request(on_gpu) == Cluster("auto").request(in_env) == Request(1, 1)
    assert Cluster("auto", gpus=0.25).request(on_gpu) == Request(1, 0.25)
    assert Cluster("auto").request(Call("train", {"task": {"train": {"device": "cpu"}}}, "gpu")) == Request(1, 0)
    assert Cluster("auto").request(Call("analyse", args, "node")) == Request(1, 0)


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
