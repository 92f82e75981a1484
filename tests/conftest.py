import json
import os
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

TESTS = Path(__file__).parent
# As in a worker. On a busy machine, more threads make the small products of a policy ten times slower.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


@pytest.fixture(autouse=True, scope="session")
def _no_keys_and_no_shared_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        for name in ("OPENAI_API_KEY", "ANTHROPIC_API_KEY"):
            patch.delenv(name, raising=False)
        patch.setenv("REWARDSMITH_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True)
def _own_import_path():
    """Loading an env adds its folder, which workers would inherit in later tests."""
    before = sys.path[:]
    yield
    sys.path[:] = before


@pytest.fixture(scope="session")
def cases():
    return TESTS / "cases"


@pytest.fixture(scope="session")
def toys():
    return TESTS / "toys"


@pytest.fixture
def line(tmp_path, monkeypatch):
    """The task file of the line, in a working directory of its own whose name has a space."""
    folder = tmp_path / "my project"
    folder.mkdir()
    for name in ("line.py", "line.toml"):
        shutil.copy(TESTS / "toys" / name, folder)
    monkeypatch.chdir(folder)
    return folder / "line.toml"


@pytest.fixture(scope="session")
def reply():
    """A model's reply with a reward that returns these terms."""

    def write(terms, before=""):
        return f"An idea.\n\n```python\n{before}\ndef reward(s, prev, mem):\n    return {terms}\n```\n"

    return write


@pytest.fixture(scope="session")
def replay(tmp_path_factory):
    """The model that gives these replies in order."""

    def store(*replies):
        folder = tmp_path_factory.mktemp("replies")
        for number, text in enumerate(replies):
            (folder / f"{number:02}.md").write_text(text)
        return f"replay/{folder}"

    return store


@pytest.fixture(scope="session")
def stand_in():
    """Opens a model server on loopback."""
    return runpy.run_path(str(TESTS / "llm/stand_in.py"))["serving"]


@pytest.fixture(scope="session")
def cli():
    """Runs the command line. With --json, the result's `json` is what it printed."""

    def call(*arguments, **options):
        command = [sys.executable, "-m", "rewardsmith", *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, text=True, env=dict(os.environ), timeout=600, **options)
        done.json = json.loads(done.stdout) if "--json" in command else None
        return done

    return call


@pytest.fixture(scope="session")
def _drawn_search(tmp_path_factory, reply, replay):
    import rewardsmith

    task = {
        "goal": "Move {{ right }}.",
        "env": f"{TESTS / 'toys' / 'drawn.py'}:make",
        "horizon": 20,
        "fields": {"both": {"expr": "np.stack([s.x, -s.x], axis=-1)"}},
        "measure": {"score": "s.x", "score_by": "last"},
        "train": {"steps": 4096, "eval_episodes": 8},
        "critic": {"explore_steps": 0, "screen": "off"},
    }
    model = replay(reply('{"gain": s.x - prev.x, "<b>a/b</b>": 0.001}'), reply('{"place": s.x}'))
    out = tmp_path_factory.mktemp("drawn") / "run"
    search = {"rounds": 1, "candidates": 2, "keep": 1.0, "confirm_seeds": 1, "workers": 1}
    rewardsmith.run(task, out=out, model=model, **search)
    return out


@pytest.fixture
def drawn_run(_drawn_search, tmp_path):
    """A finished search with two trained candidates on an env that renders, without clips or curves."""
    return shutil.copytree(_drawn_search, tmp_path / "a run", ignore=shutil.ignore_patterns("clips", "tensorboard"))


@pytest.fixture(scope="session")
def loopback_cluster():
    """The class, for a test that ruins its cluster and so needs one of its own."""
    pytest.importorskip("ray")
    return runpy.run_path(str(TESTS / "workers/ray_cluster.py"))["LoopbackCluster"]


@pytest.fixture(scope="session")
def _shared_ray_cluster(loopback_cluster):
    with loopback_cluster() as cluster:
        yield cluster


@pytest.fixture
def ray_cluster(_shared_ray_cluster):
    """Two live Ray nodes of one CPU each, at `address`. `second.kill()` takes one away."""
    assert _shared_ray_cluster.second.alive
    return _shared_ray_cluster
