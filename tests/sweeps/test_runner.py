"""Sweeps that train, on the line."""

import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import rewardsmith
from rewardsmith.api.sweep import estimate_sweep, sweep
from rewardsmith.sweeps import runner
from rewardsmith.sweeps.cells import cell_error, read_cells

QUICK = "[train]\nsteps = 1024\n[critic]\nexplore_steps = 0\n[search]\ncandidates = 1\nconfirm_seeds = 1\ncuts = []\n"


def write(text):
    Path("sweep.toml").write_text(text + "\n" + QUICK)
    return "sweep.toml"


def stamps(result):
    return {path: path.stat().st_mtime_ns for cell in result.cells for path in Path(cell.run).rglob("*")}


def test_a_sweep_goes_on_past_a_failure_and_then_does_only_what_is_missing(line, reply, replay):
    Path("other").mkdir()
    Path("other/broken.toml").write_text(line.read_text())
    Path("other/line.py").write_text("raise RuntimeError('no motor')")
    rest = f"methods = ['best-of-n']\nmodels = ['{replay(reply('s.x - prev.x'))}']\nbaselines = ['native']"
    file = write(f"tasks = ['other/broken.toml', 'line.toml']\n{rest}")

    first = sweep(file, out="out", workers=1)
    assert [cell.status for cell in first.cells] == ["failed", "failed", "finished", "finished"] and not first.complete
    assert "no motor" in cell_error(Path("out"), read_cells(Path("out"))[0])
    searched, native = (rewardsmith.show(cell.run).best.confirmed for cell in first.cells[2:])
    assert searched.score == first.cells[2].score
    assert [seed.seed for seed in searched.per_seed] == [seed.seed for seed in native.per_seed]
    assert (rewardsmith.export(first.cells[2].run, out="export") / "reward.py").is_file()

    kept = {path: stamp for path, stamp in stamps(first).items() if "broken--" not in str(path)}
    Path("other/line.py").write_text(line.with_suffix(".py").read_text())
    with ThreadPoolExecutor() as threads:
        shards = list(threads.map(lambda part: sweep(file, out="out", workers=1, shard=part), ["0/2", "1/2"]))
    assert all(shard.complete and len(shard.cells) == 2 for shard in shards)
    last = sweep(file, out="out")
    assert kept.items() <= stamps(last).items()
    # The mended task is now the same as the line, and was trained by other workers in another order.
    assert [cell.score for cell in last.cells[:2]] == [cell.score for cell in last.cells[2:]]


def test_manual_cells_wait_each_for_its_own_reply_and_no_signal_is_a_result(line, cli, reply):
    file = write("tasks = ['line.toml']\nmethods = ['best-of-n']\nmodels = ['manual']\nrepeats = 2")
    done = cli("sweep", file, "--out", "out", "--workers", 1, "--json")
    prompts = sorted(Path("out").resolve().glob("cells/*/calls/*.prompt.md"))
    assert done.returncode == 3 and done.json["counts"] == {"waiting": 2}
    assert len(prompts) == 2 and all(str(path) in done.stderr for path in prompts)
    for path, terms in zip(prompts, ("s.x - prev.x", "prev.x - s.x"), strict=True):
        path.with_name(path.name.replace("prompt", "reply")).write_text(reply(terms))
    done = cli("sweep", file, "--out", "out", "--workers", 1, "--json")
    assert done.returncode == 0 and done.json["counts"] == {"finished": 1, "no-signal": 1}


def test_a_dry_run_times_each_task_once_and_keeps_nothing(line):
    said = []
    listener = type("Listener", (), {"say": staticmethod(said.append)})
    file = write("tasks = ['line.toml']\nmodels = ['openai/x']\nbaselines = ['native']\nrepeats = 5")
    Path(file).write_text(Path(file).read_text() + "[llm]\ninput_price = 0\noutput_price = 1000")
    ahead = estimate_sweep(file, out="out", workers=1, listener=listener)
    assert (ahead.to_do, ahead.llm_calls, ahead.env_steps) == (10, 5, 5 * 3 * 1024)
    assert ahead.usd == pytest.approx(ahead.output_tokens / 1000) and ahead.wall_seconds > 0
    assert said == ["Timing line"] and not Path("out").exists()


@pytest.fixture
def failing(line, monkeypatch):
    """Runs three cells, one at a time, each of which meets an error with this code. `tried` lists those that began."""

    def run(code):
        def open_cell(each, *_):
            run.tried.append(each.cell.repeat)
            raise rewardsmith.InputError(code, "The cause.")

        monkeypatch.setattr(runner, "MOST_AT_ONCE", 1)
        monkeypatch.setattr(runner, "open_cell", open_cell)
        return sweep(write("tasks = ['line.toml']\nmodels = ['manual']\nrepeats = 3"), out="out", workers=1)

    run.tried = []
    return run


def test_after_a_full_disk_no_more_cells_begin(failing):
    with pytest.raises(rewardsmith.InputError, match="The cause"):
        failing("disk-full")
    assert failing.tried == [0]


def test_a_refused_key_fails_the_models_other_cells_without_trying_them(failing):
    assert [(cell.status, cell.message) for cell in failing("not-authorised").cells] == [("failed", "The cause.")] * 3
    assert failing.tried == [0]


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_sigterm_leaves_resumable_cells_and_no_process(line):
    file = write("tasks = ['line.toml']\nmethods = []\nbaselines = ['native']\nrepeats = 3")
    Path(file).write_text(Path(file).read_text().replace("1024", "10_000_000"))
    command = [sys.executable, "-m", "rewardsmith", "sweep", file, "--out", "out", "--workers", "1"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        while process.poll() is None and not list(Path("out").glob("cells/*/candidates/native")):
            time.sleep(0.05)
        lists = Path(f"/proc/{process.pid}/task").glob("*/children")
        workers = [int(pid) for path in lists for pid in path.read_text().split()]
        process.send_signal(signal.SIGTERM)
        assert "Traceback" not in process.communicate(timeout=60)[1]
    assert process.returncode == 130
    assert {rewardsmith.show(run).status for run in Path("out/cells").iterdir()} == {"interrupted"}
    for pid in workers:
        with pytest.raises(ProcessLookupError):
            os.kill(pid, 0)
