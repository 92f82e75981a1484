"""Each bundled method finishes a run on the puck, and does what its paper is known for."""

import json
from pathlib import Path

import numpy as np

from rewardsmith.reward.constants import constants

STEPS = 8160


def toward(weight=5.0):
    return f'{{"approach": {weight} * (prev.distance - s.distance), "arrive": 5.0 * s.success}}'


AWAY = '{"flee": s.distance - prev.distance, "arrive": -1.0 * s.success}'


def stored(run, id):
    return json.loads(Path(run.run, "candidates", id, "candidate.json").read_text())


def last_point(run, id):
    return json.loads(Path(run.run, stored(run, id)["stage"], "result.json").read_text())["record"]["curve"][-1]


def test_default_races_and_varies_its_moves(on_the_puck, reply, replay):
    model = replay(*(reply(toward(weight)) for weight in (5.0, 4.0, 3.0, 2.0)))
    run, prompt = on_the_puck("default", model, rounds=2, candidates=2)
    assert sorted(c.status for c in run.candidates[:2]) == ["stopped", "trained"]
    assert "adding, removing or" in prompt("r2c1-a0") and "Keep its structure" in prompt("r2c2-a0")
    assert "# Tried so far" in prompt("r2c1-a0")


def test_eureka_trains_everyone_and_keeps_only_the_last_exchange_with_the_rounds_best(on_the_puck, reply, replay):
    second = [AWAY.replace("flee", "retreat"), "{}"]
    model = replay(*map(reply, [AWAY, toward(), *second, toward(4.0), "{}"]))
    run, prompt = on_the_puck("eureka", model, rounds=3, candidates=2)
    assert [c.env_steps for c in run.candidates] == [STEPS, STEPS, STEPS, 0, STEPS, 0]
    assert run.spent.llm_calls == 6 and prompt("r1c1-a0") == prompt("r1c2-a0")
    # Round 2's best is the parent, though round 1 had a better one.
    assert [c.parents for c in run.candidates[2:]] == [["r1c2"], ["r1c2"], ["r2c1"], ["r2c1"]]
    last = prompt("r3c1-a0")
    assert last.count("=== assistant ===") == 1 and '"retreat"' in last and toward() not in last
    values, extremes = last.split("term `retreat`, mean per step: ")[1].split(";")[:2]
    assert len(values.split(",")) == 10 and extremes.startswith(" min ") and "episode success" in last
    assert "Diagnoses" not in last


def test_card_skips_training_on_a_failed_screen_and_keeps_the_whole_dialogue(on_the_puck, reply, replay):
    run, prompt = on_the_puck("card", replay(reply(toward()), reply(AWAY), reply(toward(4.0))))
    assert [(c.status, c.env_steps) for c in run.candidates[:2]] == [("trained", STEPS), ("screened-out", 0)]
    last = prompt("r3c1-a0")
    assert last.count("=== assistant ===") == 2 and last.index(toward()) < last.index(AWAY)
    assert "Its worst episode" in last and "of successes beat the best failure" in last.split(AWAY)[1]


def test_auto_mc_reward_pays_signs_and_has_a_model_review_and_analyse(on_the_puck, reply, replay):
    signed = '{"dense": 1e6 * (prev.distance - s.distance), "sparse": 40.0 * s.success}'
    replies = [reply(toward()), reply(signed), "Verdict: accept", "It circles the cup."]
    replies += [reply(signed.replace("40.0", "50.0")), "Verdict: accept"]
    run, prompt = on_the_puck("auto-mc-reward", replay(*replies), rounds=2)
    assert "takes `dense` and `sparse`" in prompt("r1c1-a1") and "sign(sparse)" in prompt("r1c1-review0")
    terms = last_point(run, "r1c1")["terms"]
    assert (terms["dense"]["low"], terms["dense"]["high"], terms["sparse"]["high"]) == (-0.1, 0.1, 1.0)
    assert "It circles the cup." in prompt("r2c1-a0")


def test_icpl_shows_the_best_the_worst_and_earlier_winners_but_no_measure(on_the_puck, reply, replay):
    model = replay(*map(reply, [AWAY, toward(), toward(4.0), AWAY.replace("flee", "retreat"), toward(3.0), "{}"]))
    run, prompt = on_the_puck("icpl", model, rounds=3, candidates=2, repairs=0)
    assert run.candidates[2].parents == ["r1c2", "r1c1"] and "proxy person" in run.best.selected_by
    last = prompt("r3c1-a0")
    assert "r2c1, judged the best" in last and "r2c2, judged the worst" in last
    assert "earlier round's best, r1c2" in last and f"+    return {toward(4.0)}" in last
    assert not any(word in last for word in ("s.distance < 0.1", "success 0.", "episode success", "score"))


def test_best_of_n_has_no_parents(on_the_puck, reply, replay):
    run, prompt = on_the_puck("best-of-n", replay(reply(AWAY), reply(toward())), rounds=2, candidates=1)
    assert [c.parents for c in run.candidates] == [[], []] and prompt("r2c1-a0") == prompt("r1c1-a0")


def test_text2reward_asks_once_from_a_class_with_an_example(on_the_puck, reply, replay):
    run, prompt = on_the_puck("text2reward", replay(reply(toward())))
    assert len(run.candidates) == run.spent.llm_calls == 1
    assert "class State:\n" in prompt("r1c1-a0") and "    distance: np.ndarray  # (N,) float" in prompt("r1c1-a0")
    assert prompt("r1c1-a0").count("# An example from another task") == 1


def test_progress_counts_pays_for_rare_progress_and_not_the_progress_itself(on_the_puck, reply, replay):
    model = replay(reply('{"nearer": np.clip(1 - s.distance, 0, 1)}'))
    run, prompt = on_the_puck("progress-counts", model, weak=True, candidates=1, steps=60_000)
    assert "one term for each" in prompt("r1c1-a0")
    point, folder = last_point(run, "r1c1"), Path(run.run, stored(run, "r1c1")["stage"])
    assert point["own_return"] < 1.5 < point["terms"]["nearer"]["mean"] * point["result"]["length"]
    # The counts of the first stage came along into the second.
    assert np.load(folder / "combiner.npz")["visits"].sum() == run.candidates[0].env_steps


def test_language_to_rewards_describes_the_motion_and_then_keeps_to_the_library(on_the_puck, reply, replay):
    chosen = '{"close": at_most(s.distance - prev.distance, 0.0, 0.1, 0.5), "in": whenever(s.success, 5.0), '
    chosen += '"nearing": whenever(s.distance < prev.distance - 0.01, 0.2)}'
    cheat = "def at_most(value, bound, width, weight):\n    return 12345.0\n"
    model = replay("distance should be close to 0.", reply(toward()), reply(chosen, before=cheat))
    run, prompt = on_the_puck("language-to-rewards", model, weak=True)
    assert "Write no code" in prompt("r1c1-motion") and "distance should be close to 0." in prompt("r1c1-a0")
    assert "not from the library" in prompt("r1c1-a1")
    code = Path(run.candidates[0].reward_path).read_text()
    assert "def whenever" in code and "def near" not in code and "12345" not in code


def test_ocalm_asks_for_relations_and_holds_the_reward_within_one(on_the_puck, reply, replay):
    run, prompt = on_the_puck("ocalm", replay(reply('{"approach": 30.0 * (prev.distance - s.distance)}')))
    assert "relations between" in prompt("r1c1-a0")
    assert last_point(run, "r1c1")["terms"]["approach"]["high"] == 1.0


def test_autorl_changes_only_the_constants_of_the_given_reward(on_the_puck, tmp_path, replay):
    source = "GAIN = 5.0\nCOST = 0.001\ndef reward(s, prev):\n    return GAIN * (prev.distance - s.distance) - COST\n"
    (tmp_path / "mine.py").write_text(source)
    run, _ = on_the_puck("autorl", replay("Unused."), start_from=tmp_path / "mine.py", rounds=1, candidates=2)
    codes = [Path(c.reward_path).read_text() for c in run.candidates]
    assert [c.id for c in run.candidates] == ["start", "r1c1", "r1c2"] and run.spent.llm_calls == 0
    assert len({constants(code)["GAIN"] for code in codes}) == 3
    assert {code.split("def ")[1] for code in codes} == {source.split("def ")[1]}


def test_heron_fits_a_reward_to_the_users_ranking(on_the_puck):
    run, _ = on_the_puck("heron", parts={"signals": ["prev.distance - s.distance", "-s.speed"]})
    first, second = np.load(Path(run.run, stored(run, "r1c1")["stage"], "combiner.npz"))["weights"]
    assert first > second > 0 and run.spent.llm_calls == 0


def test_revolve_mutates_and_crosses_on_islands(on_the_puck, reply, replay):
    model = replay(*(reply(toward(weight)) for weight in np.linspace(1, 8, 8)))
    run, prompt = on_the_puck("revolve", model, rounds=2, candidates=4, parts={"islands": 2}, seed=1)
    first, second = ([stored(run, c.id) for c in run.candidates if c.round == number] for number in (1, 2))
    islands = {c["id"]: c["island"] for c in first}
    assert list(islands.values()) == [0, 1, 0, 1]
    assert all(islands[parent] == c["island"] for c in second for parent in c["parents"])
    assert {(c["move"], len(c["parents"])) for c in second} == {("mutate", 1), ("cross", 2)}
    assert all(("Change only that" in prompt(f"{c['id']}-a0")) == (c["move"] == "mutate") for c in second)
