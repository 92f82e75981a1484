"""A whole search from the command line, against a server that repeats the made-up key in all that it says."""

from pathlib import Path

import pytest

PASSWORD = "made-up-password-9876"
TELLTALE = """
import os

def make():
    print(dict(os.environ))
    raise RuntimeError(f"found {[value for value in os.environ.values() if 'made-up' in value]}")
"""


def leaks(*commands):
    """Where a secret is: in what the commands printed, or in any file of the project."""
    places = {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}
    places |= {tuple(done.args): (done.stdout + done.stderr).encode() for done in commands}
    return [place for place, content in places.items() if b"made-up-for" in content or PASSWORD.encode() in content]


@pytest.fixture(autouse=True)
def _secrets_in_more_places(line, server, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url.replace('//', f'//me:{PASSWORD}@')}/v1")
    monkeypatch.setenv("REWARDSMITH_CACHE", str(line.with_name("cache")))
    monkeypatch.setenv("MAKEFLAGS", f" -- OPENAI_API_KEY={server.key}")


def test_no_key_is_in_the_output_the_run_its_report_or_its_export(line, server, cli, reply):
    said = f"{server.key} {PASSWORD}"
    server.respond = lambda seen: seen.error(401, said)
    quick = ["--candidates", 1, "--set", "search.confirm_seeds=1", "--set", "critic.explore_steps=0", "--steps", 1024]
    refused = cli("run", line, "--model", "openai/stand-in", "--out", "run", *quick)
    assert "[key]" in refused.stderr and not leaks(refused)

    server.respond = lambda seen: seen.answer(f"{said}. " + reply("s.x - prev.x", f"# {said}"))
    resumed = cli("resume", "run", "--json")
    later = [cli("report", "run", "--out", "report.html"), cli("export", "run", "r1c1", "--out", "export")]
    assert "[key]" in Path("export/reward.py").read_text() and Path("report.html").is_file()
    assert not leaks(resumed, *later)


def test_an_env_that_tells_all_it_can_see_has_no_key_to_tell(line, cli):
    Path("telltale.py").write_text(TELLTALE)
    done = cli("run", line, "--env", "telltale.py:make", "--model", "openai/stand-in", "--out", "run")
    assert "found []" in done.stderr and not leaks(done)
