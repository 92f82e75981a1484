"""A search whose model, worker or env lets it down."""

import pytest

import rewardsmith

RIGHT, LEFT = '{"right": s.x - prev.x, "done": 1.0 * s.success}', '{"left": prev.x - s.x}'
QUICK = {"confirm_seeds": 1, "steps": 3072, "critic": {"screen": "off", "explore_steps": 0}}
CLIFF = """
import os
from line import Line

class Cliff(Line):
    def step(self, action):
        if self.x < -1.3:
            os._exit(0)
        return super().step(action)
"""


def test_an_outage_pauses_the_run_and_a_cut_reply_that_parses_is_not_trained(line, stand_in, reply):
    with stand_in() as server:
        server.respond = lambda seen: seen.error(503)
        once = {"candidates": 1, "repairs": 0}
        paused = rewardsmith.run(line, model="openai/stand-in", out="run", **once, **QUICK)
        assert (paused.status, paused.spent.llm_calls) == ("interrupted", 0) and "503" in paused.message
        server.respond = lambda seen: seen.answer(reply(RIGHT), end="length", tokens=(20, 50))
        resumed = rewardsmith.resume("run")
    [candidate] = resumed.candidates
    assert (candidate.status, candidate.env_steps, resumed.spent.llm_calls) == ("refused", 0, 1)
    assert "cut off" in candidate.findings[0].message
    assert any("the context was probably cut" in warning for warning in resumed.warnings)


def test_a_candidate_whose_worker_dies_without_a_word_is_labelled_and_the_run_goes_on(line, reply, replay):
    psutil = pytest.importorskip("psutil")
    before = set(psutil.Process().children(recursive=True))
    line.with_name("cliff.py").write_text(CLIFF)
    model = replay(reply(LEFT), reply(RIGHT))
    result = rewardsmith.run(line, env="cliff.py:Cliff", model=model, candidates=2, cuts=[], **QUICK)
    [finding, *_] = result.candidates[0].findings
    assert (result.candidates[0].status, finding.code, result.best.id) == ("failed", "crash", "r1c2")
    assert "exited with status 0" in finding.message
    assert not [
        child for child in set(psutil.Process().children(recursive=True)) - before if "boot.py" in str(child.cmdline())
    ]


def test_an_env_that_breaks_in_every_training_stops_the_run_with_its_own_error(line, reply, replay):
    model = replay(reply(RIGHT), reply(LEFT))
    with pytest.raises(rewardsmith.InputError, match=r"(?s)the motor is on fire.*the limit is 5%"):
        rewardsmith.run(line, model=model, candidates=2, rounds=3, envs=1, env_kwargs={"break_after": 500}, **QUICK)
