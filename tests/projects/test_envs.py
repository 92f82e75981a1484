"""Envs that share a simulator, keep statistics, raise now and then, or have awkward sizes."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import rewardsmith
from rewardsmith.api.inputs import resolve
from rewardsmith.envs.make import complete_task, make_task_env
from rewardsmith.envs.play import play as play_episodes

QUICK = {"steps": 3072, "critic": {"explore_steps": 0}}
NOISY = """
import os, random
import numpy as np
from line import Line

RNG, ROBOT = np.random.default_rng(0), [0.0]

class Mine(Line):
    def __init__(self):
        super().__init__()
        self.rng, self.episodes = np.random.default_rng(), 0

    def reset(self, **options):
        self.episodes += 1
        ROBOT[0] = 0.0
        return super().reset(**options)

    def step(self, action):
        ROBOT[0] += float(action[0])
        return super().step(action + 0.1 * ({}))
"""
WRAPPED = """
import gymnasium as gym
import numpy as np
from line import Line

def flat():
    return gym.wrappers.FlattenObservation(Line())

def normalised():
    return gym.wrappers.NormalizeObservation(flat())

class Centred(gym.Wrapper):
    total, count = None, 0

    def seen(self, obs):
        self.total, self.count = obs + (0 if self.total is None else self.total), self.count + 1
        return obs - self.total / self.count

    def reset(self, **options):
        obs, info = self.env.reset(**options)
        return self.seen(obs), info

    def step(self, action):
        obs, *rest = self.env.step(action)
        return self.seen(obs), *rest

class Patient(Centred):
    def seen(self, obs):
        centred = super().seen(obs)
        return obs if self.count < 100 else centred

def patient():
    return Patient(flat())

def centred():
    return Centred(flat())

class Levels(gym.ObservationWrapper):
    level = 0

    def reset(self, **options):
        self.level += 1
        return super().reset(**options)

    def observation(self, obs):
        return obs + self.level % 3

def levels():
    return Levels(flat())
"""
X = {"x": {"from": "env.x"}}


def settled(line, **settings):
    with resolve(line, settings) as resolved:
        return complete_task(resolved.task)


def test_copies_that_move_one_robot_get_a_process_each_and_cannot_do_the_impossible(project):
    project("shared-robot")
    result = rewardsmith.train(
        "task.toml", "reward.py", steps=3072, envs=4, eval_episodes=8, critic={"explore_steps": 0}
    )
    assert (result.sim, result.success) == ("processes", 0.0) and 0.5 < result.score < 0.91
    twice = "from wrapper import make_env\nmake_env().close()\nfirst = make_env()\nprint('one')\nmake_env()"
    export = rewardsmith.export(result.run, out="mine")
    done = subprocess.run([sys.executable, "-c", twice], cwd=export, capture_output=True, text=True)
    assert done.stdout == "one\n" and "share a simulator" in done.stderr


@pytest.mark.parametrize(
    ("noise", "sim"),
    [
        ("np.random.normal() + random.random()", "generic"),
        ("RNG.normal()", "generic"),
        ("self.rng.normal()", "generic"),
        ("self.episodes % 3", "generic"),
        ("ROBOT[0]", "processes"),
        ("ROBOT[0] + self.rng.normal()", "processes"),
        ("ROBOT[0] + os.urandom(1)[0] / 255", "processes"),
    ],
)
def test_shared_state_is_told_from_randomness(line, write, noise, sim):
    write({"mine.py": NOISY.format(noise)})
    assert settled(line, env="mine.py:Mine").train.sim == sim


def test_copies_that_share_a_file_are_refused(line, write, tmp_path):
    shares = f"""
    import numpy as np
    from line import Line

    class Mine(Line):
        def reset(self, **options):
            self.robot = np.memmap({str(tmp_path / "robot")!r}, float, "r+")
            self.robot[0] = 0.0
            return super().reset(**options)

        def step(self, action):
            self.robot[0] += action[0]
            return super().step(self.robot / 10)
    """
    (tmp_path / "robot").write_bytes(bytes(8))
    write({"mine.py": shares})
    with pytest.raises(rewardsmith.InputError, match="even from separate processes"):
        settled(line, env="mine.py:Mine")


def test_copies_in_processes_play_as_they_do_in_one_and_draw_different_numbers(line, write):
    def played(env, sim):
        task_env = make_task_env(settled(line, env=env, sim=sim), 3)
        episodes = play_episodes(task_env, [5, 5, 5, 6], lambda *_: np.ones((3, 1), np.float32), "")
        task_env.sim.close()
        return [episode.rows["x"].tolist() for episode in episodes]

    assert played("line.py:Line", "processes") == played("line.py:Line", "generic")
    write({"mine.py": NOISY.format("RNG.normal()")})
    first, second, *_ = played("mine.py:Mine", "processes")
    assert first != second


@pytest.mark.parametrize("make", ["normalised", "centred", "patient"])
def test_a_wrapper_with_running_statistics_shows_the_same_whatever_was_played_before(line, write, make):
    write({"mine.py": WRAPPED})
    task_env = make_task_env(settled(line, env=f"mine.py:{make}", fields=X), 1)

    def episode(push):
        return play_episodes(task_env, [0], lambda *_: np.full((1, 1), push, np.float32), "")[0].rows["obs"]

    first, *_, again = map(episode, [0.5, *[-1.0] * 6, 0.5])
    np.testing.assert_array_equal(first, again)
    unseeded = [make_task_env(task_env.task, 1) for _ in range(2)]
    for each in unseeded:
        each.reset(None)
    assert unseeded[0].state.x != unseeded[1].state.x


def test_a_wrapper_that_counts_episodes_is_left_to_count(line, write):
    write({"mine.py": WRAPPED})
    assert settled(line, env="mine.py:levels", fields=X).probed.wrapper_state == {}


def test_a_normalised_env_is_evaluated_and_exported_as_it_was_trained(project, play, tmp_path):
    project("obs-scale")
    wrapped = "\ndef make():\n    return gym.wrappers.NormalizeObservation(Line(offset=50.0))"
    Path("line.py").write_text(Path("line.py").read_text() + wrapped)
    Path("close.py").write_text("def reward(s):\n    return -np.abs(s.gap)")
    result = rewardsmith.train("task.toml", "close.py", env="line.py:make")
    assert result.success == 1.0 == play(rewardsmith.export(result.run, out=tmp_path / "export"))


@pytest.mark.parametrize(
    ("case", "reward", "settings"),
    [
        ("obs-scale", "native", {"env_kwargs": {"offset": 5e6}}),
        ("obs-scale", "native", {"env_kwargs": {"scale": 1e-6}, "trainer": "population"}),
        ("wide-action", "good.py", {}),
        ("inner-time-limit", "good.py", {}),
    ],
)
def test_awkward_sizes_and_limits_are_learnt(project, case, reward, settings):
    project(case)
    assert rewardsmith.train("task.toml", reward, **settings).success == 1.0


@pytest.mark.parametrize("observe", [[], ["obs"]])
def test_an_export_scales_observations_as_training_did(project, play, tmp_path, observe):
    project("obs-scale")
    Path("close.py").write_text("def reward(s):\n    return -np.abs(s.gap)")
    run = rewardsmith.train("task.toml", "close.py", env_kwargs={"offset": 5e6}, observe=observe).run
    assert play(rewardsmith.export(run, out=tmp_path / "export")) == 1.0


def test_a_limit_that_the_env_keeps_itself_is_named(line, write):
    cuts = "class Mine(Line):\n    def step(self, a):\n        o, r, t, _, i = super().step(a)\n"
    cuts += "        self.n += 1\n        return o, r, t, self.n == 5, i\n"
    cuts += "    def reset(self, **options):\n        self.n = 0\n        return super().reset(**options)"
    write({"mine.py": f"from line import Line\n{cuts}"})
    with pytest.raises(rewardsmith.InputError, match=r"`horizon` is 20, but .* after 5 steps"):
        rewardsmith.check(line, env="mine.py:Mine")


def test_a_rare_exception_costs_its_episode_and_is_counted(project):
    project("rare-crash")
    run = rewardsmith.run("task.toml", model="builtin", candidates=3)
    assert run.status == "finished" and run.best.confirmed.success > 0.9 and run.spent.lost_episodes > 0
    assert any("lost to an exception" in warning and "solver did not converge" in warning for warning in run.warnings)


def test_an_exception_in_reset_costs_only_that_start(line, write):
    raises = "class Mine(Line):\n    def reset(self, **options):\n        started = super().reset(**options)\n"
    write({"mine.py": f"from line import Line\n{raises}        assert self.x < 0.097\n        return started"})
    result = rewardsmith.train(line, "good.py", env="mine.py:Mine", **QUICK)
    assert result.success == 1.0 and result.lost_episodes > 0
    checked = rewardsmith.check(line, env="mine.py:Mine", eval_episodes=300, critic={"explore_steps": 0})
    assert "lost to an exception" in checked.warnings[-1]


def test_frequent_exceptions_stop_the_run_and_it_says_how_to_keep_its_replies(line, reply, replay):
    model = replay(reply('{"right": s.x - prev.x, "done": 1.0 * s.success}'), reply('{"left": prev.x - s.x}'))
    settings = {"candidates": 2, "critic": {"screen": "off", "explore_steps": 0}}
    with pytest.raises(rewardsmith.InputError, match=r"(?s)on fire.*limit is 5%.*--model replay/") as stop:
        rewardsmith.run(line, model=model, env_kwargs={"break_after": 250}, out="broken", **settings)
    advised = stop.value.message.partition("--model ")[2].partition("`")[0]
    assert rewardsmith.run(line, model=advised, **settings).best.confirmed.success == 1.0


def test_only_the_native_baseline_needs_the_envs_reward_to_be_a_number(project):
    project("vector-reward")
    assert rewardsmith.check("task.toml", "reward.py", critic={"explore_steps": 1000}).ok
    with pytest.raises(rewardsmith.InputError, match=r"`native` needs .* one finite number"):
        rewardsmith.train("task.toml", "native", steps=1024)


def test_an_observation_of_the_wrong_shape_is_traced_to_its_call(project):
    project("short-window")
    with pytest.raises(rewardsmith.InputError, match=r"reset\(\).*shape \(0,\).*\(4,\)"):
        rewardsmith.check("task.toml", "reward.py")
