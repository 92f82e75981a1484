"""One small search, its outcome when it is left alone, and a way to put it through accidents."""

import json
import re
import runpy
import shutil
import subprocess
import sys
import time
import zlib
from collections import Counter
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest

import rewardsmith

psutil = pytest.importorskip("psutil")

ACCIDENTS = Path(__file__).with_name("accidents.py")
processes_in = runpy.run_path(str(ACCIDENTS))["processes_in"]

SEARCH = """
goal = "Move right until x is 1."
env = "line.py:Line"
horizon = 20
measure = { success = "s.x >= 1.0", score = "np.minimum(s.x, 1.0)", score_by = "last" }
train = { steps = 3072, eval_episodes = 16 }
search.model = "openai/stand-in"
search.rounds = 3
search.candidates = 2
search.confirm_seeds = 2
search.workers = 1
search.clips = 0
critic = { explore_steps = 0, screen = "off" }
llm = { input_price = 2, output_price = 10 }
"""
# Losers of a race, a reply that needs repair, a duplicate and a winner.
REWARDS = (
    '{"left": prev.x - s.x}',
    '{"near": s.xx - 1.0}',
    '{"near": s.x - 1.0}',
    '{"right": s.x - prev.x, "done": 1.0 * s.success}',
    '{"near": s.x - 1.0}',
    '{"push": s.action[:, 0]}',
    '{"still": -np.abs(s.x)}',
)
_TIMED = "^tensorboard/|__pycache__"
# In a mount namespace that ends with the command, so that the machine's own disks are never touched.
ON_A_SMALL_DISK = """
mount -t tmpfs -o size=16m tmpfs run && cp -a kept/. run || exit 99
"$@"; status=$?
rm -rf kept run/.ballast; cp -a run kept; exit $status
"""


class Seller:
    """Answers each prompt as it did the first time, and notes when each answer left."""

    def __init__(self, replies):
        self._unsold, self.replies, self.sales = list(replies), {}, []

    def __call__(self, seen):
        prompt = json.dumps(seen.body["messages"])
        if prompt not in self.replies:
            if not self._unsold:
                return seen.error(400, "An undisturbed run never sent this prompt.")
            self.replies[prompt] = f"Number {len(self.replies)}. {self._unsold.pop(0)}"
        time.sleep(zlib.crc32(prompt.encode()) % 200 / 1000)
        self.sales.append((self.replies[prompt], time.monotonic()))
        return seen.answer(self.replies[prompt], tokens=(len(prompt) // 4, 50))


class Search:
    """The search in `folder`. `happened` counts accidents, and `lost` has the age of each reply that one destroyed."""

    def __init__(self, folder, toys, seller, task=SEARCH):
        folder.mkdir(exist_ok=True)
        shutil.copy(toys / "line.py", folder)
        (folder / "task.toml").write_text(task)
        self.folder, self.run, self._seller = folder, folder / "run", seller
        self.happened, self.lost = Counter(), []

    def go(self, *accidents, flags=(), small_disk=False, **options):
        """Start or resume it. However that ends, no process may be left, and no stored reply may be asked for."""
        stored, sold = self._stored_replies(), len(self._seller.sales)
        start = ["resume", "run"] if (self.run / "run.json").exists() else ["run", "task.toml", "--out", "run"]
        command = [sys.executable, ACCIDENTS, json.dumps(accidents), *start, *flags, "--json"]
        if small_disk:
            command = ["unshare", "-Urm", "sh", "-c", ON_A_SMALL_DISK, "sh", *command]
            self.run.mkdir(exist_ok=True)
            self.run.rename(self.folder / "kept")
            self.run.mkdir()
        done = subprocess.run(command, cwd=self.folder, capture_output=True, text=True, timeout=900, **options)
        if small_disk:
            (self.folder / "kept").replace(self.run)
        assert not psutil.wait_procs(processes_in(self.folder), 30)[1] or not processes_in(self.folder)
        assert "Traceback" not in done.stderr, done.stderr
        sales = self._seller.sales[sold:]
        assert not stored & {reply for reply, _ in sales}
        self._note_accidents(sales)
        done.json = json.loads(done.stdout) if done.stdout else None
        return done

    def outcome(self):
        """All that the run found, spent and keeps, but for times and places."""
        summary = json.loads(json.dumps(asdict(rewardsmith.show(self.run))).replace(str(self.run), ""))
        del summary["spent"]["cpu_seconds"]
        summary["warnings"] = [warning for warning in summary["warnings"] if "done again" not in warning]
        files = {str(path.relative_to(self.run)): path for path in self.run.rglob("*") if path.is_file()}
        return summary | {name: _content(path) for name, path in files.items() if not re.search(_TIMED, name)}

    def _stored_replies(self):
        records = {path: json.loads(path.read_text()) for path in self.run.glob("calls/*.json")}
        return {record.get("text") or path.with_suffix(".reply.md").read_text() for path, record in records.items()}

    def _note_accidents(self, sales):
        log = dict(map(json.loads, (self.folder / "accidents.log").read_text().splitlines()))
        self.happened.update(log.keys())
        ends = [when for what, when in log.items() if what not in ("kill a worker", "fill the disk")]
        stopped, kept = min(ends, default=time.monotonic()), self._stored_replies()
        self.lost += [stopped - when for reply, when in sales if when < stopped and reply not in kept]


def _content(path):
    if path.name == "policy.npz":
        with np.load(path) as arrays:
            return {name: arrays[name].tolist() for name in arrays.files}
    return path.read_text() if path.name == "candidate.json" or path.suffix in (".md", ".py") else None


@pytest.fixture(scope="session")
def _seller(reply):
    return Seller(map(reply, REWARDS))


@pytest.fixture(scope="session")
def undisturbed(tmp_path_factory, toys, stand_in, _seller):
    search = Search(tmp_path_factory.mktemp("undisturbed"), toys, _seller)
    with stand_in() as server:
        server.respond = _seller
        # One call at a time, so that the replies are dealt in order.
        done = search.go(flags=["--set", "llm.parallel=1"])
    assert done.returncode == 0, done.stderr
    statuses = {candidate["status"] for candidate in done.json["candidates"]}
    assert statuses == {"stopped", "trained", "duplicate"} and len(server.seen) == len(REWARDS)
    return search


@pytest.fixture
def server(stand_in, undisturbed, _seller):
    with stand_in() as running:
        running.respond = _seller
        yield running


@pytest.fixture
def new_search(tmp_path, toys, server, _seller):
    """Makes the search anew, or with `done` as a copy of the undisturbed one."""

    def make(name="a search", done=None):
        search = Search(tmp_path / name, toys, _seller)
        if done:
            shutil.copytree(done.run, search.run)
        return search

    return make


@pytest.fixture
def off_policy(tmp_path, toys, stand_in, reply):
    """Makes the search with SAC, held actions and a shared replay. Also one that was left alone."""
    settings = "steps = 2048, eval_episodes = 8, net = [16], action_repeat = 3, episode_steps = 9, shared_replay = true"
    task, seller = SEARCH.replace("steps = 3072, eval_episodes = 16", settings), Seller(map(reply, REWARDS))
    with stand_in() as server:
        server.respond = seller
        alone = Search(tmp_path / "undisturbed", toys, seller, task)
        assert alone.go(flags=["--set", "llm.parallel=1"]).json["candidates"][-1]["shared_steps"]
        yield lambda name: Search(tmp_path / name, toys, seller, task), alone


@pytest.fixture(scope="session")
def namespaces(tmp_path_factory):
    mount = ["unshare", "-Urm", "mount", "-t", "tmpfs", "tmpfs", tmp_path_factory.mktemp("mount")]
    if not shutil.which("unshare") or subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("needs user and mount namespaces")
