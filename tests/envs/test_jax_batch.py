"""A user's own env that offers `jax_batch`. test_craftax.py has the bundled one."""

import pytest

pytest.importorskip("jax")


def test_auto_picks_it_and_it_plays_as_the_env_does(completed, played):
    assert completed("Walk").train.sim == "jax"
    batched, single = (played("Walk", seeds=range(6), train={"sim": sim}) for sim in ("auto", "generic"))
    assert [e.rows["obs"].tolist() for e in batched] == [e.rows["obs"].tolist() for e in single]


@pytest.mark.parametrize(
    ("env", "env_kwargs", "reason"),
    [("Walk", {"bonus": 1.0}, "differed from the env"), ("WalkToAGoal", {}, "a subclass replaces `step`")],
)
def test_an_env_that_may_not_follow_its_rules_is_not_batched(completed, refusal, env, env_kwargs, reason):
    assert completed(env, env_kwargs=env_kwargs).train.sim == "generic"
    assert reason in refusal(env, env_kwargs=env_kwargs, train={"sim": "jax"})
