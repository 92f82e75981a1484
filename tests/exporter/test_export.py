"""An export, loaded where rewardsmith cannot be imported, against the episodes that its run stored."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import rewardsmith
from rewardsmith.data import episodes as store
from rewardsmith.exporter.package import copy_runtime
from rewardsmith.reward.program import total
from rewardsmith.reward.sandbox import GuardedReward
from rewardsmith.task.settings import SUITES

BLOCK = "import sys\nsys.modules['rewardsmith'] = None\nsys.path.insert(0, sys.argv[1])\n"
PLAY = """
import json
import numpy as np
from policy import Policy
from wrapper import make_env

env = make_env()
policy, played = Policy(env), []
for seed in json.loads(sys.argv[2]):
    (obs, _), actions, rewards, done = env.reset(seed=seed), [], [], False
    while not done:
        actions.append(policy(obs))
        obs, reward, terminated, truncated, info = env.step(actions[-1])
        assert obs in env.observation_space
        rewards.append(reward)
        done = terminated or truncated
    played.append({"actions": np.array(actions).tolist(), "rewards": rewards, "score": info["outcome"]["score"]})
print(json.dumps(played))
"""
# Imports each module of each export, and whatever its other files take from them. It prints the packages that came in.
IMPORT_ALL = """
import importlib, json, re
from pathlib import Path
import gymnasium, mujoco, numpy

def packages():
    return {name.partition(".")[0] for name in sys.modules} - sys.stdlib_module_names - {"_runtime", "__mp_main__"}

added = {}
for export in map(Path, sys.argv[1:]):
    if export.name != "None":
        import torch
    sys.path[0], before = str(export), packages()
    for file in export.glob("_runtime/**/*.py"):
        importlib.import_module(".".join(file.relative_to(export).with_suffix("").parts).removesuffix(".__init__"))
    for file in export.glob("*.py"):
        exec("\\n".join(re.findall("^from _runtime.*", file.read_text(), re.MULTILINE)), {})
    added[export.name] = sorted(packages() - before)
    for name in [name for name in sys.modules if name.startswith("_runtime")]:
        del sys.modules[name]
print(json.dumps(added))
"""
FLIP = """
from scipy import signal
MEMORY = {"most": 0.0}
def reward(s: Anything, prev, mem):
    gain = np.maximum(s.turn - mem.most, 0)
    mem.most = mem.most + gain
    return {"turn": gain, "air": 0.01 * s.airborne, "foot": 0.01 * s.foot_linvel[:, 2], "fell": -1.0 * s.terminated}
"""
CART = {
    "goal": "Balance.",
    "env": "CartPole-v1",
    "horizon": 30,
    "fields": {"angle": {"from": "env.state[2]"}},
    "measure": {"score": "-np.abs(s.angle)", "score_by": "mean"},
    "train": {"observe": ["angle", "obs"]},
}


def isolated(code, *arguments):
    done = subprocess.run([sys.executable, "-c", BLOCK + code, *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize(
    ("task", "source"),
    [
        ("line.toml", "def reward(s, prev):\n    return s.x - prev.x"),
        ("hopper-backflip", FLIP),
        (CART, "def reward(s):\n    return {'up': 1 - np.abs(s.angle), 'right': 0.01 * s.action}"),
    ],
    ids=["own file", "batch adapter", "discrete"],
)
def test_an_export_gives_the_actions_rewards_and_score_of_the_run(line, task, source):
    Path("mine.py").write_text(source)
    run = Path(rewardsmith.train(task, "mine.py", steps=4096, eval_episodes=4, critic={"explore_steps": 500}).run)
    out = rewardsmith.export(run, out="../export")
    stored = store.load(max(run.glob("candidates/reward/seed-0/stage-*/episodes.npz")))
    shutil.rmtree(run)
    line.with_name("line.py").unlink()
    reward = GuardedReward(source, list(stored[0].rows))
    paid = store.rescore(reward, stored, reward.reads)
    played = json.loads(isolated(PLAY, out, [episode.seed for episode in stored]))
    for episode, terms, again in zip(stored, paid, played, strict=True):
        np.testing.assert_array_equal(again["actions"], episode.rows["action"][1:])
        np.testing.assert_allclose(again["rewards"], total(terms), atol=1e-9)
        assert again["score"] == pytest.approx(episode.outcome.score)
    example = re.search(r"```python\n(.*?)```", (out / "README.md").read_text(), re.DOTALL)[1]
    assert "'score'" in isolated(example, out)


def test_every_kind_of_export_imports_with_nothing_but_its_own_files(tmp_path):
    exports = [tmp_path / str(suite) for suite in (None, *SUITES)]
    for export, suite in zip(exports, (None, *SUITES), strict=True):
        export.mkdir()
        copy_runtime(export, suite)
    assert json.loads(isolated(IMPORT_ALL, *exports)) == {export.name: [] for export in exports}
