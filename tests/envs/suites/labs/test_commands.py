"""Every command on a suite's task, with workers in another interpreter, against the mocks."""

import json
import shutil
import sys
import tomllib
import venv

import pytest

import rewardsmith
from rewardsmith import InputError

GAP = "np.abs(s.puck_pos[:, 0] - s.goal)"
CLOSER = '{"closer": prev.gap - s.gap, "count": 0.001 * mem.steps, "there": 5.0 * s.success}'
REWARD = f'MEMORY = {{"steps": 0}}\n\ndef reward(s, prev, mem):\n    mem.steps = mem.steps + 1\n    return {CLOSER}\n'
OWN = """import gymnasium as gym
from toy_lab import config

gym.register("My-Toy", "isaaclab.envs:ManagerBasedRLEnv", kwargs={"env_cfg_entry_point": config})
"""


@pytest.fixture(scope="module")
def task(mock_python, tmp_path_factory):
    folder = tmp_path_factory.mktemp("lab project")
    (folder / "own.py").write_text(OWN)
    (folder / "reward.py").write_text(REWARD)
    (folder / "task.toml").write_text(f"""
goal = "Bring the puck to the goal."
env = "isaaclab:own.py:My-Toy"
horizon = 15
fields = {{ goal = {{ from = "env.goal" }}, gap = "{GAP}" }}
measure = {{ success = "s.gap < 0.05", score = "-s.gap", score_by = "last" }}
episode = {{ end_on = ["success"] }}
train = {{ steps = 6000, eval_episodes = 8, envs = 16, rollout = 32 }}
search = {{ rounds = 2, candidates = 2, confirm_seeds = 1, workers = 1, clips = 0 }}
sandbox = {{ python = '{mock_python}' }}
""")
    return folder / "task.toml"


@pytest.fixture(scope="module")
def run(task, reply, replay):
    away = reply('{"away": s.gap - prev.gap}')
    model = replay(f"```python\n{REWARD}```", away, reply('{"near": -s.gap}'), reply('{"far": s.gap}'))
    rewardsmith.run(task, out=task.parent / "run", model=model)
    return task.parent / "run"


def test_init_writes_a_task_that_names_the_scene_and_the_interpreter(mock_python, tmp_path, cli):
    done = cli("init", "mjlab:Toy", "--python", mock_python, "--out", tmp_path / "task.toml")
    assert done.returncode == 0, done.stderr
    text = (tmp_path / "task.toml").read_text()
    assert tomllib.loads(text)["sandbox"] == {"python": str(mock_python)} and "horizon = 20" in text
    assert "puck_quat (N, 4)" in text and '# goal = { from = "env.goal"' in text and "reset_buf" not in text


def test_check_gives_no_verdict_that_needs_a_replay(task, tmp_path):
    (tmp_path / "idle.py").write_text('def reward(s):\n    return {"alive": 1.0 + s.gap}\n')
    checked = rewardsmith.check(task, tmp_path / "idle.py")
    assert checked.sim == "isaaclab" and not (checked.findings or checked.warnings or checked.screened_out)
    reasons = {entry["code"]: entry["reason"] for entry in checked.not_checked}
    assert reasons.keys() == {"idle-pays", "early-end-pays", "loiter-pays", "farmable", "misranks"}
    assert all("replay" in reason for reason in reasons.values())


def test_a_guide_is_played_although_no_start_can_be_replayed(task, tmp_path):
    (tmp_path / "guide.py").write_text(
        "def guide(s):\n    return np.ones_like(s.action) * 10 * (s.goal - s.puck_pos[:, 0])[:, None]\n"
    )
    checked = rewardsmith.check(task, task.parent / "reward.py", guide=tmp_path / "guide.py")
    assert checked.ok and checked.guide.kept and checked.guide.success > checked.baselines["random"].success + 0.5


def test_a_search_finds_the_sound_reward_and_then_screens_out_the_opposite(run):
    candidates = {candidate.id: candidate for candidate in rewardsmith.show(run).candidates}
    assert candidates["r1c1"].success > candidates["r1c2"].success + 0.5
    assert [finding.code for finding in candidates["r2c2"].findings][:1] == ["misranks"]


def test_clips_have_series_and_say_why_there_is_no_video(run):
    clips = rewardsmith.clips(run, "r1c1")["r1c1"]
    assert "isaaclab cannot replay" in clips.why_no_video and clips.clips and not clips.clips[0].video


def test_sb3_trains_on_it_too(task, tmp_path):
    trained = rewardsmith.train(task, task.parent / "reward.py", out=tmp_path / "run", trainer="sb3", seeds=1)
    assert trained.success > 0.5


INSTALLED = """
import json, sys, torch, gymnasium as gym, toy_lab, isaaclab_tasks.utils
from policy import Policy
from wrapper import install, make_env

config = toy_lab.config()
config.scene.num_envs = 3
env = install(gym.make("Toy-Managed", cfg=config, disable_env_checker=True))
bare, steps = env.unwrapped, []
env.reset()
for step in range(40):
    if step == 20:
        bare.reset(torch.tensor([2]))
    x, goal = bare.x.clone(), bare.goal.clone()
    obs, reward, terminated, truncated, extras = env.step(torch.tensor([[0.7], [-1.0], [0.0]]))
    row = dict(x=x, goal=goal, obs=obs["policy"][:, 0], reward=reward, terminated=terminated, truncated=truncated)
    steps.append({key: value.tolist() for key, value in {**row, **extras["reward_terms"]}.items()})
env.close()
env, outcomes = make_env(8), []
policy = Policy(env)
for _ in range(30):
    outcomes += env.step(policy())[-1]["outcomes"].values()
print(json.dumps([steps, [outcome["success"] for outcome in outcomes]]))
"""


def test_an_export_pays_its_reward_in_the_simulators_own_env(run, mock_python, script, tmp_path):
    copy = shutil.copytree(run, tmp_path / "moved")
    out = rewardsmith.export(copy, "r1c1", out=tmp_path / "export")
    steps, successes = json.loads(script(mock_python, INSTALLED, out))
    assert sum(successes) > len(successes) / 2
    for env, push in enumerate((0.07, -0.1, 0.0)):
        age = 0
        for at, step in enumerate(steps):
            age = 1 if (at, env) == (20, 2) else age + 1
            x, goal = step["x"][env], step["goal"][env]
            gap = abs(x + push - goal)
            assert step["reward"][env] == pytest.approx(abs(x - goal) - gap + 0.001 * age + 5 * (gap < 0.05), abs=1e-5)
            assert step["terminated"][env] == (gap < 0.05 or x + push < -1) and step["truncated"][env] == (age == 15)
            if step["terminated"][env] or step["truncated"][env]:
                age = 0
                assert 0 <= step["obs"][env] < 0.1
    assert all(any(step["terminated"][env] for step in steps) for env in (0, 1))


@pytest.mark.skipif(sys.platform == "win32", reason="uses shell scripts")
def test_an_unfit_interpreter_is_refused_with_the_remedy(task, tmp_path):
    venv.create(tmp_path / "bare", symlinks=True)
    for name, body in {"old": "echo rewardsmith: 3 8", "other": "echo no >&2"}.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / name).chmod(0o755)
    for path, said in {
        "nowhere": "cannot be run: No such file",
        "bare": "cannot be run: Permission denied.*VENV/bin/python",
        "bare/bin/python": "bare/bin/python -m pip install numpy scipy gymnasium torch stable-baselines3",
        "old": r"Python 3\.8\. Workers need 3\.11",
        "other": "did not run our script.*It said: no",
    }.items():
        with pytest.raises(InputError, match=said):
            rewardsmith.check(task, **{"sandbox.python": tmp_path / path})
