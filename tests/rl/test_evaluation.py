import pytest

from rewardsmith.envs.make import make_task_env
from rewardsmith.rl.evaluation import evaluate_policies, play_held_out


@pytest.mark.parametrize("name", ["Pendulum-v1", "CartPole-v1", "FrozenLake-v1"])
def test_gymnasiums_own_envs_give_side_by_side_the_held_out_episodes_of_one_copy(describe, start, name):
    env = describe(name)
    policy = start(env, "native")[1].policy(0), list(range(40))
    with make_task_env(env.task, 1, ()) as one:
        (expected,) = evaluate_policies(one, [policy], 1)
    (played,) = play_held_out(env.task, [policy])
    assert [len(e) for e in played] == [len(e) for e in expected]
    assert [e.outcome.native_return for e in played] == pytest.approx([e.outcome.native_return for e in expected])
