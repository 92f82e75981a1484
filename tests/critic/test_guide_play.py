from pathlib import Path

import numpy as np
import pytest

from rewardsmith.critic.episode_bank import load_bank
from rewardsmith.critic.native import load_native
from rewardsmith.reward.constants import constants
from rewardsmith.reward.static_checks import text_errors
from rewardsmith.search.guide import take_guide

LOCK = Path(__file__).parents[1] / "toys" / "lock.py"


def lock(kind="discrete", factory="Lock", **changes):
    return {
        "goal": "Open the lock.",
        "env": f"{LOCK}:{factory}",
        "horizon": 12,
        "env_kwargs": {"kind": kind},
        "fields": {"secret": {"expr": "s.tag", "hidden": True}},
        "measure": {"success": "s.turns == 6", "score": "s.turns", "score_by": "max"},
        "train": {"eval_episodes": 16},
        "critic": {"explore_steps": 0},
    } | changes


def guide(returned, *body, memory=""):
    lines = "".join(f"    {line}\n" for line in ("n = len(s.step)", *body, f"return {returned}"))
    return f"MEMORY = {{{memory}}}\ndef guide(s, mem):\n{lines}"


@pytest.mark.parametrize(
    ("kind", "row"),
    [
        ("box", "np.tile([[1, 9], [99, 3]], (n, 1, 1))"),
        ("discrete", "np.full(n, -2.0)"),
        ("multi", "np.tile([3, 2], (n, 1))"),
        ("binary", "np.tile([True, False, True], (n, 1))"),
        ("dict", "np.tile([1.5, 3], (n, 1))"),
    ],
)
def test_a_guide_acts_in_the_envs_own_units_in_every_kind_of_space(probed, kind, row):
    played, errors, warnings = take_guide(probed(lock(kind)), guide(row))
    assert (played.success, played.score, played.episodes, played.kept) == (1.0, 6.0, 16, True)
    assert (errors, warnings) == ([], [])


def test_its_episodes_and_their_counterfactuals_join_the_bank_and_widen_the_ranges(probed):
    jobs = probed(lock())
    assert next(each.high for each in jobs.env.fields if each.field.name == "turns") < 6
    take_guide(jobs, guide("np.full(n, -2)"))
    assert next(each.high for each in jobs.env.fields if each.field.name == "turns") == 6
    episodes = load_bank([jobs.bank["guide"]], None)[0]
    plain, noisy = ([e for e in episodes if e.source == name] for name in ("guide", "guide with noise"))
    assert {*np.concatenate([e.rows["action"][1:] for e in plain])} == {-2}
    assert len({*np.concatenate([e.rows["action"][1:] for e in noisy])}) > 2
    idle = {episode.seed for episode in episodes if episode.source == "idle"}
    assert len(idle) >= 2 and idle <= {episode.seed for episode in plain}
    assert all("secret" not in episode.rows for episode in episodes)
    recorded = next(e for e in load_native(jobs.bank["guide"], jobs.env.task) if e.source == "guide")
    assert recorded.native.tolist() == [1, 2, 3, 4, 5, 6]


def test_memory_restarts_with_each_episode_and_no_ended_env_is_shown(probed):
    # There are more episodes than envs. A seventh call would index past the plan's end.
    body = ("assert np.all(mem.calls == s.step)", "mem.calls += 1", "plan = np.full(6 if mem.calm.all() else 99, -2)")
    source = guide(
        "plan[s.step]", "mem.calm = mem.calm & (s.turns == s.step)", *body, memory="'calls': 0, 'calm': True"
    )
    assert probed(lock()).play_guide(source).result.success == 1.0


FAULTS = [
    ("np.zeros((n, 2))", "shape", "not (N,)"),
    ("-2", "shape", "shape ()"),
    ("{'a': s.step}", "contract", "returned dict"),
    ("np.where(s.step == 3, np.nan, -2)", "non-finite", "nan at step 3"),
    ("np.full(n, 0.5)", "bad-action", "whole numbers"),
    ("np.full(n, 6)", "bad-action", "from -3 to 5"),
    ("s.turnz", "unknown-field", "`turns`"),
    ("s.secret", "unknown-field", "no field `secret`"),
    ("mem.stage", "unknown-field", "MEMORY"),
    ("np.add(s.step, 1, out=s.step)", "mutates-input", "`s`, which is"),
    ("1 * (s.tag == s.tag.max())", "cross-env", "alone"),
    ("np.random.rand(n)", "forbidden", "a guide must"),
    ("s.step.ctypes", "forbidden", "ctypes"),
    ("next(x for x in iter(int, 1) if x)", "timeout", "One call"),
]


def test_each_fault_is_a_finding_with_its_line_and_a_remedy(probed, monkeypatch):
    monkeypatch.setattr("rewardsmith.reward.sandbox.CALL_SECONDS", 0.3)
    jobs = probed(lock())
    for returned, code, words in FAULTS:
        # The reward's own `return` comes later, and is not to blame.
        [error] = take_guide(jobs, guide(returned) + "def reward(s):\n    return s.turns\n")[1]
        assert (error.code, error.line) == (code, 4) and error.remedy and words in str(error), error
    assert "guide" not in jobs.bank


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("def reward(s): return s.x", "no top-level function `guide`, only `reward`"),
        ("def guide(s, prev, mem): return s.x", "needs 3 arguments"),
        ("def guide(s, prev): return s.x", "takes `prev`"),
    ],
)
def test_a_function_of_another_name_or_signature_is_refused_from_its_text(source, words):
    [error] = text_errors(source, "guide")
    assert error.code == "contract" and words in error.message and "def guide(s, mem)" in error.remedy


def test_an_illegal_action_is_never_sent_and_is_warned_of(probed):
    played, _, [warning] = take_guide(probed(lock(factory="MaskedLock")), guide("np.where(s.step < 2, 5, -2)"))
    assert played.success == 1.0 and "25% of the guide's actions were illegal" in warning


def test_a_guide_that_never_succeeds_is_dropped_and_its_failure_shows_its_memory(probed):
    source = guide("np.where(mem.stage, 0, -2)", "mem.stage = mem.stage | (s.turns == 4)", memory="'stage': 0")
    jobs = probed(lock())
    played, errors, [warning] = take_guide(jobs, source)
    assert (played.success, played.score, played.kept, errors) == (0.0, 4.0, False, [])
    assert "never succeeded" in warning and "guide" not in jobs.bank
    assert "mem.stage turns 1" in "\n".join(jobs.play_guide(source).failures[0])


@pytest.mark.parametrize(("action", "kept"), [(-2, True), (1, False)])
def test_without_a_test_of_success_a_guide_must_beat_untrained_play(probed, action, kept):
    jobs = probed(lock(measure={"score": "s.turns", "score_by": "max"}))
    played, _, warnings = take_guide(jobs, guide(f"np.full(n, {action})"))
    assert (played.success, played.kept, "guide" in jobs.bank, not warnings) == (None, kept, kept, kept)


def test_a_reward_and_a_guide_share_a_file_but_neither_memory_nor_tuning(probed):
    source = "KEY = -2\nPAY = 2.0\n" + guide("np.full(n, KEY)", "mem.calls += 1", memory="'calls': 0")
    source += "def reward(s, prev, mem):\n    assert not mem.calls.any()\n    return PAY * (s.turns - prev.turns)\n"
    jobs = probed(lock())
    assert take_guide(jobs, source)[0].kept and not jobs.criticise(source).errors
    assert constants(source) == {"PAY": 2.0}
