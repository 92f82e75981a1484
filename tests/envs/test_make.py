import pytest

import rewardsmith
from rewardsmith.envs.loading import Loader


@pytest.mark.parametrize(
    ("env", "keys", "horizon"),
    [
        ("CartPole-v1", {"horizon": None}, 500),
        ("CartPole-v1", {"horizon": 900}, 900),
        ("limited", {"horizon": None}, 4),
        ("limited", {"horizon": 900}, 900),
        ("Counter", {"horizon": None, "env_kwargs": {"cuts_at": 7}}, 7),
        ("gymnasium.envs.classic_control:CartPoleEnv", {}, 5),
    ],
)
def test_the_horizon_is_taken_from_the_env(completed, env, keys, horizon):
    task = completed(env, **keys)
    assert (task.horizon, task.train.sim) == (horizon, "generic")


@pytest.mark.parametrize("env_kwargs", [{}, {"ends_at": 3}, {"cuts_at": "random"}])
def test_an_env_without_a_fixed_time_limit_needs_a_horizon(refusal, monkeypatch, env_kwargs):
    monkeypatch.setattr("rewardsmith.envs.make._MOST_STEPS", 200)
    assert "Set `horizon`" in refusal(horizon=None, env_kwargs=env_kwargs)


def test_a_factory_that_returns_one_env_each_time_gets_a_process_for_each_copy(completed):
    assert completed("shared").train.sim == "processes"


def test_the_batch_adapter_says_why_it_cannot_run(refusal):
    assert "no batched copy of Counter" in refusal(train={"sim": "batch"})
    with pytest.raises(rewardsmith.InputError, match="uses `from`"):
        rewardsmith.check("cheetah-run", fields={"t": {"from": "env.data.time"}}, sim="batch")


def test_an_error_in_the_env_shows_its_place_and_none_of_ours(refusal):
    message = refusal("Faulty", env_kwargs={"fault": "raises"})
    assert "step() raised RuntimeError: the motor is on fire" in message
    assert "toy_envs.py, line" in message and "generic.py" not in message


@pytest.mark.parametrize(
    ("env", "env_kwargs", "said"),
    [
        ("Faulty", {"fault": "old-reset"}, "reset() must return (obs, info)"),
        ("Faulty", {"fault": "no-seed"}, "must take `seed`"),
        ("Faulty", {"fault": "old-step"}, "step() must return"),
        ("Faulty", {"fault": "no-return"}, "step() must return"),
        ("Faulty", {"fault": "exits"}, "step() raised SystemExit"),
        ("Faulty", {"fault": "no-space"}, "`action_space`"),
        ("Fixed", {"kind": "outside"}, "is -1, outside its space Discrete(3)"),
        ("Fixed", {"kind": "misshapen"}, "has shape (4,), but its space says (3,)"),
        ("Fixed", {"kind": "none"}, "is None"),
        ("Fixed", {"kind": "nan"}, "no reward is at fault"),
        ("Counter", {"colour": 1}, "unexpected keyword argument 'colour'"),
        ("nothing", {}, "must return the env"),
        ("Countr", {}, "Did you mean `Counter`"),
        ("toy_envs.py:Counter()", {}, "[env_kwargs]"),
        ("absent.py:make", {}, "There is no file"),
        ("CartPol-v1", {}, "CartPole"),
        ("gymnasium.envs.classic_control:CartPolEnv", {}, "Did you mean `CartPoleEnv`"),
    ],
)
def test_an_env_that_cannot_be_used_is_refused_with_the_cause(refusal, env, env_kwargs, said):
    assert said in refusal(env, env_kwargs=env_kwargs)


@pytest.mark.parametrize("fault", ["sloppy", "no-reward"])
def test_an_env_that_bends_the_api_harmlessly_is_played(played, fault):
    assert played("Faulty", env_kwargs={"fault": fault})[0].rows["obs"][-1].tolist() == [5, 0]


def test_the_fields_follow_an_env_that_rebuilds_its_mujoco_model_at_each_reset(played):
    for episode in played("Rebuilt", seeds=[3, 7], num_envs=1):
        assert episode.rows["ball_pos"][[0, 5], 2] == pytest.approx([episode.seed, episode.seed - 9.81 / 2], abs=0.02)


def test_envs_do_not_share_their_arguments(played):
    rows = played(env_kwargs={"log": []}, seeds=[0, 1], fields={"logged": {"from": "len(env.log)"}})[0].rows
    assert rows["logged"].tolist() == [0, 1, 2, 3, 4, 5]


def test_a_callers_keyword_beats_the_tasks(completed):
    make = Loader(completed(env_kwargs={"ends_at": 2})).env_factory()
    assert make(ends_at=3).ends_at == 3


@pytest.mark.parametrize(("ends_at", "ending"), [(4, "timed out"), (3, "terminated")])
def test_a_termination_at_the_envs_time_limit_is_no_early_end(played, ends_at, ending):
    episode = played(horizon=None, episode={"time_limit": 4}, env_kwargs={"ends_at": ends_at})[0]
    assert (len(episode), episode.outcome.ending) == (ends_at, ending)
    assert episode.rows["truncated"][-1] != episode.rows["terminated"][-1]


def test_a_horizon_beyond_the_envs_time_limit_is_refused(refusal):
    assert "stops after 4 steps" in refusal(horizon=9, episode={"time_limit": 4})
