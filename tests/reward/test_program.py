from dataclasses import replace

import numpy as np
import pytest

from rewardsmith.critic.returns import Rescored
from rewardsmith.data import episodes as store
from rewardsmith.data.episodes import Outcome
from rewardsmith.errors import InputError, RewardFault
from rewardsmith.reward.program import State, total
from rewardsmith.reward.sandbox import GuardedReward

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
FIELDS = ["x", "xy", "step"]


def state(x):
    return State({"x": np.array(x, float), "xy": np.ones((3, 2)), "step": np.full(3, 7)})


def pay(body, memory="{}", parameters="s, prev, mem", x=(1, 2, 3)):
    reward = GuardedReward(f"MEMORY = {memory}\ndef reward({parameters}):\n    {body}\n", FIELDS)
    return reward.terms(state(x), state([0, 0, 1]), reward.memory(3))


def fault(*args, **options):
    with pytest.raises(RewardFault) as caught:
        pay(*args, **options)
    return caught.value.finding


def episode(*xs):
    rows = {"x": np.array(xs, float), "step": np.arange(len(xs)), "file": np.zeros((len(xs), 2), bool)}
    return store.Episode("idle", 0, Outcome(len(xs) - 1, None, None, False, 1.5, 0.0, True), rows, rows["x"][1:])


def test_arrays_flags_and_plain_numbers_are_terms():
    terms = pay("return {'gain': s.x - prev.x, 'flag': s.x > 2, 'cost': -1}")
    assert all(term.dtype == np.float64 for term in terms.values())
    assert total(terms).tolist() == [0, 1, 2]


@pytest.mark.parametrize("parameters", ["s", "s, before", "s, prev, mem=None", "s, weights=np.ones(2)", "s, *rest"])
def test_trailing_parameters_may_be_left_out(parameters):
    assert pay("return s.x", parameters=parameters)["reward"].tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    ("start", "update", "values"),
    [
        ("0", "mem.m += s.x / 2", [0.5, 1, 1.5]),
        ("1", "mem.m /= 2", [0.5] * 3),
        ("0", "mem.m[s.x > 2] = 4.0", [0, 0, 4]),
        ("False", "mem.m |= s.x > 2", [0, 0, 1]),
        ("np.inf", "mem.m = np.minimum(mem.m, s.x)", [1, 2, 3]),
        ("0.0", "mem.m = s.x; mem.m += 1", [2, 3, 4]),
    ],
)
def test_memory_takes_what_a_python_number_would(start, update, values):
    assert pay(f"{update}; return mem.m", f"{{'m': {start}}}")["reward"].tolist() == values


@pytest.mark.parametrize(
    ("body", "code"),
    [
        ("return s.xx", "unknown-field"),
        ("return mem.other", "unknown-field"),
        ("return s.xy", "shape"),
        ("return s.x + s.xy", "shape"),
        ("mem.m = s.xy", "shape"),
        ("return {}", "contract"),
        ("return {1: s.x}", "contract"),
        ("return s.x, {}", "contract"),
        ("return None", "contract"),
        ("mem.m = None; return 0", "contract"),
        ("mem.m[s.x > 1] += 0.5; return mem.m", "contract"),
        ("s.x[0] = 1", "mutates-input"),
        ("a = prev.x; a += 1", "mutates-input"),
        ("return 1 if s.x > 1 else 0", "crash"),
        ("return 1e31 * s.x", "non-finite"),
    ],
)
def test_each_fault_has_its_code_and_line(body, code):
    finding = fault(body, "{'m': 0}")
    assert (finding.code, finding.line) == (code, 3)


@pytest.mark.parametrize("memory", ["[0]", "{'m': None}", "{'_count': 0}", "{1: 0}"])
def test_memory_is_declared_as_names_and_numbers(memory):
    assert fault("return 0", memory).code == "contract"


def test_the_state_cannot_be_changed():
    with pytest.raises(ValueError, match="read-only"):
        del state([1]).x


def test_an_endless_call_is_stopped(monkeypatch):
    monkeypatch.setattr("rewardsmith.reward.sandbox.CALL_SECONDS", 0.2)
    assert fault("while True: pass").code == "timeout"


def test_a_nan_is_reported_with_its_term_and_inputs():
    finding = fault("return {'fine': s.x, 'root': np.sqrt(2 - s.x)}")
    assert finding.term == "root" and "is nan at step 7, where s.x = 3" in finding.message


def test_a_nan_from_the_env_is_not_blamed_on_the_reward():
    with pytest.raises(InputError, match="`x` is NaN at step 7"):
        pay("return s.x", x=[1, np.nan, 1])


@pytest.mark.parametrize(
    ("source", "rewards"),
    [
        ("def reward(s, prev): return s.x - prev.x", [[1, 2, 3], [-1], [5, 1]]),
        ("MEMORY = {'m': 0}\ndef reward(s, prev, mem): mem.m += s.x; return mem.m", [[1, 4, 10], [8], [5, 11]]),
    ],
)
def test_rescoring_spans_no_reset(monkeypatch, source, rewards):
    monkeypatch.setattr(store, "CHUNK", 4)
    reward, episodes = GuardedReward(source, FIELDS), [episode(0, 1, 3, 6), episode(9, 8), episode(0, 5, 6)]
    assert [terms["reward"].tolist() for terms in store.rescore(reward, episodes, ["x"])] == rewards
    assert store.rescore(reward, [], ["x"]) == []


def test_returns_are_discounted_from_the_first_step():
    played = episode(0, 1, 3, 6)
    ended = replace(played, outcome=replace(played.outcome, terminated=True))
    assert Rescored(ended, {"term": np.array([2.0, 2, 4])}, gamma=0.5, horizon=10).value == 4


def test_stored_episodes_come_back_whole_or_in_part(tmp_path):
    episodes, path = [episode(0, 1, 3), episode(9, 8)], tmp_path / "episodes.npz"
    store.save(episodes, path)
    for before, after in zip(episodes, store.load(path), strict=True):
        assert after.outcome == before.outcome
        np.testing.assert_equal((after.rows, after.scores), (before.rows, before.scores))
    assert store.load(path, ["x"])[1].rows.keys() == {"x", "step"}


@pytest.mark.parametrize("kept", [0, 3, 300])
def test_a_cut_archive_is_reported_as_damaged(tmp_path, kept):
    path = tmp_path / "episodes.npz"
    store.save([episode(0, 1)], path)
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(InputError, match="damaged"):
        store.load(path)
