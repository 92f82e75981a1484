import re
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import tomlkit

import rewardsmith

TUTORIAL = Path(__file__).parents[2] / "docs" / "tutorial.md"
DRAFT = '```toml\n[measure]\nsuccess = "s.x >= 1.0"\n\n[about]\ntaken = "steps that this env has taken"\n```'


def test_the_tutorial_works_as_written(tmp_path, monkeypatch, cli):
    monkeypatch.chdir(tmp_path)
    env, use_export = re.findall(r"```python\n(.*?)```", TUTORIAL.read_text(), re.DOTALL)
    Path("puck.py").write_text(env)
    for language, block in re.findall(r"```(sh|toml)\n(.*?)```", TUTORIAL.read_text(), re.DOTALL):
        if language == "toml":
            task = tomlkit.parse(Path("task.toml").read_text())
            for key, value in tomllib.loads(block).items():
                task[key].update(value) if isinstance(value, dict) else task.update({key: value})
            Path("task.toml").write_text(tomlkit.dumps(task))
        for command in block.splitlines() if language == "sh" else ():
            done = cli(*shlex.split(command)[1:])
            assert done.returncode == 0, done.stderr
    assert rewardsmith.show("runs/puck").best.confirmed.success > 0.7
    assert Path("puck-export/reward.py").exists()
    assert "'success': True" in subprocess.check_output([sys.executable, "-c", use_export], text=True)
    assert re.search(r"^# sparse_reward = .*may be the env's reward", Path("task.toml").read_text(), re.MULTILINE)


def test_every_field_that_init_offers_works_when_switched_on(line):
    goal = 'Go "right",\nfar. \\ {{ x }} é'
    path = rewardsmith.init("line.py:Line", out="tasks/new.toml", goal=goal)
    assert tomllib.loads(path.read_text(encoding="utf-8"))["goal"] == goal
    assert "taken" not in [field.name for field in rewardsmith.check(path).fields]
    path.write_text(
        re.sub(r"^# (\w+ = \{ from)", r"\1", path.read_text(encoding="utf-8"), flags=re.M), encoding="utf-8"
    )
    assert {"taken", "env_x"} <= {field.name for field in rewardsmith.check(path).fields}
    with pytest.raises(rewardsmith.InputError, match="exists already"):
        rewardsmith.init("line.py:Line", out=path)


def test_a_models_drafts_go_in_a_copy_and_leave_the_task_alone(line, replay):
    path = rewardsmith.init("line.py:Line", goal="Go right.")
    path.write_text(chosen := path.read_text().replace("# taken =", "taken ="))
    draft = rewardsmith.init("task.toml", model=replay(DRAFT.replace("s.x", "s.nowhere"), DRAFT))
    drafted = tomllib.loads(draft.read_text())
    assert path.read_text() == chosen and "# Observations:" in draft.read_text()
    assert drafted["measure"] == {"success": "s.x >= 1.0", "drafted": True}
    assert drafted["fields"]["taken"]["about"] == "steps that this env has taken"


def test_a_field_that_is_there_already_can_be_described_or_hidden(line):
    described = {"action": {"labels": ["push"]}, "x": {"hidden": True}}
    prompt = rewardsmith.prompt(line, fields=described)
    assert "[0] push" in prompt and "`x`" not in prompt
    with pytest.raises(rewardsmith.InputError, match="Give it `expr` or `from`"):
        rewardsmith.check(line, fields={"y": {"about": "nothing"}})


def test_doctor_names_a_key_without_showing_it(cli, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "made-up-secret-0123456789")
    done = cli("doctor", "--json")
    checks = {check["name"]: check for check in done.json["checks"]}
    assert done.returncode == 0 and "made-up-secret" not in done.stdout + done.stderr
    assert checks["install"]["status"] == checks["ANTHROPIC_API_KEY"]["status"] == "ok"
    assert all(check["remedy"] for check in checks.values() if check["status"] != "ok")


def test_doctor_reports_a_broken_install(cli, tmp_path, monkeypatch):
    (tmp_path / "stable_baselines3.py").write_text("raise ImportError('half installed')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    done = cli("doctor")
    assert done.returncode == 2 and re.search(r"broken +install .*half installed.*pip install", done.stdout)
