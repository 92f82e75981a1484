"""Whole searches on the line, with replies whose worth is known."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

import rewardsmith
from rewardsmith.search.confirmation import confirmed_result

RIGHT = '{"right": s.x - prev.x, "done": 1.0 * s.success}'
LEFT = '{"left": prev.x - s.x}'
HALFWAY = '{"halfway": -np.abs(s.x - 0.4), "overshot": -30.0 * s.success}'
UNSCREENED = {"critic": {"screen": "off"}}


@pytest.fixture(scope="module")
def mixed(tmp_path_factory, toys, reply, replay):
    """Two rounds with one of everything: a bad reward, prose, a typo that is repaired, a twin and a winner."""
    model = replay(
        reply(LEFT),
        "I would rather not.",
        reply(RIGHT.replace("prev.x", "prev.xx")),
        reply(HALFWAY),
        "Still no code.",
        reply(RIGHT),
        reply(RIGHT, before="# The same again.\n"),
        reply('{"late": s.x / np.where(s.step == 19, 0.0, 1.0)}'),
        reply('{"crash": s.x.nonsense}'),
        reply('{"tiny": 0.0004 + 0 * s.x, "left": prev.x - s.x}'),
    )
    out = tmp_path_factory.mktemp("runs") / "mixed"
    settings = {"model": model, "rounds": 2, "candidates": 4, "repairs": 1, "workers": 2, **UNSCREENED}
    return rewardsmith.run(toys / "line.toml", out=out, **settings)


def test_every_result_belongs_to_its_own_code(mixed):
    by_id = {candidate.id: candidate for candidate in mixed.candidates}
    assert [c.status for c in mixed.candidates[:5]] == ["stopped", "refused", "trained", "trained", "duplicate"]
    assert by_id["r1c1"].score < 0 < by_id["r1c4"].score < by_id["r1c3"].score
    assert '"left"' in Path(by_id["r1c1"].reward_path).read_text()
    assert by_id["r1c2"].reward_path is None and by_id["r1c2"].success is None
    assert by_id["r2c1"].duplicate_of == "r1c3" and by_id["r2c1"].env_steps == 0
    assert [by_id[id].findings[0].code for id in ("r2c2", "r2c3")] == ["non-finite", "crash"]


def test_the_loser_of_a_race_gets_only_part_of_the_budget(mixed):
    assert mixed.candidates[0].env_steps < 6144 / 2 and mixed.candidates[2].env_steps == 6144


def test_the_winner_is_confirmed_on_seeds_that_the_search_never_used(mixed):
    best = mixed.best
    assert (mixed.status, best.id) == ("finished", "r1c3")
    assert [entry.seed for entry in best.confirmed.per_seed] == [1000, 1001]
    assert best.confirmed.interval[0] < best.confirmed.success == 1.0
    assert mixed.baselines["random"].success < 0.2
    assert mixed.spent.env_steps == sum(candidate.env_steps for candidate in mixed.candidates) + 2 * 6144


def test_a_repair_is_told_the_fault_and_is_billed(mixed):
    repair = Path(mixed.run, "calls", "r1c3-a1.prompt.md").read_text()
    assert "no field `xx`. Did you mean `x`?" in repair
    assert mixed.spent.llm_calls == 10 and mixed.spent.input_tokens is None


def test_later_rounds_vary_and_cross_the_best_with_their_feedback(mixed):
    assert [c.parents for c in mixed.candidates[4:7]] == [["r1c3"], ["r1c3"], ["r1c3", "r1c4"]]
    prompt = Path(mixed.run, "calls", "r2c3-a0.prompt.md").read_text()
    for expected in (RIGHT, HALFWAY, "term `right`", "Its best episode: succeeded", "r1c2: refused"):
        assert expected in prompt


def test_feedback_keeps_the_digits_of_a_tiny_term(mixed):
    stored = json.loads(Path(mixed.run, "candidates", "r2c4", "candidate.json").read_text())
    assert "term `tiny`, mean per step: 0.0004," in stored["feedback"]


def test_replaying_a_run_on_one_worker_gives_the_same_results(mixed, toys, tmp_path):
    settings = {"rounds": 2, "candidates": 4, "repairs": 1, "workers": 1, **UNSCREENED}
    again = rewardsmith.run(toys / "line.toml", out=tmp_path / "again", model=f"replay/{mixed.run}", **settings)
    assert [(c.id, c.status, c.score) for c in again.candidates] == [
        (c.id, c.status, c.score) for c in mixed.candidates
    ]
    assert again.best.confirmed == mixed.best.confirmed


def test_a_moved_run_resumes_with_nothing_to_redo(mixed, tmp_path):
    moved = shutil.copytree(mixed.run, tmp_path / "moved")
    resumed = rewardsmith.resume(moved)
    assert resumed.best.reward_path.startswith(str(moved)) and resumed.best.confirmed == mixed.best.confirmed
    assert (resumed.spent.env_steps, resumed.spent.llm_calls) == (mixed.spent.env_steps, 10)


def test_rounds_cannot_be_fewer_than_are_done(mixed):
    with pytest.raises(rewardsmith.InputError, match="total"):
        rewardsmith.resume(mixed.run, rounds=1)
    assert rewardsmith.show(mixed.run).status == "finished"


def test_nobody_is_crowned_when_nothing_beats_random_play(line, reply, replay):
    result = rewardsmith.run(line, model=replay(reply(LEFT)), candidates=1, steps=2048, **UNSCREENED)
    assert (result.status, result.best) == ("no-signal", None)
    with pytest.raises(rewardsmith.RewardError, match="crowned no candidate"):
        rewardsmith.export(result.run, out="export")


def test_stop_at_ends_the_search_once_a_round_is_good_enough(line, reply, replay):
    result = rewardsmith.run(line, model=replay(reply(RIGHT)), candidates=1, rounds=5, stop_at=0.9, confirm_seeds=1)
    assert (result.status, result.rounds_done, result.best.confirmed.interval) == ("finished", 1, None)
    assert result.message == ""


def test_a_search_that_stopped_on_a_lucky_seed_says_so_and_can_use_its_other_rounds(line, reply, replay, monkeypatch):
    def unlucky(*args):
        confirmed, whole = confirmed_result(*args)
        return confirmed, replace(whole, success=0.6)

    monkeypatch.setattr("rewardsmith.search.confirmation.confirmed_result", unlucky)
    model = replay(reply(RIGHT), reply(RIGHT.replace("1.0", "2.0")))
    first = rewardsmith.run(line, model=model, candidates=1, rounds=2, stop_at=0.9, confirm_seeds=1)
    assert first.rounds_done == 1 and "resume with --rounds 2" in first.message
    assert rewardsmith.resume(first.run).rounds_done == 1
    assert rewardsmith.resume(first.run, rounds=2, stop_at=0.8).rounds_done == 1
    last = rewardsmith.resume(first.run, rounds=2)
    assert (last.rounds_done, last.message) == (2, "")


def test_a_round_that_fails_with_one_error_ends_the_search(line, replay):
    result = rewardsmith.run(line, model=replay(*["No."] * 6), candidates=2, rounds=3, repairs=0)
    assert (result.status, result.spent.llm_calls) == ("failed", 2)
    assert "same error" in result.message


def test_a_reward_that_hangs_late_is_labelled_and_the_run_goes_on(line, reply, replay):
    hangs = "def gain(s, prev):\n    while len(s.x) == 16 and s.x.min() > 0.3:\n        pass\n    return s.x - prev.x\n"
    hangs = hangs.replace("s.x.min() > 0.3", "s.step.max() == 20")
    model = replay(reply('{"gain": gain(s, prev)}', before=hangs), reply(RIGHT))
    result = rewardsmith.run(line, model=model, candidates=2, confirm_seeds=1, envs=16)
    first = result.candidates[0]
    assert (first.status, first.findings[0].code) == ("failed", "timeout") and first.findings[0].line in (2, 3)
    assert result.best.id == "r1c2"


def test_when_the_leader_breaks_late_the_runner_up_is_trained_after_all(line, reply, replay):
    # Only training has 16 envs, and its first stage is over before call 150. With memory, each step is one call.
    late = "calls = []\ndef late(s):\n    calls.append(len(s.x))\n    return np.nan if calls.count(16) > 150 else 0.0\n"
    model = replay(
        reply('{"right": s.x - prev.x, "late": late(s)}', before=f"MEMORY = {{'n': 0}}\n{late}"), reply(LEFT)
    )
    result = rewardsmith.run(line, model=model, candidates=2, confirm_seeds=1, envs=16, **UNSCREENED)
    first, second = result.candidates
    assert (first.status, first.findings[0].code, first.findings[0].term) == ("failed", "non-finite", "late")
    assert 6144 / 4 < first.env_steps < second.env_steps == 6144


def test_a_broken_env_stops_the_run_before_any_model_call(line, reply, replay):
    with pytest.raises(rewardsmith.InputError, match=r"(?s)the motor is on fire.*line\.py, line"):
        rewardsmith.run(line, model=replay(reply(RIGHT)), env_kwargs={"break_after": 0}, out="run")
    shown = rewardsmith.show("run")
    assert (shown.status, shown.spent.llm_calls) == ("failed", 0)


def test_an_env_factory_needs_no_file(line):
    import gymnasium as gym

    def make():
        return gym.wrappers.TimeLimit(gym.make("CartPole-v1"), 50)

    task = {"goal": "Balance.", "measure": {"score": "1.0"}, "critic": {"explore_steps": 500}}
    result = rewardsmith.train(task, "sparse", env=make, steps=8000, eval_episodes=16)
    assert result.score > 40 > result.baselines["random"].score
