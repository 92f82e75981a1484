import re
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

import tomlkit

import rewardsmith

TUTORIAL = (Path(__file__).parents[2] / "docs/tutorial.md").read_text(encoding="utf-8")


def test_the_tutorial_works_as_written(tmp_path, monkeypatch, cli):
    monkeypatch.chdir(tmp_path)
    env, reply, train_with_sb3 = re.findall(r"```python\n(.*?)```", TUTORIAL, re.DOTALL)
    Path("puck.py").write_text(env)
    printed = {}
    for language, block in re.findall(r"```(sh|toml)\n(.*?)```", TUTORIAL, re.DOTALL):
        if language == "toml":
            task = tomlkit.parse(Path("task.toml").read_text())
            for key, value in tomllib.loads(block).items():
                task[key].update(value) if isinstance(value, dict) else task.update({key: value})
            Path("task.toml").write_text(tomlkit.dumps(task))
        for command in block.splitlines() if language == "sh" else ():
            done = cli(*shlex.split(command)[1:])
            printed[command.split()[1]] = done.stdout
            if awaited := re.search(r"reply: +(.+)", done.stderr):
                Path(awaited[1]).write_text(reply)
            assert done.returncode == (3 if awaited else 0), done.stderr
    assert re.search(r"^# reward_near = .*may be the env's reward", Path("task.toml").read_text(), re.MULTILINE)
    assert "loiter-pays" in printed["check"] and "equals the env's own reward" in printed["port"]
    run = rewardsmith.show("runs/puck")
    assert run.best.confirmed.success > 0.7 > run.native.success
    assert "'success': True" in subprocess.check_output([sys.executable, "-c", train_with_sb3], text=True)
