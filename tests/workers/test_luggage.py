import pickle
import socket
import sys

import pytest

from rewardsmith.core.errors import InputError
from rewardsmith.core.task import SandboxSettings
from rewardsmith.workers.cluster import Cluster, ClusterPool, luggage
from rewardsmith.workers.cluster.parcels import unpack
from rewardsmith.workers.cluster.settings import Request
from rewardsmith.workers.job import Profile


def carried(folder, files, start, others=()):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    found = luggage.gather([folder / start], [], [], [str(folder / other) for other in others])
    return {name.removeprefix(f"{luggage.mirrored(folder)}/") for name, data in found.files.items() if data is not None}


def test_imports_and_named_assets_are_carried_and_nothing_else(tmp_path):
    wanted = {
        "env.py": "import a, numpy\nfrom pack import b\nX = 'arm.xml', '.env', 'keys.json', 'runs'",
        "a.py": "import env",
        "pack/__init__.py": "from . import b",
        "pack/b.py": "",
        "arm.xml": '<compiler meshdir="meshes"/>',
        "meshes/hand.stl": "",
    }
    unwanted = dict.fromkeys((".env", "keys.json", "other.py", "pack/.env", "runs/a/run.json", "runs/a/p.npz"), "")
    assert carried(tmp_path, wanted | unwanted, "env.py") == set(wanted)


def test_a_pickled_factory_brings_the_module_that_it_refers_to(tmp_path):
    pickled = pickle.dumps(socket.create_server).replace(b"socket", b"my_env")
    files = {"run/env.pickle": pickled, "script/my_env.py": ""}
    assert carried(tmp_path, files, "run/env.pickle", ["script"]) == set(files)


def test_too_much_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(luggage, "MOST_BYTES", 100)
    with pytest.raises(InputError, match=r"big\.npy"):
        carried(tmp_path, {"env.py": "'big.npy'", "big.npy": "x" * 100}, "env.py")


def test_a_parcel_cannot_write_outside_its_folder(tmp_path):
    with pytest.raises(ValueError, match="leads out"):
        unpack({"../escaped": b""}, tmp_path / "out")


def test_capacity_is_counted_node_by_node():
    nodes = [{"CPU": 3}, {"CPU": 3, "GPU": 1}]
    assert [Request(*each).capacity(nodes) for each in ((1, 0), (2, 0), (1, 1), (0.1, 0.1), (4, 0))] == [6, 2, 1, 10, 0]


def test_a_gpu_is_asked_for_when_training_on_one():
    args = {"task": {"train": {"device": "cuda"}}}
    assert Cluster("auto").request(args) == Cluster("auto").request({"env": args}) == Request(1, 1)
    assert Cluster("auto", gpus=0.25).request(args) == Request(1, 0.25)
    assert Cluster("auto").request({"task": {"train": {"device": "cpu"}}}) == Request(1, 0)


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
