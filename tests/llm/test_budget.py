import pytest

from rewardsmith.errors import InputError, Paused
from rewardsmith.llm.calls import DEFAULTS, Calls
from rewardsmith.llm.cost import spent
from rewardsmith.llm.provider import Reply
from rewardsmith.task.settings import LlmSettings

MODEL = "openai/stand-in"
# A call's worst case is exactly one dollar.
PRICED = {"input_price": 0, "output_price": 100, "max_output_tokens": 10_000}


def is_over_budget(outcome):
    return isinstance(outcome, Paused) and outcome.status == "over-budget"


def test_a_budget_of_zero_sends_nothing(ask, model, server):
    assert is_over_budget(ask(model, max_usd=0, **PRICED)[0])
    assert not server.seen


def test_the_limit_holds_when_parallel_calls_use_all_they_may(ask, model, server, folder):
    server.respond = lambda seen: seen.answer(end="length", tokens=(20, seen.limit))
    outcomes = ask(model, *"abcdefgh", max_usd=2.5, **PRICED)
    assert sorted(seen.limit for seen in server.seen) == [5_000, 10_000, 10_000]
    assert sum(map(is_over_budget, outcomes)) == 5
    assert sum("--max-usd" in outcome.warnings[-1] for outcome in outcomes if isinstance(outcome, Reply)) == 1
    assert spent(folder)["usd"] == 2.5


def test_a_call_waits_for_the_reservations_of_others(ask, server):
    assert all(reply.complete for reply in ask(MODEL, *"abcdef", max_usd=1.5, **PRICED))
    assert {seen.limit for seen in server.seen} == {10_000}


def test_a_call_that_waits_for_the_budget_is_not_sent_after_an_error(folder, requests, server):
    server.respond = server.hold
    with pytest.raises(ZeroDivisionError), Calls(MODEL, folder, LlmSettings(parallel=2, **PRICED), 1.5) as calls:
        futures = calls.ask(requests("a", "b", "queued"))
        assert server.arrived.acquire(timeout=30)
        futures[-1].add_done_callback(lambda _: server.released.set())
        raise ZeroDivisionError
    assert len(server.seen) == 1


def test_the_prompt_counts_towards_the_worst_case(ask):
    assert is_over_budget(ask(MODEL, text="word " * 2_000, max_usd=0.1, input_price=100, output_price=0)[0])


def test_spending_carries_over_a_resume_even_if_the_server_gave_no_usage(ask, server):
    server.respond = lambda seen: seen.answer(tokens=None)
    assert ask(MODEL, "a", max_usd=1.05, **PRICED)[0].usd is None
    assert is_over_budget(ask(MODEL, "b", max_usd=1.05, **PRICED)[0])
    assert ask(MODEL, "b", max_usd=2, **PRICED)[0].complete


def test_a_budget_without_a_price_is_refused(ask, server):
    assert isinstance(ask(MODEL, max_usd=5)[0], InputError)
    assert not server.seen


@pytest.mark.parametrize("provider", DEFAULTS)
def test_the_table_prices_a_known_model_and_a_setting_overrides_one_side(ask, provider):
    model = f"{provider}/{DEFAULTS[provider]}"
    [listed] = ask(model, "listed", max_usd=5)
    [output_only] = ask(model, "output", input_price=0)
    [input_only] = ask(model, "input", output_price=0)
    assert 0 < output_only.usd < listed.usd == pytest.approx(input_only.usd + output_only.usd)
