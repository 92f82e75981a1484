"""A user's own batch: a Gymnasium vector env, in each of its ways of resetting."""

import subprocess
import sys

import numpy as np
import pytest

import rewardsmith
from rewardsmith.envs.make import complete_task, make_task_env
from rewardsmith.envs.play import play
from rewardsmith.errors import InputError
from rewardsmith.task.taskfile import parse_task

MODES = "NextStep", "SameStep", "Disabled"
SPEED = {"speed": {"from": "info['speed']"}}
CARTPOLE = {
    "goal": "Keep the pole up.",
    "env": "gymnasium:make_vec",
    "env_kwargs": {"id": "CartPole-v1"},
    "horizon": 60,
    "measure": {"success": "np.abs(s.obs[:, 2]) < 0.2", "success_when": "always"},
}
PLAYS_AN_EXPORT = """
import sys
sys.modules["rewardsmith"] = None
from policy import Policy
from wrapper import make_env

env, lengths = make_env(5), []
policy = Policy(env)
env.reset(seed=0)
while len(lengths) < 12:
    obs, reward, terminated, truncated, info = env.step(policy())
    assert (reward == info["reward_terms"]["up"].astype("f")).all() and not reward[info["idle"]].any()
    lengths += [outcome["length"] for outcome in info["outcomes"].values()]
print(max(lengths))
"""


@pytest.fixture
def completed(toys):
    def complete(factory="Lines", kwargs=(), **data):
        data = {"goal": "g", "env": f"batches.py:{factory}", "env_kwargs": dict(kwargs), **data}
        return complete_task(parse_task(data, toys, "task"))

    return complete


def episodes_of(task):
    """Those of odd number push on to x = 1, and the others stand still."""
    with make_task_env(task, 3) as task_env:
        kind = task_env.actions.idle.dtype
        return play(task_env, range(8), lambda obs, step, episode: (episode % 2).astype(kind)[:, None], "test")


@pytest.mark.parametrize("horizon", [7, 12])
@pytest.mark.parametrize("library", ["numpy", "torch"])
@pytest.mark.parametrize("masks", [True, False])
@pytest.mark.parametrize("mode", MODES)
def test_episodes_start_anew_and_end_in_their_true_last_state(completed, mode, masks, library, horizon):
    task = completed(kwargs={"mode": mode, "masks": masks, "library": library}, horizon=horizon, fields=SPEED)
    assert (task.train.sim, task.probed.resets_singly) == ("vector", masks)
    played = episodes_of(task)
    for number, episode in enumerate(played):
        (x, steps), pushes = episode.rows["obs"].T, number % 2
        assert steps.tolist() == list(range(len(episode) + 1)) and 0 < x[0] < 0.1
        np.testing.assert_allclose([np.diff(x), episode.rows["speed"][1:]], 0.3 * pushes, atol=1e-6)
        assert (len(episode), episode.outcome.terminated) == ((4, True) if pushes else (horizon, False))
        assert episode.outcome.native_return == pytest.approx(1.2 * pushes)
    assert len({episode.rows["obs"][0, 0] for episode in played}) == len(played)


@pytest.mark.parametrize("mode", MODES)
def test_gymnasiums_own_vector_env_of_dict_spaces_gives_the_same(completed, mode):
    task = completed("synchronous", {"mode": mode}, fields=SPEED)
    assert (task.horizon, task.probed.resets_singly) == (12, True)
    for number, episode in enumerate(episodes_of(task)):
        assert episode.rows["steps"].tolist() == list(range(5 if number % 2 else 13))
        # A reset gives no speed, so the start has that of the first step.
        np.testing.assert_allclose(episode.rows["speed"], 0.3 * (number % 2))


def test_a_factory_of_single_envs_may_take_num_envs_too(completed):
    assert completed("single").train.sim == "generic"


@pytest.mark.parametrize(
    ("factory", "kwargs", "data", "said"),
    [
        ("Lines", {"mode": ""}, {}, "does not say when it resets"),
        ("Lines", {}, {"horizon": 13}, "truncates episodes after 12 steps"),
        ("Lines", {"mode": "SameStep", "final": []}, {}, "no `final_obs`"),
        ("Lines", {"mode": "SameStep", "final": ["obs"]}, {"fields": SPEED}, "no `final_info`"),
        ("Lines", {"mode": "SameStep"}, {"fields": {"x": {"from": "env.state[:, 0]"}}}, "has already reset"),
        ("Lines", {}, {"fields": {"x": {"from": "obs[0]"}}}, "a row for each env"),
        ("Lines", {}, {"fields": {"x": {"from": "info['sped']"}}}, "`speed`"),
        ("Lines", {}, {"episode": {"ignore_termination": True}}, "ignore_termination"),
        ("Lines", {}, {"train": {"sim": "generic"}}, "is a vector env"),
        ("normalised", {}, {}, "normalises its observations"),
        ("fixed_size", {}, {}, "has 4 envs where"),
        ("listed", {}, {}, "must return a gymnasium.vector.VectorEnv"),
    ],
)
def test_what_would_give_wrong_states_is_refused_with_its_cause(completed, factory, kwargs, data, said):
    with pytest.raises(InputError, match=said):
        episodes_of(completed(factory, kwargs, **data))


def test_cartpoles_that_cannot_be_reset_singly_are_searched_and_exported(tmp_path, replay, reply):
    model = replay(reply('{"up": 1 - np.abs(s.obs[:, 2])}'))
    settings = {"search.confirm_seeds": 1, "search.guide_attempts": 0, "train.steps": 30_000}
    found = rewardsmith.run(CARTPOLE, model=model, rounds=1, candidates=1, out=tmp_path / "run", **settings)
    assert found.best.confirmed.success >= 0.9
    rewardsmith.export(tmp_path / "run", out=tmp_path / "export")
    done = subprocess.run([sys.executable, "-c", PLAYS_AN_EXPORT], cwd=tmp_path / "export", capture_output=True)
    assert done.stdout.split() == [b"60"], done.stderr.decode()
