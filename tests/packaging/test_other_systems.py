"""Linux with what macOS and Windows lack hidden. It shows that our calls are guarded, and nothing of those systems."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = [pytest.mark.opt_in, pytest.mark.parametrize("platform", ["darwin", "win32"])]
HERE = Path(__file__).parent


@pytest.fixture
def elsewhere(platform, monkeypatch):
    monkeypatch.setenv("STAND_IN_PLATFORM", platform)
    monkeypatch.setenv("PYTHONPATH", str(HERE / "elsewhere"), prepend=os.pathsep)
    # As on Windows, a file that is opened with no encoding is not UTF-8.
    for name, value in {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}.items():
        monkeypatch.setenv(name, value)


def test_every_call_exists_by_the_type_stubs_of_that_system(platform, tmp_path):
    command = [sys.executable, "-m", "mypy", "--platform", platform, "--cache-dir", tmp_path]
    done = subprocess.run(command, cwd=HERE.parents[1], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


def test_doctor_names_the_barriers_that_are_left(elsewhere, cli):
    done = cli("doctor", "--json")
    [barriers] = [check for check in done.json["checks"] if check["name"] == "barriers"]
    assert done.json["ok"] and barriers["status"] == "absent"
    assert barriers["detail"].startswith("limits a worker's secrets, deadline, but not its memory, writes, network")


def test_a_search_stops_bad_rewards_and_ends_in_a_report_and_an_export(elsewhere, line, cli, reply, tmp_path):
    line.write_bytes(line.read_bytes().replace(b"Move right", "Move \N{RIGHTWARDS ARROW}".encode()))
    replies = tmp_path / "replies"
    replies.mkdir()
    sound = '{"progrès": s.x - prev.x, "arrived": 1.0 * (s.x >= 1.0)}'
    for number, terms in enumerate([sound, "np.save('x', s.x)", "sum(range(10**12))"]):
        (replies / f"{number}.md").write_bytes(reply(terms).encode())
    settings = ["search.repairs=0", "search.confirm_seeds=1", "sandbox.stall_seconds=20"]
    flags = ["--model", f"replay/{replies}", "--candidates", 3, *(f"--set={setting}" for setting in settings)]
    done = cli("run", line, "--out", "run", *flags, "--json")
    assert done.returncode == 0, done.stderr
    assert done.json["best"]["confirmed"]["success"] > 0.5
    assert [each["findings"][0]["code"] for each in done.json["candidates"][1:]] == ["forbidden", "timeout"]
    for command in (["show"], ["report", "--out", "report.html"], ["export", "--out", "export"]):
        assert cli(*command, "run").returncode == 0
    assert "\N{RIGHTWARDS ARROW}" in Path("report.html").read_text(encoding="utf-8")
    assert "progrès" in Path("export/reward.py").read_text(encoding="utf-8")
