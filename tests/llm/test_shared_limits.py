"""Calls of several runs under one budget and one rate limit."""

import threading
import time
from contextlib import ExitStack

import pytest

from rewardsmith.api.sweep import sweep
from rewardsmith.errors import Paused
from rewardsmith.llm.calls import Calls
from rewardsmith.llm.cost import Budget, SharedLimits
from rewardsmith.task.settings import LlmSettings


@pytest.fixture
def runs(tmp_path):
    with ExitStack() as stack:

        def open_two(model, parallel=8, budget=None, **settings):
            limits = SharedLimits(budget, {model.partition("/")[0]: parallel})
            each = (Calls(model, tmp_path / name, LlmSettings(**settings), None, limits) for name in "ab")
            return limits, *map(stack.enter_context, each)

        yield open_two


def test_runs_share_the_limit_on_calls_in_flight(server, runs, requests):
    lock, flying = threading.Lock(), [0]

    def slowly(seen):
        for change, pause in ((1, 0.1), (-1, 0)):
            with lock:
                flying.append(flying[-1] + change)
            time.sleep(pause)
        return seen.answer()

    server.respond = slowly
    _, *both = runs("openai/stand-in", parallel=2)
    assert all(future.result(60) for future in [f for calls in both for f in calls.ask(requests("a", "b", "c"))])
    assert max(flying) == 2


def test_a_429_in_one_run_holds_back_the_other(server, runs, requests, model):
    arrivals = []

    def limited(seen):
        arrivals.append(time.monotonic())
        return (429, {"retry-after": "0.7"}, "{}") if len(arrivals) == 1 else seen.answer()

    server.respond = limited
    _, first, second = runs(model, retries=0)
    assert isinstance(first.ask(requests("a"))[0].exception(60), Paused)
    assert second.ask(requests("a"))[0].result(60)
    assert arrivals[1] - arrivals[0] >= 0.7


def test_runs_share_one_budget_that_counts_earlier_spending(server, runs, requests):
    server.respond = lambda seen: seen.answer(tokens=(20, seen.limit))
    prices = {"input_price": 0, "output_price": 1000, "max_output_tokens": 1000}
    _, *both = runs("openai/stand-in", budget=Budget(4.5, spent=1.0), **prices)
    errors = [f.exception(60) for f in [future for calls in both for future in calls.ask(requests("a", "b", "c"))]]
    assert len(server.seen) == 3 and [error.status for error in errors if error] == ["over-budget"] * 3


def test_stopping_wakes_a_run_that_waits_for_a_reply(server, runs, requests):
    server.respond = server.hold
    limits, calls, _ = runs("openai/stand-in")
    [future] = calls.ask(requests("a"))
    assert server.arrived.acquire(timeout=60)
    limits.stop()
    assert future.exception(0).status == "interrupted"
    server.released.set()


def test_a_sweep_keeps_one_limit_over_its_cells_and_its_runs(server, line):
    server.respond = lambda seen: seen.answer("No code.", tokens=(5000, 1000))
    line.with_name("sweep.toml").write_text(
        "tasks = ['line.toml']\nmodels = ['openai/stand-in']\nrepeats = 3\n[critic]\nexplore_steps = 0\n"
        "[search]\ncandidates = 1\nrepairs = 0\n[llm]\ninput_price = 0\noutput_price = 1000\nmax_output_tokens = 1000"
    )
    for limit, calls in ((1.5, 1), (2.5, 2)):
        result = sweep("sweep.toml", workers=1, max_usd=limit)
        assert (len(server.seen), result.usd, result.counts["over-budget"]) == (calls, calls, 3 - calls)
