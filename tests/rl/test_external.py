"""A trainer of the user's, in this process: the env that it is given, and what is made of its policy."""

import sys
import textwrap
import zipfile
from dataclasses import replace
from pathlib import Path

import pytest

from rewardsmith.data import episodes
from rewardsmith.errors import InputError
from rewardsmith.reward.spec import RewardSpec

EXAMPLES = Path(__file__).parents[2] / "examples/trainers"
HEAD = """
import gymnasium as gym
import numpy as np

def play(env, steps, act=lambda env: np.ones(1)):
    env.reset()
    for _ in range(steps):
        if any(env.step(act(env))[2:4]):
            env.reset()

def train(make_env, steps, seed):
"""
FIRST_LINE = HEAD.count("\n") + 1
RIGHT = "play(make_env(), steps)\nreturn lambda obs: np.ones(1)"
MASKED = {"env": "known.py:Masked", "env_kwargs": {"kind": "discrete"}}
LEGAL = "play(make_env(), steps, lambda env: env.action_masks().argmax())\n"


@pytest.fixture
def own(describe, train, line):
    """Trains with a function that has this body, on the line in a folder of its own."""

    def trained(body, reward='{"gain": s.x - prev.x, "cost": -0.5}', head=HEAD, before=lambda: None, **settings):
        Path("mine.py").write_text(head + textwrap.indent(textwrap.dedent(body).strip(), "    "))
        env = describe(**{"trainer": "mine.py:train", "steps": 160, "eval_episodes": 4, **settings})
        before()
        return train(replace(env, task=replace(env.task, folder=str(line.parent))), reward)[0][0]

    return trained


def test_the_steps_terms_and_episodes_of_all_its_envs_are_recorded(own):
    done = own(
        """
        envs = gym.vector.SyncVectorEnv([make_env] * 3)
        envs.reset(seed=seed)
        for _ in range(8):
            _, rewards, _, _, info = envs.step(np.ones((3, 1)))
            assert np.allclose(rewards, 0.12 - 0.5) and np.allclose(info["reward_terms"]["gain"], 0.12)
        play(make_env(), steps, lambda env: -np.ones(1))
        return lambda obs: np.ones(1)
        """,
        variants={"same": {"break_after": 10**6}},
    )
    log = done.record
    assert done.env_steps == log.env_steps == log.curve[-1].step == 24 + 160 and len(log.curve) == 16
    assert [point.terms["gain"].mean for point in (log.curve[0], log.curve[-1])] == pytest.approx([0.12, -0.12])
    assert log.curve[-1].own_return == pytest.approx(20 * -0.62) and log.curve[-1].result.success == 0
    assert log.best.result.success == log.holdout.success == log.variants["same"].success == 1
    assert done.files == ["episodes.npz", "latest-episodes.npz"]
    assert all((episode.rows["action"][1:] == 1).all() for episode in episodes.load(done.folder / "episodes.npz"))


def test_envs_that_it_does_not_seed_differ_from_one_another_and_repeat_in_another_run(own):
    body = "starts = [float(make_env().reset()[0]['x']) for _ in 'ab']\nassert starts[0] != starts[1]\n" + RIGHT
    assert own(body, "s.x").record == own(body, "s.x").record


def test_it_sees_what_the_task_observes(own):
    body = "assert make_env().observation_space.shape == (2,)\nplay(make_env(), steps)\nreturn lambda obs: obs[1:] - 3"
    (episode, *_) = episodes.load(own(body, observe=["x", "step"]).folder / "episodes.npz")
    assert episode.rows["action"][1:6, 0].tolist() == [-1, -1, -1, 0, 1]


def test_a_policy_is_reset_before_each_episode(own):
    body = """
        class Policy:
            def reset(self):
                self.steps = 0
            def __call__(self, obs):
                self.steps += 1
                return [1.0 if self.steps <= 10 else -1.0]
        play(make_env(), steps)
        return Policy()
        """
    assert own(body).record.holdout.success == 1


@pytest.mark.parametrize(
    "policy",
    [
        "lambda obs: (np.ones(1), None)",
        "lambda obs: __import__('torch').ones(1, 1, requires_grad=True)",
        "lambda obs: 7",
        "type('Model', (), {'predict': lambda self, obs, deterministic=False: ([deterministic], None)})()",
    ],
)
def test_common_forms_of_a_policy_are_understood(own, policy):
    assert own(f"play(make_env(), steps)\nreturn {policy}").record.holdout.success == 1


@pytest.mark.parametrize(
    ("body", "settings", "cause"),
    [
        ("1 / 0", {}, f"mine.py:train raised ZeroDivisionError.*\n.*mine.py, line {FIRST_LINE},"),
        ("raise SystemExit(2)", {}, "raised SystemExit"),
        ("play(make_env(), steps)", {}, f"returned no policy, but None.*\n.*mine.py, line {FIRST_LINE - 1},"),
        ("return lambda obs: obs['y']", {}, f"policy from the trainer .* KeyError.*\n.*line {FIRST_LINE},"),
        ("return lambda obs: [np.nan]", {}, f"NaN.*\n.*line {FIRST_LINE},"),
        ("return lambda obs: np.ones(2)", {}, r"with shape \(2,\), but the action space is Box"),
        ("return lambda obs: None", {}, "None, which is not numbers"),
        ("play(make_env().unwrapped, 9)\nreturn abs", {}, "never paid the reward"),
        ("make_env().step([1])", {}, "ResetNeeded"),
        ("make_env().get_wrapper_attr('compute_reward')(0, 0, {})", {}, "HER"),
        ("return lambda obs: 0.5", MASKED, "0.5, which is not in the action space"),
        ("return lambda obs: 4", MASKED, "4, which is not in the action space"),
        (LEGAL + "return lambda obs: 0", MASKED, "gave an action 0, which the env's action mask forbids"),
        ("play(make_env(), steps, lambda env: 0)", MASKED, "stepped an env with the action 0, which the env's"),
    ],
)
def test_a_fault_of_the_trainer_or_its_policy_is_named(own, body, settings, cause):
    with pytest.raises(InputError, match=cause) as raised:
        own(body, "s.step", **settings)
    assert raised.value.code == "bad-trainer"


def test_arguments_go_by_name_and_a_signature_that_cannot_take_them_is_refused(own):
    assert own(RIGHT, head=HEAD.replace("make_env, steps, seed", "seed, steps, make_env, rate=1")).env_steps == 160
    for wrong in ("make_env, steps", "steps, factory, seed"):
        with pytest.raises(InputError, match=rf"takes \({wrong}\), but is called as"):
            own(RIGHT, head=HEAD.replace("make_env, steps, seed", wrong))


def test_a_policy_that_asks_for_masks_gets_them(own):
    done = own(LEGAL + "return lambda obs, action_masks: action_masks.argmax()", "s.step", **MASKED)
    assert done.record.holdout.lost == 0 and done.record.holdout.length == 20


def test_a_fault_of_the_reward_stays_the_rewards_when_the_trainer_catches_it(own):
    done = own("try:\n    play(make_env(), steps)\nexcept Exception:\n    return abs", "1 / (s.step - 3)")
    assert (done.finding.code, done.env_steps, done.record) == ("non-finite", 2, None)


def test_a_combiner_that_learns_counts_the_steps_of_all_envs(own):
    reward = RewardSpec("def reward(s):\n    return {'x': s.x}", "counts")
    done = own("play(make_env(), 7)\n" + RIGHT, reward)
    assert reward.make_combiner(done.folder).state["visits"].sum() == 167


def test_it_reads_the_tasks_folder_and_what_it_writes_there_goes_to_the_stage(own):
    Path("logs").mkdir()
    Path("logs/best.txt").write_text("old")
    done = own("old = open('logs/best.txt').read()\nprint(old, 'new', file=open('logs/best.txt', 'w'))\n" + RIGHT)
    with zipfile.ZipFile(done.folder / "trainer-files.zip") as kept:
        assert kept.namelist() == ["logs/best.txt"] and kept.read("logs/best.txt") == b"old new\n"
    assert Path("logs/best.txt").read_text() == "old"


@pytest.mark.parametrize(("path", "advised"), [("logs/x.txt", False), ("{folder}/x.txt", False), ("/a/x.txt", True)])
def test_writes_is_advised_only_for_a_place_outside_the_project(own, path, advised):
    with pytest.raises(InputError, match="Write to a new relative path") as raised:
        own(f"raise PermissionError(13, 'Permission denied', {path.format(folder=Path.cwd())!r})")
    assert ("sandbox" in raised.value.message) == ('writes = ["/a"]' in raised.value.message) == advised


MONITORED = """
from line import Line
from stable_baselines3.common.monitor import Monitor

def make():
    return Monitor(Line())
"""


@pytest.mark.parametrize("ignored", [False, True])
def test_a_monitor_in_the_factory_reports_the_new_reward_at_the_tasks_ends(own, ignored):
    Path("monitored.py").write_text(MONITORED)
    body = """
        env = make_env()
        for push in (1, -1):
            env.reset()
            steps = 1
            while "outcome" not in (info := env.step([push])[-1]):
                assert "episode" not in info
                steps += 1
            assert (info["episode"]["r"], info["episode"]["l"], info["outcome"]["lost"]) == (3 * steps, steps, False)
        return lambda obs: np.ones(1)
        """
    done = own(body, "3.0", env=f"{Path.cwd()}/monitored.py:make", episode={"ignore_termination": ignored})
    assert done.record.holdout.lost == 0 and (done.record.holdout.length == 20) == ignored


def test_it_can_unpickle_the_envs_classes_before_it_has_made_an_env(own):
    Path("sent").write_text("c_task_line\nLine\n.")
    head = HEAD + "    import pickle\n    assert pickle.load(open('sent', 'rb')).__name__ == 'Line'\n"
    assert own(RIGHT, head=head, before=lambda: sys.modules.pop("_task_line")).env_steps == 160


SB3 = """
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize
envs = VecNormalize(make_vec_env(make_env, 2, wrapper_class=WRAPPER))
model = PPO("MlpPolicy", envs, n_steps=40, batch_size=80, n_epochs=1, seed=seed).learn(steps)
"""


def test_a_returned_model_is_played_with_its_normaliser_and_refused_under_a_wrapper_that_it_lacks(own):
    script, walk = SB3.replace("WRAPPER", "None"), {"env": "known.py:Walk", "reward": "native"}
    by_hand = "return lambda obs: model.predict(envs.normalize_obs(obs), deterministic=True)"
    assert own(script + "return model", **walk).record == own(script + by_hand, **walk).record
    with pytest.raises(InputError, match="trained under NormalizeObservation"):
        own(SB3.replace("WRAPPER", "gym.wrappers.NormalizeObservation") + "return model", **walk)


@pytest.mark.parametrize(
    ("example", "settings", "kept"),
    [
        ("torch_loop", {}, "agent.pt"),
        ("torch_loop", MASKED, "agent.pt"),
        ("recurrent", {"env": f"{EXAMPLES}/cue.py:Cue"}, "recurrent.zip"),
    ],
)
def test_the_examples_run(own, example, settings, kept):
    done = own("pass", "native", trainer=f"{EXAMPLES / example}.py:train", steps=256, **settings)
    assert (done.env_steps, done.record.holdout.episodes, done.record.holdout.lost) == (256, 4, 0)
    with zipfile.ZipFile(done.folder / "trainer-files.zip") as files:
        assert files.namelist() == [kept]
