import numpy as np
import pytest

from rewardsmith.envs.make import make_task_env

COUNT = {"count": "s.obs[:, 0]"}


def test_a_step_holds_the_state_before_and_after_though_the_env_reuses_its_array(completed):
    task_env = make_task_env(completed(), 2)
    task_env.reset([4, 5])
    transition = task_env.step(task_env.actions.decode(np.array([[0.5], [3.0]])))
    assert transition.prev.obs.tolist() == [[0, 4], [0, 5]] and transition.s.obs.tolist() == [[1, 4], [1, 5]]
    assert transition.prev.action.tolist() == [[0], [0]] and transition.s.action.tolist() == [[1], [2]]
    assert {field.name: field.dtype for field in task_env.fields} == {
        **dict.fromkeys(("obs", "action", "dt"), "float64"),
        **dict.fromkeys(("step", "horizon"), "int64"),
        **dict.fromkeys(("terminated", "truncated"), "bool"),
    }
    assert (transition.s.horizon[0], transition.s.dt[0], transition.s.step[0]) == (5, 1, 1)
    assert not any(array.flags.writeable for array in vars(transition.s).values())


def test_restarting_one_env_leaves_the_others_and_the_final_state_alone(completed):
    task_env = make_task_env(
        completed(env_kwargs={"ends_at": "seed"}, fields={"gain": "s.obs[:, 0] - prev.obs[:, 0]"}), 2
    )
    task_env.reset([1, 3])
    last = task_env.step(np.zeros((2, 1)))
    task_env.restart(np.flatnonzero(last.done), [9])
    following = task_env.step(np.zeros((2, 1)))
    assert last.s.obs.tolist() == [[1, 1], [1, 3]] and last.s.terminated.tolist() == [True, False]
    assert following.prev.obs.tolist() == [[0, 9], [1, 3]]
    assert following.prev.gain.tolist() == [0, 1] and following.s.gain.tolist() == [1, 1]


@pytest.mark.parametrize("num_envs", [1, 2, 7])
def test_every_seed_gets_one_whole_episode_however_many_envs_play(played, num_envs):
    episodes = played(seeds=[4, 1, 9, 2], num_envs=num_envs, env_kwargs={"ends_at": "seed"})
    assert [(len(e), e.outcome.ending, e.outcome.native_return) for e in episodes] == [
        (4, "terminated", 4),
        (1, "terminated", 1),
        (5, "timed out", 5),
        (2, "terminated", 2),
    ]
    for episode in episodes:
        assert episode.rows["obs"].tolist() == [[t, episode.seed] for t in range(len(episode) + 1)]


@pytest.mark.parametrize(
    ("kind", "fields"),
    [
        ("scalar", {"obs": 2.0}),
        ("grid", {"obs": [[1, 2], [3, 4]]}),
        ("image", {}),
        ("tuple", {"obs_0": 1, "obs_1": 0.5}),
        ("dict", {"obs_step": 1.5, "obs_success": 2.5, "arm_tip_x": 3.5}),
    ],
)
def test_observations_become_fields_of_their_spaces_type(played, kind, fields):
    rows = played("Fixed", env_kwargs={"kind": kind})[0].rows
    always = {"action", "step", "horizon", "dt", "terminated", "truncated"}
    assert {name: rows[name][-1].tolist() for name in rows.keys() - always} == fields
    assert all(rows[name].dtype == np.array(value).dtype for name, value in fields.items())


def test_a_discrete_action_is_a_scalar_integer(played):
    action = played("CartPole-v1")[0].rows["action"]
    assert action.shape == (6,) and action.dtype == np.int64


@pytest.mark.parametrize(
    ("measure", "success", "at_end"),
    [
        ({"success": "s.count == 3"}, True, False),
        ({"success": "s.count == 3", "success_when": "end"}, False, False),
        ({"success": "s.count >= 4", "success_when": "end", "hold": 2}, True, True),
        ({"success": "s.count >= 4", "hold": 3}, False, False),
        ({"success": "s.count != 3", "hold": 3}, False, False),
        ({"success": "s.count >= 1", "success_when": "always"}, True, True),
        ({"success": "s.count >= 2", "success_when": "always"}, False, True),
        ({"success": "s.count >= 1", "fail": "s.count == 2"}, False, False),
        ({"success": "s.count - 4"}, True, True),
        ({"score": "s.count"}, None, None),
    ],
)
def test_success_follows_its_rule_in_every_episode(played, measure, success, at_end):
    for episode in played(seeds=[0, 1], num_envs=1, fields=COUNT, measure=measure):
        assert (episode.outcome.success, episode.outcome.success_at_end) == (success, at_end)


@pytest.mark.parametrize(("by", "score"), [("sum", -15), ("mean", -3), ("last", -5), ("max", -1), ("min", -5)])
def test_a_score_is_folded_over_each_episode(played, by, score):
    episodes = played(seeds=[0, 1], num_envs=1, fields=COUNT, measure={"score": "-s.count", "score_by": by})
    assert [episode.outcome.score for episode in episodes] == [score, score]


def test_a_measure_in_a_file_has_a_memory_for_each_episode(played):
    measure = {"score": "toy_envs.py:running_total", "score_by": "last"}
    episodes = played(seeds=[2, 4, 3, 1], num_envs=2, reads=[], env_kwargs={"ends_at": "seed"}, measure=measure)
    assert [episode.outcome.score for episode in episodes] == [1.5, 5, 3, 0.5]


@pytest.mark.parametrize(
    ("episode", "length", "terminated"),
    [
        ({}, 4, True),
        ({"ignore_termination": True}, 5, False),
        ({"end_on": "success"}, 2, True),
        ({"end_on": ["fail"], "ignore_termination": True}, 3, True),
        ({"end_on": ["fail", "s.count == 1"]}, 1, True),
    ],
)
def test_episodes_end_by_the_tasks_rules(played, episode, length, terminated):
    measure = {"success": "s.count >= 1", "hold": 2, "fail": "s.count == 3"}
    result = played(env_kwargs={"ends_at": 4}, fields=COUNT, measure=measure, episode=episode)[0]
    assert (len(result), result.outcome.terminated) == (length, terminated)
    assert result.rows["terminated"].tolist() == [False] * length + [terminated]


def test_a_hidden_field_reaches_the_measures_only(completed):
    fields = {"secret": {"from": "env.t", "hidden": True}, "more": {"expr": "s.secret + 1", "hidden": True}}
    task_env = make_task_env(completed(fields=fields, measure={"score": "s.more"}), 1, ["secret"])
    task_env.reset([0])
    transition = task_env.step(np.zeros((1, 1)))
    assert transition.score.tolist() == [2]
    assert (
        not {*vars(transition.s), *vars(transition.prev), *vars(task_env.state), *(f.name for f in task_env.fields)}
        & fields.keys()
    )


def test_only_the_fields_that_are_read_are_computed(played):
    fields = {"double": "2 * s.count", **COUNT, "broken": "s.obs[:, 99]"}
    rows = played(fields=fields, reads=["double"])[0].rows
    assert rows["double"][-1] == 10 and "broken" not in rows


@pytest.mark.parametrize("num_envs", [1, 2, 3])
@pytest.mark.parametrize(
    ("name", "expr", "last"),
    [
        ("norm", "np.linalg.norm(s.obs, axis=-1)", 5),
        ("picked", "sum(getattr(s, name) for name in ('count', 'step'))", 10),
        ("target", "np.array([1.0, 2.0])", [1, 2]),
        ("squeezed", "s.obs[:, :1].squeeze()", 5),
        ("bonus", "2 * s.success", 2),
    ],
)
def test_expressions_mean_the_same_for_any_number_of_envs(played, num_envs, name, expr, last):
    episode = played(num_envs=num_envs, fields={**COUNT, name: expr}, measure={"success": "s.count > 4"})[0]
    assert episode.rows[name][-1].tolist() == last


def test_observed_fields_replace_the_policys_input(completed):
    fields = {"left": "s.horizon - s.step"}
    task_env = make_task_env(completed(fields=fields, train={"observe": ["left", "obs"]}), 2, [])
    task_env.reset([1, 2])
    task_env.step(np.zeros((2, 1)))
    task_env.restart(np.array([1]), [7])
    assert task_env.obs.tolist() == [[4, 1, 1], [5, 0, 7]]


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"measure": {"success": "s.cuont > 1"}}, "Did you mean `count`"),
        ({"measure": {"success": "count > 1"}}, "`s.count`"),
        ({"measure": {"success": "s['count'] > 1"}}, "`s.name`"),
        ({"measure": {"success": "info['third']"}}, "a field with `from`"),
        ({"measure": {"success": "s.count > 1 and s.count < 3"}}, "(a < b) & (c < d)"),
        ({"measure": {"success": "s.count > 1 & s.count < 3"}}, "(a < b) & (c < d)"),
        ({"measure": {"success": "s.count / 10"}}, "gave 0.1, not true or false"),
        ({"measure": {"success": "s.count * np.nan"}}, "gave nan"),
        ({"measure": {"success": "s.obs[0] > 1"}}, "s.obs[:, 0]"),
        ({"measure": {"success": "s.count > 1", "hold": 6}}, "last 5 steps"),
        ({"measure": {"success": "s.won"}, "fields": {"won": "s.success"}}, "needs the result of that test"),
        ({"measure": {"score": "math.sqrt(s.count)"}}, "from `np`"),
        ({"measure": {"score": "s.obs"}}, "has shape (3, 2)"),
        ({"measure": {"score": "s.count - np.linalg.norm(s.obs)"}}, "depends on the others"),
        ({"measure": {"score": "toy_envs.py:terms"}}, "not one array"),
        ({"measure": {"score": "toy_envs.py:running_totl"}}, "Did you mean `running_total`"),
        ({"fields": {"wide": "s.obs[:, 0] - s.obs[:, :1]"}}, "depends on the others"),
        ({"fields": {"a": "s.b", "b": "s.a"}}, "depend on one another"),
        ({"fields": {"a": "prev.a + 1"}}, "reads itself"),
        ({"fields": {"obs": "s.step"}}, "`obs` is taken"),
        ({"fields": {"success": {"from": "info['third']"}}}, "`success` is taken"),
        ({"fields": {"a": {"expr": "s.step", "hidden": True}}, "train": {"observe": "a"}}, "no visible field"),
        ({"fields": {"a": "s.step + np.inf"}, "train": {"observe": "a"}}, "`a` in `train.observe`"),
    ],
)
def test_a_mistake_in_the_tasks_code_is_named(refusal, keys, said):
    assert said in refusal(**{"fields": COUNT, **keys})
