import pytest


@pytest.mark.parametrize(
    ("spec", "values"),
    [
        ({"from": "info['third']"}, [False, False, False, True]),
        ({"from": "info['late']"}, [0, 0, 7, 0]),
        ({"from": "info['late']", "initial": -0.5}, [-0.5, -0.5, 7.0, -0.5]),
        ({"from": "info['never']", "initial": [1, 2]}, [[1, 2]] * 4),
        ({"from": "info['pair']", "initial": 9}, [[9.0, 9.0], [1.0, -0.5], [2.0, -0.5], [3.0, -0.5]]),
        ({"from": "env.state"}, [[0.0, 0.0], [1.0, 0.0], [2.0, 0.0], [3.0, 0.0]]),
        ({"from": "toy_envs.py:by_name"}, [0, 10, 20, 30]),
        ({"from": "toy_envs.py:by_position"}, [0.0, 3.0, 5.0, 5.0]),
    ],
)
def test_a_field_keeps_the_values_and_type_that_it_read(played, spec, values):
    # Compared as text, so that False, 0 and 0.0 differ.
    assert repr(played(horizon=3, fields={"x": spec})[0].rows["x"].tolist()) == repr(values)


def test_a_collection_is_padded_and_its_items_keep_their_ids(played):
    for episode in played(seeds=[0, 1], num_envs=1, horizon=2, fields={"coin": {"from": "env.coins", "max_items": 2}}):
        assert episode.rows["coin"].tolist() == [[[1, 1], [2, 2]], [[2, 2], [0, 0]], [[3, 3], [2, 2]]]
        assert episode.rows["coin_present"].tolist() == [[True, True], [True, False], [True, True]]
        assert episode.rows["coin_id"].tolist() == [[0, 1], [1, -1], [2, 1]]


def test_the_members_of_a_set_are_their_own_identity(played):
    rows = played(horizon=1, fields={"cell": {"from": "set(range(env.t, 2))", "max_items": 2}})[0].rows
    assert rows["cell_id"].tolist() == [[0, 1], [1, -1]]


def test_items_beyond_the_limit_are_left_out_if_the_task_asks(played):
    rows = played(fields={"x": {"from": "[5, 6, 7]", "max_items": 2, "truncate": True}})[0].rows
    assert rows["x"][-1].tolist() == [5, 6]


@pytest.fixture
def short_probe(monkeypatch):
    monkeypatch.setattr("rewardsmith.envs.make._MOST_STEPS", 50)


@pytest.mark.usefixtures("short_probe")
@pytest.mark.parametrize(
    ("spec", "said"),
    [
        ({"from": "info['thrid']"}, "`thrid` never appeared. Did you mean `third`?"),
        ({"from": "info.get('thrid')"}, "always None"),
        ({"from": "third"}, "info['key']"),
        ({"from": "env.speed"}, "no attribute 'speed'"),
        ({"from": "'text'"}, "not numbers"),
        ({"from": "list(range(env.t))"}, "set `max_items`"),
        ({"from": "env.t", "max_items": 2}, "not a dict, set or list"),
        ({"from": "info['pair']", "initial": [1, 2, 3]}, "has shape (3,)"),
        ({"from": "toy_envs.py:muddled"}, "takes (env, observation)"),
    ],
)
def test_a_field_that_cannot_be_read_is_named(refusal, spec, said):
    message = refusal(fields={"x": spec})
    assert said in message and "x" in message


@pytest.mark.usefixtures("short_probe")
def test_a_misspelt_key_of_the_observation_is_matched_too(refusal):
    assert "Did you mean `arm`" in refusal("Fixed", env_kwargs={"kind": "dict"}, fields={"x": {"from": "obs['arn']"}})


@pytest.mark.parametrize("spec", ["s.step", {"from": "env.t"}])
def test_a_collections_companions_keep_their_names(refusal, spec):
    assert "`coin_id` is taken" in refusal(fields={"coin": {"from": "env.coins", "max_items": 2}, "coin_id": spec})
