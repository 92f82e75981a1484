import numpy as np
import pytest

from rewardsmith.data import episodes as store
from rewardsmith.data.metrics import TrainingLog
from rewardsmith.reward.sandbox import GuardedReward
from rewardsmith.reward.spec import RewardSpec
from rewardsmith.rl import jobs, shared_replay, trial_slice
from rewardsmith.rl.config import resolve_config
from rewardsmith.rl.shared_replay import Recorder, merge_replays, scored
from rewardsmith.rl.trial_slice import TrialState
from rewardsmith.workers.job import Context

SMALL = {"shared_replay": True, "net": [32], "minibatch": 32, "eval_episodes": 4}
RIGHT = "def reward(s, prev):\n    return s.action[:, 0]"
REMEMBERS = """
import numpy as np
MEMORY = {"best": 0.0}
def reward(s, prev, mem):
    gain = np.maximum(s.obs[:, 0] - mem.best, 0.0)
    mem.best = mem.best + gain
    return gain + s.action[:, 0] * prev.obs[:, 0]
"""


def trained(env, source, folder, replay=None):
    folder.mkdir()
    trial, context = (
        TrialState(RewardSpec(source), 0, TrainingLog(), records=True),
        {"replay": replay} if replay else {},
    )
    (done,) = jobs.train.function(Context(context, folder), env, resolve_config(env), [trial], 1.0, True, False).trials
    return done, folder / "0/replay.npz"


@pytest.mark.parametrize("repeat", [1, 3])
def test_a_reward_with_memory_scores_a_stored_episode_as_it_paid_it_in_training(describe, start, tmp_path, repeat):
    settings = {"horizon": 10, "envs": 1, "steps": 300, "action_repeat": repeat, "gamma": 0.9, **SMALL}
    env = describe("known.py:Walk", env_kwargs={"edge": 0.5}, **settings)
    vec_env, learner = start(env, REMEMBERS, updates=1)
    vec_env.recorders = {0: Recorder(vec_env.envs_of(0), repeat, 10)}
    learner.learn(1)
    store.save(vec_env.recorders[0].episodes, tmp_path / "replay.npz")
    episodes, _ = scored(tmp_path / "replay.npz", GuardedReward(REMEMBERS, env.names), 0.9)

    live = learner.replays[0]
    rows = np.flatnonzero(live.next[: len(live)] != np.arange(len(live)))[: sum(len(e.rewards) for e in episodes)]
    assert len(rows) > 50 and {0.0, 0.9**repeat} <= {*np.concatenate([e.discounts for e in episodes])}
    for name in ("actions", "rewards", "discounts"):
        np.testing.assert_allclose(
            np.concatenate([getattr(e, name) for e in episodes]), getattr(live, name)[rows], 1e-5
        )
    np.testing.assert_equal(np.concatenate([e.obs[:-1] for e in episodes]), live.obs[rows])
    np.testing.assert_equal(np.concatenate([e.obs[1:] for e in episodes]), live.obs[live.next[rows]])


def test_a_child_learns_its_own_reward_from_what_another_saw(describe, tmp_path):
    """The parent was paid for going right, so only its episodes show what waits there."""
    prize = "def reward(s, prev):\n    return 1.0 * (s.obs[:, 0] > 1.0)"
    settings = {
        "horizon": 60,
        "measure": {"success": "s.obs[:, 0] > 1.0"},
        "learning_rate": 3e-3,
        "gamma": 0.95,
        **SMALL,
    }
    settings |= {"env_kwargs": {"speed": 0.025, "walls": 2.0}}
    parent, replay = trained(describe("arm.py:Arm", steps=3072, **settings), RIGHT, tmp_path / "parent")
    env = describe("arm.py:Arm", steps=2048, **settings)
    (helped, _), (alone, _) = trained(env, prize, tmp_path / "helped", replay), trained(env, prize, tmp_path / "alone")
    assert helped.env_steps == alone.env_steps == 2048
    assert (helped.record.shared_steps, alone.record.shared_steps) == (2880, 0)
    assert [each.record.holdout.success for each in (parent, helped, alone)] == [1, 1, 0]


def test_a_trial_and_the_store_stay_within_their_bytes(describe, tmp_path, monkeypatch):
    for module in (shared_replay, trial_slice):
        monkeypatch.setattr(module, "TRIAL_BYTES", 30_000)
    monkeypatch.setattr(shared_replay, "STORE_BYTES", 40_000)
    _, replay = trained(describe("known.py:Walk", steps=2560, **SMALL), "native", tmp_path / "trial")
    assert 14_000 < sum(episode.nbytes for episode in store.load(replay)) <= 30_000
    merged = merge_replays.function(Context(dict.fromkeys(["a", "b", "earlier"], replay), tmp_path))
    kept = store.load(tmp_path / "episodes.npz")
    assert 36_000 < sum(episode.nbytes for episode in kept) <= 40_000 and merged.steps == 20 * len(kept)
