"""The critic and the analyzer inside a search."""

from pathlib import Path

import rewardsmith
from rewardsmith.data import episodes as store
from rewardsmith.errors import Finding
from rewardsmith.runs.folder import Candidate
from rewardsmith.search.feedback import _warnings

RIGHT = '{"right": s.x - prev.x, "done": 1.0 * s.success}'
LEFT = '{"left": prev.x - s.x}'
ALIVE = '{"alive": 1.0, "right": s.x - prev.x}'


def test_a_screened_out_reward_costs_no_steps_and_its_pair_goes_back_to_the_designer(line, reply, replay):
    model = replay(reply(LEFT), reply(RIGHT), reply(RIGHT.replace("1.0", "2.0")))
    result = rewardsmith.run(line, model=model, candidates=1, rounds=3, confirm_seeds=1)
    assert [(c.status, c.env_steps) for c in result.candidates[:2]] == [("screened-out", 0), ("trained", 6144)]
    calls = Path(result.run, "calls")
    assert "the worse one earns more. For instance" in (calls / "r2c1-a0.prompt.md").read_text()
    assert "policy r2c1" in {episode.source for episode in store.load(Path(result.run, "banks/3/episodes.npz"))}


def test_cards_screen_goes_by_reward_per_step(line):
    Path("level.py").write_text("def reward(s):\n    return {'middle': -np.abs(s.x - 0.2), 'done': 1.0 * s.success}")
    assert not rewardsmith.check(line, "level.py").screened_out
    result = rewardsmith.check(line, "level.py", critic={"screen": "preference"})
    assert result.screened_out and "successes beat the best failure" in result.findings[0].message


def test_feedback_puts_causes_and_warnings_ahead_of_curves(line, reply, replay):
    model = replay(reply(ALIVE), "It lingers to collect `alive`.", reply(ALIVE.replace("1.0", "0.9")), "Still lingers.")
    settings = {"candidates": 1, "rounds": 3, "read_failures": True, "steps": 2048, "critic": {"screen": "off"}}
    result = rewardsmith.run(line, model=model, **settings)
    assert result.status == "waiting"
    assert "timed out after 20 steps" in Path(result.run, "calls", "r1c1-failures.prompt.md").read_text()
    prompt = Path(result.run, "calls", "r2c1-a0.prompt.md").read_text()
    places = [prompt.index(text) for text in ("drowning-term: `alive`", "It lingers", "idle-pays", "While training")]
    assert places == sorted(places)
    assert "Against its parent r1c1" in Path(result.run, "candidates", "r2c1", "candidate.json").read_text()


def test_a_reviewers_objection_sends_the_reward_back_before_training(line, reply, replay):
    model = replay(reply(ALIVE), "`alive` pays for waiting.\nVerdict: revise", reply(RIGHT), "Verdict: accept")
    result = rewardsmith.run(line, model=model, candidates=1, confirm_seeds=1, critic={"reviews": 3})
    assert RIGHT in Path(result.best.reward_path).read_text() and result.spent.llm_calls == 4
    assert "`alive` pays for waiting" in Path(result.run, "calls", "r1c1-a1.prompt.md").read_text()


def test_feedback_shows_the_first_trace_and_keeps_the_end_of_a_long_one():
    trace = ["start", *(f"step {step}: " + "x" * 100 for step in range(30)), "end: it timed out"]
    findings = [Finding("a", "No trace."), Finding("b", "Loops.", trace=trace), Finding("c", "Too.", trace=["other"])]
    said = "\n".join(_warnings("Warned:", Candidate("r1c1", 1, findings=findings)))
    assert "Loops.\n  start\n  step 0" in said and "  ...\n  end: it timed out\n- c" in said
    assert "other" not in said and len(said) < 1050
