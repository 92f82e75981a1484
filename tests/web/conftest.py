import json
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import rewardsmith
from rewardsmith.api.video import clips

HERE = Path(__file__).parent
MARKUP = """</script><script>window.hit=1</script><img src=x onerror="window.hit=1">{{ 7*7 }}{% raw %}'" &amp;"""


@pytest.fixture(scope="session")
def markup():
    """Text that does harm if a page takes it for HTML or for a template."""
    return MARKUP


@pytest.fixture(scope="session")
def _finished(tmp_path_factory, toys, reply, replay):
    """One round of two filmed candidates, with replies left for another. `markup` is wherever it can be."""
    folder = tmp_path_factory.mktemp("track")
    shutil.copy(HERE / "track.py", folder)
    (folder / "task.toml").write_text((toys / "line.toml").read_text().replace("line.py:Line", "track.py:Track"))
    replies = [
        reply(f"{{'forward': {gain} * (s.x - prev.x), 'arrive': 1.0 * s.success}}", f"# note {MARKUP}")
        for gain in (1.0, 2.0, 3.0, 4.0)
    ]
    model = replay(*(text.replace("An idea.", f"idea {MARKUP}") for text in replies))
    run = folder / "run"
    rewardsmith.run(folder / "task.toml", goal=f"goal {MARKUP}", model=model, candidates=2, cuts=[], out=run)
    clips(run)
    # The critic refuses such a name, but somebody else's run folder can hold anything.
    for path in (*run.glob("clips/*/result.json"), *run.glob("c*/**/stage-*/result.json")):
        path.write_text(path.read_text().replace('"arrive"', json.dumps(f"term {MARKUP}")))
    return run


@pytest.fixture
def run(_finished, tmp_path):
    return shutil.copytree(_finished, tmp_path / "my run")


@pytest.fixture(scope="session")
def edit():
    """Changes some keys of a JSON file."""

    def change(path, **changes):
        path.write_text(json.dumps(json.loads(path.read_text()) | changes))

    return change


@pytest.fixture(scope="session")
def enlarge(edit):
    """Fills a run with copies of its candidates, eight to a round."""

    def fill(run, count):
        for index in range(2, count):
            number, slot = index // 8 + 1, index % 8 + 1
            source, id = f"r1c{index % 2 + 1}", f"r{number}c{slot}"
            for home in ("candidates", "clips"):
                shutil.copytree(run / home / source, run / home / id, ignore=shutil.ignore_patterns("*.pt", "*.npz"))
            for suffix in (".prompt.md", ".reply.md", ".json"):
                shutil.copy(run / "calls" / f"{source}-a0{suffix}", run / "calls" / f"{id}-a0{suffix}")
            parents = [f"r{number - 1}c{slot % 3 + 1}"] if number > 1 else []
            edit(run / "candidates" / id / "candidate.json", id=id, round=number, parents=parents)

    return fill


@pytest.fixture
def serve():
    """Starts `rewardsmith review` on a run. The process that it returns has the printed `link`."""
    pytest.importorskip("fastapi")
    servers = []

    def start(run):
        command = [sys.executable, "-m", "rewardsmith", "review", str(run)]
        servers.append(server := subprocess.Popen(command, stderr=subprocess.PIPE, text=True))
        said = server.stderr.readline()
        assert said.startswith("Open http://127.0.0.1:"), said
        server.link = said.split()[1]
        return server

    yield start
    for server in servers:
        server.send_signal(signal.SIGTERM)
        assert "Traceback" not in server.communicate(timeout=30)[1]


@pytest.fixture(scope="module")
def _browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (path := next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)):
        pytest.skip("there is no Chromium on PATH")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=path, args=["--disable-gpu"])


@pytest.fixture
def page(_browser):
    """A browser tab. A script's error, or anything that the security policy had to block, fails the test."""
    page, faults = _browser.new_page(viewport={"width": 1366, "height": 768}), []
    page.on("pageerror", lambda error: faults.append(str(error)))
    page.on("console", lambda message: "Content Security Policy" in message.text and faults.append(message.text))
    yield page
    page.close()
    assert not faults
