"""An export, loaded where rewardsmith cannot be imported, against the episodes that its run stored."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import rewardsmith
from rewardsmith.cli.text import run_summary
from rewardsmith.data import episodes as store
from rewardsmith.exporter import package
from rewardsmith.exporter.choice import best_policy, choose_candidate
from rewardsmith.exporter.package import copy_runtime
from rewardsmith.reward.program import total
from rewardsmith.reward.sandbox import GuardedReward
from rewardsmith.runs.folder import RunFolder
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
import gymnasium, mujoco, numpy, torch

def packages():
    return {name.partition(".")[0] for name in sys.modules} - sys.stdlib_module_names - {"_runtime", "__mp_main__"}

added = {}
for export in map(Path, sys.argv[1:]):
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


# Two exports of one project, as packages, beside the caller's own modules and id of the same names.
TOGETHER = """
import os, pickle
import gymnasium as gym
import pack.envs, speed
from slow.wrapper import make_env as slow
from fast.wrapper import make_env as fast

before = sys.path[:], os.getcwd(), gym.spec("Mine-v0")
envs = [slow(), fast(), slow(), gym.make(fast().spec), gym.make("Mine-v0")]
starts = [env.reset(seed=0)[0]["x"] for env in envs]
print([round(float(env.step([1.0])[0]["x"] - start) / 0.12, 3) for env, start in zip(envs, starts)])
assert before == (sys.path, os.getcwd(), gym.spec("Mine-v0")) and sys.modules["speed"] is speed
apart = gym.vector.AsyncVectorEnv([slow, fast], context="forkserver")
start = apart.reset(seed=0)[0]["x"]
obs, *_, info = apart.step([[1.0], [1.0]])
assert ((obs["x"] - start) / 0.12).round(3).tolist() == [0.5, 1.0]
assert [gear.name for gear in info["gear"]] == ["LOW", "LOW"]
pickle.dump(info["gear"][1], open("sent", "wb"))
apart.close()
"""
PACK = """
import enum
import gymnasium
from line import Line
from . import unit

class Mine(Line):
    class Gear(enum.Enum):
        LOW = 0

    def step(self, action):
        import speed
        return *super().step([action[0] * speed.SPEED * unit.ONE])[:4], {"gear": self.Gear.LOW}

gymnasium.register("Mine-v0", Mine)
"""
NOISY = """
import os
from line import Line

class Mine(Line):
    def step(self, action):
        return super().step(action + os.urandom(1)[0] / 2550)
"""
TRAINER = """
def train(make_env, steps, seed):
    env = make_env()
    env.reset(seed=seed)
    for _ in range(5):
        env.step(env.action_space.sample())
    return lambda obs: [0.9]
"""
# It has files of its own, and the env opens one of its own only after the trainer has made it.
WITH_FILES = """
import json, os
import algo

def train(make_env, steps, seed):
    assert not os.path.exists("checkpoint.zip") and json.load(open("config.json"))
    open("demos.npy", "rb").close()
    make_env(level="hard.txt")
    algo.train(make_env, steps, seed)
    return lambda obs: json.load(open("action.json"))
"""
LEVELS = """
from line import Line

def make(level=None):
    return level and open(level).close() or Line()
"""
LISTS = """
import os
from line import Line

class Mine(Line):
    def step(self, action):
        return super().step(action * ("marker" in os.listdir(os.path.dirname(__file__))))
"""
QUICK = {"steps": 1024, "eval_episodes": 4, "critic": {"explore_steps": 0}}
GAIN = "def reward(s, prev):\n    return s.x - prev.x"


def isolated(code, *arguments, cwd=None):
    command = [sys.executable, "-c", BLOCK + code, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, cwd=cwd)
    assert done.returncode == 0, done.stderr
    return done.stdout


def example(export, heading):
    return re.search(rf"## {heading}\n.*?```python\n(.*?)```", (export / "README.md").read_text(), re.DOTALL)[1]


def report(export):
    return json.loads((export / "export.json").read_text())["report"]


@pytest.fixture
def mean_returns(monkeypatch, capsys):
    """Each `ep_rew_mean` that the training in an export's README logs, on one env in place of four."""
    import torch

    def train(export):
        monkeypatch.chdir(export)
        monkeypatch.syspath_prepend(export)
        exec(example(export, "Train").replace("n_envs=4", "n_envs=1"), {"__name__": "__main__"})
        return set(re.findall(r"ep_rew_mean +\| (\S+)", capsys.readouterr().out))

    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield train
    torch.set_num_threads(threads)
    sys.modules.pop("wrapper", None)


def trained(source=GAIN, task="line.toml", **settings):
    Path("reward.py").write_text(source)
    return Path(rewardsmith.train(task, "reward.py", **QUICK | settings).run)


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
    assert "'score'" in isolated(example(out, "Play"), out)
    assert (out / "policy.onnx").is_file() and not (out / "_runtime").exists()


def test_the_export_of_every_suite_imports_with_nothing_but_its_own_files(tmp_path):
    exports = [tmp_path / suite for suite in SUITES]
    for export, suite in zip(exports, SUITES, strict=True):
        export.mkdir()
        copy_runtime(export, suite)
    assert json.loads(isolated(IMPORT_ALL, *exports)) == {export.name: [] for export in exports}


def test_the_readme_trains_on_the_new_reward_and_runs_the_onnx_policy(line, mean_returns):
    rules = {"effort": {"value": "np.abs(s.action[:, 0])", "better": "lower"}}
    run = trained("def reward(s):\n    return 3.0 + 0 * s.x", rules=rules, episode={"ignore_termination": True})
    out = rewardsmith.export(run, out="mine")
    assert report(out)["rules"].keys() == report(out)["in_run"]["rules"].keys() == {"effort"}
    assert ", effort " in report(out)["text"].splitlines()[0]
    onnx = example(out, "ONNX") + "from policy import Policy\nprint(session.run(None, inputs)[0][0] - Policy(env)(obs))"
    assert abs(float(isolated(onnx, out, cwd=out).splitlines()[-1].strip("[]"))) < 1e-5
    assert mean_returns(out) == {"60"}


def test_a_masked_env_is_played_and_trained_on_with_legal_actions_only(cases, tmp_path, monkeypatch, mean_returns):
    monkeypatch.chdir(shutil.copytree(cases / "projects/masked-actions", tmp_path / "jobs"))
    out = rewardsmith.export(trained("def reward(s):\n    return 2.0 + 0 * s.wait", "task.toml"), out="mine")
    assert report(out)["lost"] == 0 and "`masks`" in (out / "README.md").read_text()
    assert mean_returns(out) == {"12"}  # The env raises on an illegal action.


def test_exports_are_packages_that_share_no_module_or_id_with_one_another_or_the_caller(line):
    Path("pack").mkdir()
    for name, text in {"pack/__init__": "", "pack/unit": "ONE = 1", "pack/envs": PACK, "speed": "SPEED = 1"}.items():
        Path(f"{name}.py").write_text(text)
    fast = rewardsmith.export(trained(env="pack/envs.py:Mine"), out="fast")
    shutil.copytree(fast, "slow")
    Path("slow/task/speed.py").write_text("SPEED = 0.5")
    Path("speed.py").write_text("SPEED = 0.25")
    assert json.loads(isolated(TOGETHER, ".")) == [0.5, 1.0, 0.5, 1.0, 0.25]
    assert isolated("import fast.wrapper, pickle\nprint(pickle.load(open('sent', 'rb')).name)", ".") == "LOW\n"


def test_an_env_that_plays_no_seed_twice_alike_is_compared_side_by_side(line):
    Path("noisy.py").write_text(NOISY)
    run = trained(env="noisy.py:Mine", sim="generic")
    assert report(rewardsmith.export(run, out="mine"))["compared_steps"] > 0


def test_a_wrapper_that_pays_otherwise_than_training_is_not_written(tmp_path, monkeypatch):
    monkeypatch.setattr(package, "standalone", lambda code: code.replace("prev.x", "s.x"))
    with pytest.raises(rewardsmith.InputError, match="At step 1 of episode 1, `reward_terms`") as refusal:
        rewardsmith.export(Path(__file__).parents[1] / "stored/run-format-4", out=tmp_path / "mine")
    assert refusal.value.code == "export-differs" and not (tmp_path / "mine").exists()


def test_the_envs_own_reward_is_passed_through(line):
    run = rewardsmith.run(line, model="builtin", start_from="native", candidates=1, confirm_seeds=1, **QUICK).run
    out = rewardsmith.export(run, "start", out="mine")
    assert not (out / "reward.py").exists() and "The reward is the env's own" in report(out)["text"]
    (played,) = json.loads(isolated(PLAY, out, [0]))
    assert played["rewards"] == [action for (action,) in played["actions"]]


def test_a_run_of_the_users_own_trainer_is_exported_without_a_policy_or_that_trainer(line):
    Path("loop.py").write_text(TRAINER)
    out = rewardsmith.export(trained(trainer="loop.py:train"), out="mine")
    files = {path.name for path in out.rglob("*") if path.is_file()}
    assert files == {"README.md", "export.json", "reward.py", "wrapper.py", "line.py"}
    assert "has no policy" in report(out)["text"] and "4 of the run's 4 stored episodes" in report(out)["text"]
    assert (report(out)["success"], report(out)["policy"], report(out)["in_run"]["success"]) == (None, None, 1.0)
    assert "'score'" in isolated(example(out, "Play"), out)


def test_what_only_the_trainer_used_is_left_out_and_may_change(line):
    Path("mine").mkdir()
    files = {"mine/loop.py": WITH_FILES, "mine/algo.py": TRAINER, "config.json": "1", "action.json": "[0.9]"}
    for name, text in {**files, "levels.py": LEVELS, "hard.txt": "", "demos.npy": ""}.items():
        Path(name).write_text(text)
    os.truncate("demos.npy", 2**25 + 1)
    run = trained(env="levels.py:make", trainer="mine/loop.py:train")
    Path("demos.npy").write_text("other")
    out = rewardsmith.export(run, out="out")
    assert {path.name for path in (out / "task").rglob("*")} == {"levels.py", "line.py", "hard.txt"}
    project = json.loads((out / "export.json").read_text())["project"]
    assert (project["roots"], project["too_large"]) == (["."], {})


def test_the_trainer_of_a_bundled_task_works_beside_its_file_and_leaves_no_path_in_the_export(line):
    pytest.importorskip("minigrid")
    Path("config.json").write_text("{}")
    Path("loop.py").write_text(
        TRAINER.replace("return lambda obs: [0.9]", "return open('config.json') and (lambda _: 1)")
    )
    settings = {"trainer": "loop.py:train", "horizon": 5, "sim": "generic"}
    out = rewardsmith.export(trained("def reward(s):\n    return s.step", "minigrid-doorkey", **settings), out="out")
    assert [path.name for path in (out / "task").rglob("*")] == ["gridworld.py"]
    project = json.loads((out / "export.json").read_text())["project"]
    assert project["roots"] == ["."] and project["self_contained"]


def test_another_trainer_for_confirmation_is_named(tmp_path):
    run = shutil.copytree(Path(__file__).parents[1] / "stored/run-format-4", tmp_path / "run")
    assert "Confirmed with" not in run_summary(rewardsmith.show(run))
    header = json.loads((run / "run.json").read_text())
    header["task"]["search"]["confirm_with"] = "sb3"
    (run / "run.json").write_text(json.dumps(header))
    assert (summary := rewardsmith.show(run)).confirmed_with == "sb3"
    assert re.search("Confirmed with +sb3", run_summary(summary))
    candidate = choose_candidate(folder := RunFolder(run), None)
    said = package.report(folder, candidate, best_policy(folder, candidate), None, [])
    assert said["confirmed_with"] == "sb3" and " by sb3, which was not the search's trainer" in said["text"]


def test_an_export_without_a_policy_must_replay_the_stored_episodes(line):
    for name, text in {"loop.py": TRAINER, "lists.py": LISTS, "marker": ""}.items():
        Path(name).write_text(text)
    with pytest.raises(rewardsmith.InputError, match="only 0 of the run's 4 stored episodes"):
        rewardsmith.export(trained(env="lists.py:Mine", trainer="loop.py:train"), out="mine")


def test_a_policy_that_has_gone_from_the_run_is_missed(tmp_path):
    run = shutil.copytree(Path(__file__).parents[1] / "stored/run-format-4", tmp_path / "run")
    for policy in run.rglob("policy.npz"):
        policy.unlink()
    with pytest.raises(rewardsmith.InputError, match=r"policy\.npz is missing"):
        rewardsmith.export(run, out=tmp_path / "mine")


@pytest.mark.opt_in
@pytest.mark.parametrize("env", ["line.py:Line", "toys.py:Market", "CartPole-v1"])
def test_a_recurrent_model_is_loaded_by_the_readme_and_acts_as_in_the_run(line, env):
    shutil.copy(Path(__file__).with_name("toys.py"), ".")
    task = {"goal": "Any.", "env": env, "horizon": 8, "measure": {"score": "1.0 * s.step"}}
    run = trained("def reward(s):\n    return 0.1 * s.step", task, trainer="sb3", algo="recurrent_ppo", steps=256)
    out = rewardsmith.export(run, out="mine")
    assert not (out / "policy.py").exists() and (out / "vecnormalize.pkl").is_file()
    stored = store.load(run / report(out)["policy"] / "episodes.npz")[0]
    code = example(out, "The trained model").replace("seed=0", f"seed={stored.seed}")
    played = isolated(code + "print(info['outcome']['native_return'])", out, cwd=out)
    assert float(played.split()[-1]) == pytest.approx(stored.outcome.native_return, rel=1e-5)


@pytest.mark.parametrize("task", ["line.toml", CART], ids=["continuous", "discrete"])
def test_our_sacs_policy_is_exported_and_acts_the_same_in_onnx(line, task):
    out = rewardsmith.export(trained("def reward(s):\n    return 0.1 * s.step", task, algo="sac", steps=64), out="mine")
    compared = "from policy import Policy\nprint(float(abs(session.run(None, inputs)[0] - Policy(env)(obs)).max()))"
    assert float(isolated(example(out, "ONNX") + compared, out, cwd=out).splitlines()[-1]) < 1e-5
