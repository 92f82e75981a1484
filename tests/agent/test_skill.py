"""The skill file, and the commands that it teaches."""

import re
from pathlib import Path

import typer

from rewardsmith.cli.main import app

SKILL = Path(__file__).parents[2] / "skills/rewardsmith/SKILL.md"


def test_it_has_the_formats_header_and_names_only_commands_and_flags_that_exist():
    header, body = SKILL.read_text().removeprefix("---\n").split("\n---\n", 1)
    keys = dict(line.split(": ", 1) for line in header.splitlines())
    assert keys["name"] == SKILL.parent.name and 0 < len(keys["description"]) <= 1024
    commands = typer.main.get_command(app).commands
    for name, rest in re.findall(r"`rewardsmith (\w+)([^`]*)`", body):
        assert set(re.findall(r"--[\w-]+", rest)) <= {flag for each in commands[name].params for flag in each.opts}


def test_its_steps_solve_a_task(line, cli):
    Path("a.py").write_text('"""Pay for nearness."""\n\ndef reward(s, prev):\n    return {"gain": s.x - 1}\n')
    Path("b.py").write_text("def reward(s, prev):\n    return s.y\n")
    assert "You have 1 round of up to 4 rewards" in cli("prompt", line, "--set", "model=agent").stdout
    done = cli("submit", line, "a.py", "b.py", "--json")
    first, second = done.json["candidates"]
    assert (done.returncode, first["idea"], first["why"], second["status"]) == (0, "Pay for nearness.", None, "refused")
    assert "`gain`" in done.json["feedback"]["r1c1"] and second["why"].startswith("The critic refused it: ")
    again = cli("submit", line, "a.py")
    assert again.returncode == 2 and "allows 1 round" in again.stderr
    confirmed = cli("confirm", done.json["run"], "--json").json
    assert (confirmed["status"], confirmed["best"]["confirmed"]["success"]) == ("finished", 1.0)
    assert cli("resume", done.json["run"], "--json").json["best"] == confirmed["best"]
