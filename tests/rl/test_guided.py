"""Training that learns from a guide, or from an earlier policy."""

import numpy as np
import pytest

from rewardsmith.errors import InputError

SMALL = {"algo": "sac", "net": [32, 32], "minibatch": 32, "eval_episodes": 4, "learning_rate": 3e-3}
RIGHT = "import numpy as np\ndef guide(s):\n    return np.ones_like(s.action)"
COUNTS = """
import numpy as np
MEMORY = {"n": 0, "sum": np.zeros(1)}
def guide(s, mem):
    mem.n, mem.sum = mem.n + 1, mem.sum + s.obs
    return np.sin(mem.n)[:, None] - mem.sum
"""
# No random policy gives the right one of six actions ten times in a row.
LOCK = {
    "env_kwargs": {"kind": "multi"},
    "measure": {"success": "(s.action == prev.obs).all(axis=-1)", "hold": 10},
    "steps": 768,
    "rollout": 8,
}
ALL_RIGHT = (
    "MEMORY = {'n': 0}\ndef reward(s, prev, mem):\n    mem.n = (mem.n + 1) * s.success\n    return 1.0 * (mem.n >= 10)"
)


def test_a_guide_and_then_its_pupil_teach_what_the_reward_alone_does_not(describe, train):
    env = describe("known.py:Masked", **LOCK, **SMALL)
    ((alone,),), ((guided,),) = train(env, ALL_RIGHT), train(env, ALL_RIGHT, guide="def guide(s):\n    return s.obs")
    ((second,),) = train(env, ALL_RIGHT, demonstrator=guided.folder / "policy.npz")
    assert [each.record.holdout.success for each in (alone, guided, second)] == [0.0, 1.0, 1.0]
    assert guided.env_steps == alone.env_steps == 768
    with pytest.raises(InputError, match="does not fit this task"):
        train(describe(**SMALL), "s.x", demonstrator=guided.folder / "policy.npz")


def test_the_reward_overrules_a_guide_that_is_wrong(describe, train):
    env = describe("known.py:Identity", env_kwargs={"kind": "box"}, steps=2560, gamma=0.1, **SMALL)
    ((done,),) = train(env, "native", guide="def guide(s):\n    return -s.obs")
    # The guide gets about -20, and doing nothing -10.
    assert done.record.holdout.native_return > -4


def test_a_pause_changes_nothing_while_the_guide_drives_or_later(describe, train):
    measure = {"success": "s.step >= 2", "score": "s.obs[:, 0]"}
    env = describe("known.py:Walk", steps=320, envs=4, rollout=4, horizon=13, measure=measure, **SMALL)
    ((whole,),), ((*_, last),) = (train(env, "native", guide=COUNTS, pauses=at) for at in ([], [1, 2, 3, 4, 11]))
    np.testing.assert_equal(last.state, whole.state)
    assert last.record == whole.record


def test_episodes_are_cut_some_time_after_success_and_the_curve_has_only_the_policys_whole_ones(describe, start):
    env = describe(
        "known.py:Walk", steps=640, envs=4, rollout=8, horizon=40, measure={"success": "s.step >= 7"}, **SMALL
    )
    vec_env, learner = start(env, "s.step", guide=RIGHT, updates=1)
    learner.learn(20)
    replay = learner.replays[0]
    rows = np.arange(len(replay))
    last = (replay.next[rows] != rows) & (replay.next[replay.next[rows]] == replay.next[rows])
    assert sorted(replay.rewards[rows[last]]) == [16] * 30 + [40] * 4 and (replay.discounts[rows] > 0).all()
    point = vec_env.rewards[0].curve_point(0)
    assert (point.result.episodes, point.result.length, point.own_return) == (3, 40, sum(range(41)))


def test_a_guides_actions_are_learned_in_the_envs_own_range(describe, start):
    guide = "import numpy as np\ndef guide(s):\n    return np.full_like(s.action, 0.5)"
    _, learner = start(describe("Pendulum-v1", steps=5120, **SMALL), "native", guide=guide, updates=1)
    learner.learn(1)
    replay = learner.replays[0].sample(200, 1, np.random.default_rng(0))
    assert (replay.labels == 0.25).all()
    np.testing.assert_allclose([replay.actions.mean(), replay.actions.std()], [0.25, 0.3], atol=0.06)


def test_a_guide_that_fails_stops_its_own_episodes_but_not_the_learners(describe, train):
    env = describe("known.py:Levels", steps=160, envs=2, rollout=8, horizon=5, **SMALL)
    guide = "import numpy as np\ndef guide(s):\n    return np.where(s.obs[:, :1] < LEVEL, 0.0, np.nan)"
    with pytest.raises(InputError, match="The guide failed in training") as raised:
        train(env, "native", guide=guide.replace("LEVEL", "1"))
    assert "line 3" in str(raised.value).lower()
    ((done,),) = train(env, "native", guide=guide.replace("LEVEL", "8"))
    assert done.record.holdout and done.state["learner"]["demonstrator"]["retired"]
