import functools
import runpy
import sys
import tomllib
from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest

from rewardsmith.envs import bundled_tasks, jax_batch
from rewardsmith.envs.loading import Loader
from rewardsmith.envs.make import complete_task, make_task_env
from rewardsmith.envs.play import play
from rewardsmith.task.settings import FieldSpec
from rewardsmith.task.taskfile import parse_task

WOOD, COW, DIAMOND = "craftax-wood", "craftax-cow", "craftax-diamond-no-lava"
LEFT, RIGHT, UP, DOWN, DO = range(1, 6)


@functools.cache
def completed(name):
    pytest.importorskip("craftax")
    path = bundled_tasks()[name]
    data = tomllib.loads(path.read_text())
    del data["env_kwargs"]["cache"]
    return complete_task(parse_task(data, path.parent, "The task"))


def seek(name, thing, use):
    """Episodes of a player who heads for the nearest `thing` in view, and acts on any of `use` that is ahead."""
    task_env, rng = make_task_env(completed(name), 16), np.random.default_rng(0)
    labels = np.array(task_env.task.fields["ahead"].labels)

    def player(*_):
        s = task_env.state
        down, right = getattr(s, f"{thing}_offset").T
        move = np.where(abs(down) > abs(right), np.where(down > 0, DOWN, UP), np.where(right > 0, RIGHT, LEFT))
        roam = np.where(rng.random(16) < 0.8, s.facing + 1, rng.integers(1, 5, 16))
        move = np.where(getattr(s, f"{thing}_visible") & (rng.random(16) < 0.9), move, roam)
        return np.where(np.isin(labels[s.ahead], use), DO, move)[:, None]

    return [episode.outcome for episode in play(task_env, range(16), player, "seeker")]


def test_the_batch_equals_single_envs_through_resets():
    task = completed(DIAMOND)
    assert task.train.sim == "jax"
    # One more than a compiled batch holds.
    count, rng = 17, np.random.default_rng(0)
    batch, single = (
        make_task_env(replace(task, train=replace(task.train, sim=sim)), count) for sim in ("jax", "generic")
    )
    for task_env in (batch, single):
        task_env.reset(range(count))
    for step in range(16):
        actions = rng.integers(1, 6, (count, 1))
        ours, theirs = batch.step(actions), single.step(actions)
        np.testing.assert_array_equal(ours.native_reward, theirs.native_reward)
        if step % 5 == 4:
            for task_env in (batch, single):
                task_env.restart(np.array([2, 16]), [7, 8] if step == 9 else None)
        np.testing.assert_array_equal(batch.obs, single.obs)
        for got, wanted in ((ours.s, theirs.s), (batch.state, single.state)):
            for name, values in vars(wanted).items():
                np.testing.assert_array_equal(getattr(got, name), values, err_msg=name, strict=True)


def test_state_reward_and_fields_match_craftaxs_own_env():
    task = completed(WOOD)
    import jax
    from craftax.craftax_env import make_craftax_env_from_name

    real, env = make_craftax_env_from_name("Craftax-Classic-Symbolic-v1", False), Loader(task).env_factory()()
    env.reset(seed=0)
    state, rng = jax.tree.map(lambda rows: rows[0], env.state), np.random.default_rng(0)
    for action in rng.integers(1, 6, 120).tolist():
        symbols, state, paid, over, _ = jax.device_get(real.step(state.state_rng, state, action))
        obs, reward, terminated, _, info = env.step(action)
        jax.tree.map(lambda rows, wanted: np.testing.assert_allclose(rows[0], wanted, atol=1e-6), env.state, state)
        assert (reward, terminated) == (pytest.approx(paid), over) and env.observation_space.contains(obs)
        tiles, rest = symbols[: 7 * 9 * 21].reshape(7, 9, 21), symbols[7 * 9 * 21 :]
        assert np.take_along_axis(tiles, info["view"][..., None], -1)[info["view"] < 17].all()
        assert (info["view"] == 18)[tiles[..., 18] > 0].all()
        assert np.round(10 * rest[:16]).tolist() == [*info["inventory"], *info["vitals"]]
        assert rest[16 + info["facing"]] == 1


def test_labels_follow_craftaxs_order():
    pytest.importorskip("craftax")
    from craftax.craftax_classic.constants import BlockType
    from craftax.craftax_classic.envs.craftax_state import Inventory

    for name in (WOOD, COW, DIAMOND):
        fields = tomllib.loads(bundled_tasks()[name].read_text())["fields"]
        assert fields["ahead"]["labels"][:17] == [block.name.lower() for block in BlockType]
        assert fields["inventory"]["labels"] == list(vars(Inventory()))


@pytest.mark.parametrize(
    ("name", "thing", "use"),
    [(WOOD, "tree", ["tree"]), (COW, "cow", ["cow"]), (DIAMOND, "diamond", ["diamond", "stone", "coal", "iron"])],
)
def test_a_player_who_follows_the_offsets_succeeds_and_scores_highest(name, thing, use):
    outcomes = seek(name, thing, use)
    won = [outcome.score for outcome in outcomes if outcome.success]
    assert len(won) >= 5
    assert all(outcome.score < min(won) for outcome in outcomes if not outcome.success)


def test_walking_into_lava_ends_the_episode_as_a_failure():
    outcomes = seek(DIAMOND, "lava", ["stone", "coal", "iron"])
    assert sum(outcome.score < -10 and outcome.length < 150 for outcome in outcomes) >= 12
    assert not any(outcome.success for outcome in outcomes)


def test_a_miner_starts_near_lava_and_some_way_from_a_diamond():
    env = Loader(completed(DIAMOND)).env_factory()(render_mode="rgb_array")
    for seed in range(10):
        info = env.reset(seed=seed)[1]
        assert 5 <= info["diamond_distance"] <= 8 and not info["in_lava"]
        lava = np.argwhere(env.state.map[0] == 14)
        assert 2 <= np.abs(lava - info["position"]).sum(axis=-1).min() <= 4
    assert env.render().shape == (224, 288, 3)


def test_what_the_adapter_cannot_batch_is_named():
    task = completed(WOOD)
    make = Loader(task).env_factory()
    assert "wrapper TimeLimit" in jax_batch.why_not(task, lambda: gym.wrappers.TimeLimit(make(), 5))
    assert "no attribute" in jax_batch.why_not(task, lambda: gym.make("CartPole-v1").unwrapped)
    assert "`clock`" in jax_batch.why_not(replace(task, fields={"clock": FieldSpec(source="env.state.timestep")}), make)


def test_a_missing_package_is_named_with_its_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "jax", None)
    with pytest.raises(ImportError, match="pip install craftax"):
        runpy.run_path(str(bundled_tasks()[WOOD].with_name("survival.py")))
