import json
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

PLAY = """
import json, sys
sys.modules["rewardsmith"] = None
sys.path.insert(0, sys.argv[1])
from policy import Policy
from wrapper import make_env
env, outcomes = make_env(), []
policy = Policy(env)
for seed in range(20):
    (obs, _), done = env.reset(seed=seed), False
    while not done:
        obs, _, terminated, truncated, info = env.step(policy(obs))
        done = terminated or truncated
    outcomes.append(info["outcome"]["success"])
print(json.dumps(sum(outcomes) / len(outcomes)))
"""
GOOD = 'def reward(s, prev):\n    return {"gain": s.x - prev.x, "goal": 1.0 * s.success}\n'


@pytest.fixture
def project(cases, tmp_path, monkeypatch):
    """Works in a copy of the case of this name."""

    def enter(name):
        monkeypatch.chdir(shutil.copytree(cases / "projects" / name, tmp_path / name))

    return enter


@pytest.fixture
def write(line):
    """Adds files to the line's project, beside a reward `good.py` that solves it."""

    def files(named):
        for name, text in named.items():
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_text(textwrap.dedent(text))

    files({"good.py": GOOD})
    return files


@pytest.fixture
def play(tmp_path):
    """An export's success, as a user gets it from another folder and without rewardsmith."""

    def success(export):
        done = subprocess.run([sys.executable, "-c", PLAY, export], cwd="/", capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    return success
