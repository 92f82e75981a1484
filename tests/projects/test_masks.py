from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Dict, Discrete, MultiDiscrete, Tuple
from hypothesis import given
from hypothesis import strategies as st

import rewardsmith
from rewardsmith.api.inputs import resolve
from rewardsmith.envs.make import complete_task, make_task_env
from rewardsmith.envs.masks import MaskReader, made_legal
from rewardsmith.envs.spaces import Actions

QUICK = {"critic": {"explore_steps": 500}, "eval_episodes": 32}
ONLY_IN_INFO = [("def action_masks(", "def legal("), ("self.action_masks()", "self.legal()")]
ONLY_BY_METHOD = [('"action_mask": self.action_masks()', '"other": 0')]


def edit(*changes):
    text = Path("env.py").read_text()
    for old, new in changes:
        assert old in text
        text = text.replace(old, new)
    Path("env.py").write_text(text)


@pytest.mark.parametrize("changes", [ONLY_IN_INFO, ONLY_BY_METHOD], ids=["info", "method"])
def test_an_env_that_raises_on_an_illegal_action_is_never_sent_one(project, changes):
    project("masked-actions")
    edit(*changes)
    trained = rewardsmith.train("task.toml", "reward.py", steps=6000, **QUICK)
    assert trained.lost_episodes == 0
    assert trained.score > trained.baselines["random"].score + 0.8


def test_masks_come_through_from_an_env_in_another_process(project):
    project("masked-actions")
    masks = {}
    for sim in ("generic", "processes"):
        with resolve("task.toml", {"sim": "generic"}) as resolved:
            task = complete_task(resolved.task).updated("train", sim=sim)
        with make_task_env(task, 2) as task_env:
            task_env.reset([0, 1])
            task_env.step(np.array([[1], [4]]))
            masks[sim] = np.argwhere(~task_env.masks).tolist()
    assert masks == {"generic": [[0, 1], [1, 4]], "processes": [[0, 1], [1, 4]]}


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (("not self.length.any()", "False"), "no legal action"),
        (("return self.length > 0", "return np.append(self.length > 0, True)"), "should be 6 flags"),
    ],
)
def test_a_mask_that_cannot_be_followed_is_named(project, change, cause):
    project("masked-actions")
    edit(change)
    with pytest.raises(rewardsmith.InputError, match=cause) as raised:
        rewardsmith.check("task.toml", horizon=10)
    assert raised.value.code == "bad-mask"


def test_a_mask_is_not_needed_once_the_episode_has_ended(project):
    project("masked-actions")
    edit(
        *ONLY_BY_METHOD,
        ("        return self.length > 0", "        return self.length >= self.length[self.length > 0].min()"),
    )
    assert rewardsmith.check("task.toml", critic={"explore_steps": 0}).baselines["random"].length == 6


@pytest.mark.parametrize(
    ("space", "mask"),
    [
        (Dict({"move": Discrete(3), "fire": Discrete(2)}), {"move": [0, 1, 1], "fire": [1, 0]}),
        (Tuple([MultiDiscrete([1, 1]), Dict(a=Discrete(3))]), (([1], [0]), {"a": np.int8([0, 1, 1])})),
        (MultiDiscrete([2, 3]), [True, False, False, True, True]),
    ],
)
def test_a_nested_mask_is_laid_out_as_the_action_is(space, mask):
    env = gym.Env()
    env.action_space = space
    assert MaskReader(env, Actions(space)).read(None, {"action_mask": mask}).tolist() == [1, 0, 0, 1, 1]


@pytest.mark.parametrize("mask", [{"a": [1, 1]}, [{"a": [1]}, [1]], [], "no"], ids=repr)
def test_a_mask_that_is_laid_out_unlike_the_action_is_named(mask):
    env = gym.Env()
    env.action_space = Discrete(2)
    with pytest.raises(rewardsmith.InputError, match="should be 2 flags"):
        MaskReader(env, Actions(env.action_space)).read(None, {"action_mask": mask})


def test_random_play_is_even_among_legal_actions():
    masks = np.tile([False, True, False, False, True, True], (6000, 1))
    drawn = Actions(Discrete(6, start=10)).sample(np.random.default_rng(0), len(masks), masks)
    assert np.bincount(drawn.ravel() - 10) / len(masks) == pytest.approx([0, 1 / 3, 0, 0, 1 / 3, 1 / 3], abs=0.02)


@given(
    st.lists(st.lists(st.booleans(), min_size=1, max_size=5).filter(any), min_size=1, max_size=3), st.integers(0, 99)
)
def test_a_scripted_action_is_made_legal_and_a_legal_one_is_kept(options, seed):
    actions = Actions(MultiDiscrete([len(each) for each in options], start=[-1] * len(options)))
    wanted = actions.sample(np.random.default_rng(seed), 1)
    applied = made_legal(actions, wanted, np.concatenate(options)[None])
    for legal, before, after in zip(options, wanted[0] + 1, applied[0] + 1, strict=True):
        assert legal[after] and (after == before or not legal[before])
