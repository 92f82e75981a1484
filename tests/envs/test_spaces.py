import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Text, Tuple

from rewardsmith.envs.spaces import Actions, Observations, leaves
from rewardsmith.errors import InputError

SPACES = [
    Box(-2, 3, ()),
    Box(-1, 1, (2, 3), np.float64),
    Box(-np.inf, np.inf, (2,)),
    Box(20, np.inf, (1,)),
    Box(-np.finfo(float).max, np.finfo(float).max, (1,), np.float64),
    Box(0, 255, (2,), np.uint8),
    Discrete(3, start=-1),
    MultiDiscrete([[2, 3], [4, 2]], start=[[1, 0], [-2, 5]]),
    MultiBinary([2, 2]),
    Dict(move=Box(0, 1, (2,)), tool=Dict(pick=Discrete(3, start=4))),
    Tuple((Discrete(2), MultiBinary(2))),
]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("space", SPACES, ids=str)
def test_every_action_is_in_the_envs_space_and_flattens_back(space):
    actions = Actions(space)
    actions.policy_space.seed(0)
    chosen = np.array([actions.policy_space.sample() for _ in range(20)])
    for row in [*actions.decode(chosen), *actions.sample(np.random.default_rng(0), 20), actions.idle]:
        assert space.contains(actions.native(row))
        np.testing.assert_allclose(actions.flatten(actions.native(row)), row, rtol=1e-6)


@pytest.mark.parametrize(
    ("space", "applied"),
    [
        (Box(-2, 4, (1,)), [-2, -2, 1, 4, 4]),
        (Box(0, 50_000, (1,)), [0, 0, 25_000, 50_000, 50_000]),
        (Box(-np.inf, np.inf, (1,)), [-3, -1, 0, 1, 3]),
        (Box(20, np.inf, (1,)), [20, 20, 21, 22, 24]),
        (Box(1, 3, (1,), np.int32), [1, 1, 2, 3, 3]),
    ],
    ids=str,
)
def test_the_policys_output_spans_the_range(space, applied):
    assert Actions(space).decode(np.array([[-3.0], [-1], [0], [1], [3]])).ravel().tolist() == applied


def test_random_play_picks_each_discrete_action_equally():
    rows = Actions(Discrete(3, start=5)).sample(np.random.default_rng(0), 3000)
    values, counts = np.unique(rows, return_counts=True)
    assert values.tolist() == [5, 6, 7] and counts.min() > 930


def test_the_parts_of_an_action_are_labelled():
    assert Actions(SPACES[9]).labels == ("move[0]", "move[1]", "tool_pick")


def test_discrete_observations_are_one_hot_and_the_rest_flat():
    space = Tuple((Discrete(3, start=-1), MultiDiscrete([2, 2], start=[4, 0]), MultiBinary(2), Box(0, 9, (1, 2))))
    observations = Observations(space)
    encoded = observations.encode(observations.split([(0, [5, 0], [1, 0], [[7, 8]])]))
    assert encoded.dtype == np.float32
    assert encoded.tolist() == [[0, 1, 0, 0, 1, 1, 0, 1, 0, 7, 8]]


def test_an_entry_past_its_range_does_not_spill_into_the_next():
    observations = Observations(MultiDiscrete([2, 2]))
    with pytest.raises(InputError, match=r"is \[2 0\], outside"):
        observations.encode(observations.split([[0, 0], [2, 0]]))


def test_keys_that_join_to_one_name_stay_apart():
    assert list(leaves(Dict(a=Dict(b=Discrete(2)), a_b=Discrete(2)))) == ["a_b", "obs_a_b"]


@pytest.mark.parametrize("kind", [Actions, Observations])
def test_a_space_without_numbers_is_refused(kind):
    with pytest.raises(InputError, match="Text"):
        kind(Text(3))
