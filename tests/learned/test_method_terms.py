"""Each blend, loss and learned term against a value that was worked out by hand."""

import math
from itertools import pairwise
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rewardsmith.reward import method_terms as terms
from rewardsmith.rl.learned import network
from rewardsmith.rl.learned.imitation import split
from rewardsmith.rl.learned.term_weights import advantages_of, cosine, ridge
from rewardsmith.search.labeller import read_answers

YES, NO = np.array([True]), np.array([False])


def one(**values):
    return {name: np.array([float(value)]) for name, value in values.items()}


def plain(paid):
    return {name: pytest.approx(value[0]) for name, value in paid.items()}


def constant(name, inputs, outputs):
    """A network that gives these outputs."""
    return {
        f"{name}_0": np.zeros((inputs + 1, 1)),
        f"{name}_1": np.zeros((2, 1)),
        f"{name}_2": np.array([np.zeros(len(outputs)), outputs]),
    }


def test_a_gate_holds_gains_back_until_the_outcome_and_charges_losses_at_once():
    mem = SimpleNamespace(gate_earned=np.zeros((1, 8)))
    paid = [plain(terms.gate(one(outcome=outcome, farm=2, cost=-1), mem)) for outcome in (0.5, 0.5, 0)]
    assert paid == [{"outcome": o, "farm": farm, "cost": -1} for o, farm in ((0.5, 0), (0.5, 4), (0, 2))]


def test_a_product_scales_progress_and_never_softens_a_loss():
    paid = terms.product(one(progress=8, soft_a=0.5, soft_b=0.25, soft_c=3, outcome=-1))
    assert plain(paid) == {"progress": 8, "soft_a": -4, "soft_b": -3, "soft_c": 0, "outcome": -1}
    assert plain(terms.product(one(progress=-2, soft_a=0.5))) == {"progress": -2, "soft_a": 0}


def test_potentials_pay_the_same_discounted_sum_on_any_path_to_an_end():
    for path in ([1, 5, 2], [1, -3, 9, 9, 4]):
        mem, last = SimpleNamespace(potentials=np.zeros((1, 4))), len(path) - 1
        paid = [
            terms.potential(one(near=value), 0.5, np.array([at == 0]), np.array([at == last]), mem)["near"][0]
            for at, value in enumerate(path)
        ]
        assert paid[1] == 0.5 * path[1] - 1 and paid @ 0.5 ** np.arange(len(path)) == pytest.approx(-1)


def test_ridge_finds_the_weights_and_gives_none_to_a_sum_that_never_varies():
    sums = np.array([[0, 0, 7], [1, 0, 7], [0, 1, 7], [1, 1, 7.0]])
    assert ridge(sums, sums @ [2, -3, 0] + 5) == pytest.approx([2 / 1.001, -3 / 1.001, 0])


def test_credit_is_the_return_within_an_episode_less_what_the_state_explains():
    rewards = np.array([[0, 0.0], [1, 3]])[..., None]
    credit = advantages_of(rewards, np.zeros((2, 2), bool), np.zeros((2, 2, 1)))
    assert credit[..., 0] == pytest.approx(np.array([[-0.95, 0.95], [-1, 1]]))
    cut = advantages_of(rewards, np.array([[True, True], [False, False]]), np.zeros((2, 2, 1)))
    assert cut[0, :, 0] == pytest.approx([0, 0], abs=1e-9)
    assert (cosine(np.array([3, 4]), np.array([-1, 0])), cosine(np.zeros(2), np.ones(2))) == (-0.6, 0)


@pytest.mark.parametrize(
    "loss, shape, value",
    [
        (network.squared_error, (5, 3), lambda out, y: 0.5 * (out - y) ** 2),
        (network.cross_entropy, (5, 3), lambda out, y: np.logaddexp(0, out) - y * out),
        (network.bradley_terry, (5, 2, 3), lambda out, y: np.logaddexp(0, d := out[:, 0] - out[:, 1]) - y * d),
    ],
)
def test_each_gradient_is_the_slope_of_its_loss(loss, shape, value):
    rng = np.random.default_rng(0)
    learned = {name: rng.normal(size=each.shape) / 4 for name, each in network.new_network("m", 3, 1, rng).items()}
    inputs, targets = rng.normal(size=shape), rng.random((5, 1))
    for name, grad in zip(learned, network.gradients(list(learned.values()), inputs, targets, loss), strict=True):
        nudge = 1e-6 * rng.normal(size=grad.shape)
        ends = [
            value(terms.network(inputs, {**learned, name: learned[name] + s * nudge}, "m"), targets) for s in (1, -1)
        ]
        assert (ends[0] - ends[1]).mean() / 2 == pytest.approx((grad * nudge).sum(), rel=1e-4)


def test_a_helpful_event_pays_an_eighth_the_second_time():
    learned = {"event_entries": np.array([0, 0]), "event_labels": np.array([1.0, 0.0])}
    learned |= {"event_lows": np.array([0.5, -9]), "event_highs": np.array([9, 0.5])}
    mem, path = SimpleNamespace(event_counts=np.zeros((1, 2))), np.array([0, 1, 1, 0, 1.0]).reshape(-1, 1, 1)
    paid = [terms.event_bonus(terms.events(x, was, learned), learned, mem)[0] for was, x in pairwise(path)]
    assert paid == [1, 0, 0, 1 / 8]


def test_relatedness_pays_the_change_in_what_the_action_frequencies_say():
    learned = {"model_0": np.array([[0.0], [1.0], [0.0]]), "model_1": np.array([[1.0], [0.0]]), "is_fitted": 1.0}
    learned |= {"model_2": np.array([[2.0], [0.0]]), "options": np.arange(2)}
    mem = SimpleNamespace(action_sums=np.array([[1.0, 0.0]]))
    paid = terms.relatedness_gain(np.array([1]), np.array([2]), 0.9, learned, mem)
    assert paid[0] == pytest.approx(0.9 * math.tanh(math.tanh(math.tanh(0.5))))


def test_transport_keeps_both_masses_even():
    """Both states are nearest to the first column, which has room for only one of them."""
    assert terms.transport_costs(np.array([[0.0, 2.0], [0.0, 1.0]])) == pytest.approx([0, 1], abs=0.02)


def test_an_episode_earns_its_transport_whatever_was_paid_in_advance():
    learned = {"demonstrations": np.array([[[0.0], [1.0]]]), "stride": 1}
    mem = SimpleNamespace(transport_path=np.zeros((1, 2, 1)), transport_nearest=np.zeros((1, 1, 2)))
    first = terms.transport(np.array([[0.0]]), np.array([1]), NO, learned, mem)[0]
    second = terms.transport(np.array([[0.8]]), np.array([2]), YES, learned, mem)[0]
    assert (first, first + second) == pytest.approx(((1 + math.exp(-5)) / 8, (1 + math.exp(-1)) / 2), abs=1e-3)


def test_stages_part_where_the_features_jump_and_later_ones_weigh_double():
    assert split(np.array([0, 0, 0, 5, 5, 9, 9, 9.0])[:, None], 3) == [0, 3, 5, 8]
    learned = {"stage_means": np.array([[0.0], [1.0]]), "stage_precisions": np.array([[4.0], [4.0]])}
    assert terms.stage_likeness(np.array([[1.0]]), learned)[0] == pytest.approx((math.exp(-2) + 2) / 3)


def test_likelihood_falls_with_the_squared_error_and_stops_at_zero():
    learned = {**constant("predictor", 1, [1.0]), "change_scale": 10.0, "predictor_precision": 4.0}
    paid = terms.likelihood(np.array([[0.1], [0.2], [9.0]]), np.zeros((3, 1)), learned)
    assert paid == pytest.approx([1, 0.8, 0])


def test_each_bonus_for_novelty():
    """With this encoder, every state has the features (1, 0)."""
    learned, x = {"encoder": np.array([[0, 0], [0, math.pi / 2]]), "novelty_scale": 2.0}, np.zeros((1, 1))
    assert terms.rnd(x, {**learned, **constant("rnd", 1, [0.5, 1.0])})[0] == pytest.approx(2 * 1.25)
    store = np.array([[1.0, gap] for gap in range(7)])
    assert terms.re3(x, {**learned, "re3_store": store})[0] == pytest.approx(2 * math.log(5))
    mem = SimpleNamespace(e3b_inverse=10 * np.eye(2)[None])
    assert [terms.e3b(x, learned, mem)[0] for _ in range(3)] == pytest.approx([1, 0.1 / 1.1, 0.1 / 2.1])


@given(
    st.lists(st.sampled_from(["yes", "No", "FIRST", "second", "unsure"]), max_size=12),
    st.sampled_from(["{}: {}", "{}. {}.", "- **{}**: `{}`, because 3: no", "Pair {}: {}\r"]),
    st.text(),
)
def test_answers_are_read_however_they_are_set_out_and_the_last_counts(words, layout, before):
    reply = "\n".join([before, "1: unsure", *(layout.format(at, word) for at, word in enumerate(words, 1))])
    wanted = [{"yes": 1, "first": 1, "no": 0, "second": 0}.get(word.lower()) for word in words]
    assert [read_answers(reply)[at + 1] for at in range(len(words))] == wanted
