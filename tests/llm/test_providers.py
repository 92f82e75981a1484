import logging
import traceback

import pytest

from rewardsmith.errors import InputError, Paused
from rewardsmith.llm.provider import Reply

OPENAI, ANTHROPIC = "openai/stand-in", "anthropic/stand-in"


def test_a_reply_comes_back_with_its_tokens_and_cost(ask, model):
    assert ask(model, input_price=2, output_price=10) == [Reply("Hello.", True, 20, 5, pytest.approx(90e-6), ())]


def test_four_samples_are_four_plain_requests(ask, model, server):
    server.respond = lambda seen: seen.answer(seen.prompt)
    assert [reply.text for reply in ask(model, *"abcd")] == list("abcd")
    assert not any({"n", "seed", "temperature"} & set(seen.body) for seen in server.seen)


def test_anthropic_takes_the_system_prompt_apart_and_no_blank_turn(ask, server):
    ask(ANTHROPIC, text=" ")
    assert server.seen[0].body["system"] == "Be brief."
    assert server.seen[0].body["messages"] == [{"role": "user", "content": "(empty)"}]


def test_a_temperature_of_zero_is_sent(ask, model, server):
    ask(model, temperature=0.0)
    assert server.seen[0].body["temperature"] == 0


def test_a_rejected_temperature_is_dropped_for_good(ask, model, server):
    server.respond = lambda seen: (
        seen.error(400, "Unsupported value: 'temperature'") if "temperature" in seen.body else seen.answer()
    )
    replies = ask(model, *"abcd", temperature=0.7, parallel=1)
    assert all(reply.complete and "temperature" in reply.warnings[0] for reply in replies)
    assert len(server.seen) == 5


def test_a_server_that_wants_max_tokens_gets_it(ask, server):
    server.respond = lambda seen: (
        seen.answer() if "max_tokens" in seen.body else seen.error(422, "Unexpected field: max_completion_tokens")
    )
    assert all(reply.complete for reply in ask(OPENAI, *"abcd", max_output_tokens=77))
    assert {seen.limit for seen in server.seen} == {77}


def test_a_server_that_ignores_the_limit_is_reported_and_sent_the_older_name(ask, server):
    server.respond = lambda seen: seen.answer(tokens=(20, seen.body.get("max_tokens", 500)))
    first, second = ask(OPENAI, *"ab", max_output_tokens=100, parallel=1)
    assert "ignored the output limit" in first.warnings[0]
    assert second.output_tokens == 100


def test_a_server_that_overshoots_the_limit_and_rejects_the_older_name_gets_the_newer_again(ask, server):
    complaint = "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead."
    server.respond = lambda seen: (
        seen.error(400, complaint) if "max_tokens" in seen.body else seen.answer(tokens=(20, 101))
    )
    assert all(reply.complete for reply in ask(OPENAI, *"abc", max_output_tokens=100, parallel=1))
    assert len(server.seen) == 4


def test_a_server_that_rejects_both_names_is_asked_once_with_each(ask, server):
    server.respond = lambda seen: seen.error(400, "Unknown: max_tokens, max_completion_tokens")
    assert (ask(OPENAI)[0].code, len(server.seen)) == ("request-rejected", 2)


def test_a_limit_too_high_for_the_model_names_the_setting(ask, model, server):
    server.respond = lambda seen: seen.error(400, "max_tokens is too large: 16000")
    [error] = ask(model, max_output_tokens=16_000)
    assert isinstance(error, InputError)
    assert "too large" in error.message and "max_output_tokens" in error.message
    assert len(server.seen) == 1


@pytest.mark.parametrize(("status", "code"), [(401, "not-authorised"), (403, "not-authorised"), (404, "unknown-model")])
def test_a_wrong_key_or_model_stops_at_once(ask, model, server, status, code):
    server.respond = lambda seen: seen.error(status)
    errors = ask(model, *"abc", parallel=1)
    assert all(isinstance(error, InputError) and error.code == code for error in errors)
    assert len(server.seen) == 1


@pytest.mark.parametrize("status", [429, 500, 529])
def test_an_outage_is_retried_a_bounded_number_of_times_and_can_be_resumed(ask, model, server, status):
    server.respond = lambda seen: seen.error(status)
    [error] = ask(model, retries=2)
    assert isinstance(error, Paused) and error.status == "interrupted"
    assert len(server.seen) == 3
    server.respond = lambda seen: seen.answer()
    assert ask(model)[0].text == "Hello."


def test_a_passing_fault_goes_unnoticed(ask, model, server):
    server.respond = lambda seen: seen.error(429) if len(server.seen) == 1 else seen.answer()
    assert ask(model)[0].complete


@pytest.mark.parametrize("fault", ["hangs up", "stalls"])
def test_a_dead_connection_pauses_the_run(ask, model, server, fault):
    server.respond = server.hold if fault == "stalls" else lambda seen: None
    [error] = ask(model, retries=0, timeout=0.2)
    assert isinstance(error, Paused) and error.status == "interrupted"


@pytest.mark.parametrize(
    ("text", "end"),
    [("def reward(s):\n    return 1", "length"), ("", "length"), ("I cannot.", "refusal"), ("", "stop")],
)
def test_a_cut_refused_or_empty_reply_is_not_complete(ask, model, server, text, end):
    server.respond = lambda seen: seen.answer(text, end)
    [reply] = ask(model)
    assert (reply.text, reply.complete, reply.output_tokens) == (text, False, 5)
    assert "not whole" in reply.warnings[0]


def test_an_overload_before_any_output_is_retried(ask, server):
    overload = {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}
    server.respond = lambda seen: seen.stream([seen.events()[0], overload]) if len(server.seen) < 3 else seen.answer()
    [error] = ask(ANTHROPIC, retries=0)
    assert isinstance(error, Paused) and "Overloaded" in error.message
    assert ask(ANTHROPIC, retries=1)[0].complete


def test_cached_prompt_tokens_are_counted(ask, server):
    def respond(seen):
        events = seen.events()
        events[0]["message"]["usage"] |= {"cache_read_input_tokens": 300, "cache_creation_input_tokens": 4000}
        return seen.stream(events)

    server.respond = respond
    assert ask(ANTHROPIC)[0].input_tokens == 4320


@pytest.mark.parametrize(("counted", "warns"), [(512, True), (1800, False), (2048, False)])
def test_far_fewer_prompt_tokens_than_were_sent_is_a_warning(ask, model, server, counted, warns):
    server.respond = lambda seen: seen.answer(tokens=(counted, 5))
    [reply] = ask(model, text="Push the puck to the target. " * 300)
    assert any("context" in warning for warning in reply.warnings) == warns


@pytest.mark.parametrize("tokens", [None, (0, 0)])
def test_missing_usage_is_unknown_and_not_zero(ask, model, server, tokens):
    server.respond = lambda seen: seen.answer(tokens=tokens)
    assert ask(model, input_price=1, output_price=1) == [Reply("Hello.", True, None, None, None, ())]


@pytest.mark.parametrize(("kind", "body"), [("text/html", "<html>Sign in</html>"), ("application/json", "[1]")])
def test_a_web_page_is_not_taken_for_a_reply(ask, model, server, kind, body):
    server.respond = lambda seen: (200, {"content-type": kind}, body)
    [error] = ask(model)
    assert isinstance(error, InputError) and "BASE_URL" in error.message


@pytest.mark.parametrize("choices", [[], None, [{}], [{"message": None}]])
def test_no_choice_is_an_empty_reply(ask, server, choices):
    server.respond = lambda seen: seen.json({"choices": choices})
    [reply] = ask(OPENAI)
    assert (reply.text, reply.complete) == ("", False)


def test_an_error_inside_a_200_pauses_the_run(ask, server):
    server.respond = lambda seen: seen.json({"error": {"code": 502, "message": "Upstream failed"}})
    [error] = ask(OPENAI)
    assert isinstance(error, Paused) and "Upstream failed" in error.message


@pytest.mark.parametrize(("status", "body"), [(200, "\n \n"), (200, '{"choices": [{"mess'), (499, "Closed")])
def test_a_gateway_that_gives_up_on_a_slow_reply_pauses_the_run(ask, server, status, body):
    server.respond = lambda seen: (status, {"content-type": "application/json"}, body)
    assert ask(OPENAI)[0].code == "provider-down"


@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize(("name", "value"), [("https_proxy", "http://me:hush@127.0.0.1:x"), ("SSL_CERT_FILE", "hush")])
def test_a_network_setting_that_the_sdk_cannot_use_is_named_but_not_shown(ask, model, monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    [error] = ask(model)
    assert error.code == "bad-network" and name.upper() in error.message and "hush" not in error.message


@pytest.mark.parametrize("status", [200, 400, 401, 500])
def test_an_echoed_key_reaches_no_error_log_or_file(ask, model, server, folder, caplog, status):
    caplog.set_level(logging.DEBUG)
    echo = f"{'.' * 380} {server.key}"
    server.respond = lambda seen: seen.answer(echo) if status == 200 else seen.error(status, echo)
    [outcome] = ask(model, retries=0)
    shown = repr(outcome) if status == 200 else "".join(traceback.format_exception(outcome))
    assert "[key]" in shown
    assert server.key[:8] not in shown + caplog.text + "".join(path.read_text() for path in folder.iterdir())


def test_effort_and_extra_fields_reach_the_server(ask, server):
    extra = {"top_k": 5, "output_config": {"format": None}}
    for model in (OPENAI, ANTHROPIC):
        ask(model, model[0], effort="low", extra=extra)
    chat, messages = (seen.body for seen in server.seen)
    assert (chat["reasoning_effort"], chat["top_k"], messages["top_k"]) == ("low", 5, 5)
    assert messages["output_config"] == {"effort": "low", "format": None}


@pytest.mark.parametrize(
    ("usage", "prices", "usd"),
    [({}, {}, 0.25), ({}, {"input_price": 1, "output_price": 2}, 30e-6), ({"is_byok": True}, {}, None)],
)
def test_a_gateways_own_figure_is_the_cost_unless_prices_are_set(ask, server, usage, prices, usd):
    usage = {"prompt_tokens": 20, "completion_tokens": 5, "cost": 0.25, **usage}
    server.respond = lambda seen: seen.json({"choices": [{"message": {"content": "Hi."}}], "usage": usage})
    assert ask(OPENAI, **prices)[0].usd == pytest.approx(usd)


def test_a_local_server_needs_no_key(ask, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "")
    assert ask(OPENAI)[0].complete


def test_ollama_is_free_and_is_sent_nothing_of_the_openai_account(ask, server, monkeypatch):
    monkeypatch.setenv("OLLAMA_HOST", server.url.removeprefix("http://"))
    monkeypatch.setenv("OPENAI_ORG_ID", server.key)
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", f"api-key: {server.key}\nauthorization: Bearer {server.key}")
    [reply] = ask("ollama/qwen3:8b", max_usd=0)
    [seen] = server.seen
    assert reply.usd == 0
    assert (seen.path, seen.body["model"], seen.body["max_tokens"]) == ("/v1/chat/completions", "qwen3:8b", 32_000)
    assert server.key not in str(seen.headers)
