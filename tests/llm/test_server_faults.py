"""Each kind of complaint, in the words of the servers that make it."""

import time
from email.utils import formatdate

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rewardsmith.errors import InputError, Paused
from rewardsmith.llm.calls import Calls
from rewardsmith.llm.server_faults import Complaint
from rewardsmith.task.settings import LlmSettings

OPENAI, ANTHROPIC = "openai/stand-in", "anthropic/stand-in"
OVERLOAD = {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}


def complaint(status, message, **more):
    return lambda seen: seen.json({"error": {"message": message, **more}}, status)


@pytest.mark.parametrize("events", [4, 7], ids=["thinking", "writing"])
@pytest.mark.parametrize("ending", ["quiet", "broken", "error event", "half an event"])
def test_a_stream_that_breaks_is_tried_again_and_never_stored(ask, server, folder, ending, events):
    def broken(seen):
        status, headers, body = seen.stream(seen.events()[:events] + [OVERLOAD] * (ending == "error event"))
        body += 'event: message_delta\ndata: {"ty\n\n' if ending == "half an event" else ""
        return status, headers | ({"content-length": "99999"} if ending == "broken" else {}), body

    server.respond = lambda seen: broken(seen) if len(server.seen) < 3 else seen.answer()
    [error] = ask(ANTHROPIC, retries=0)
    assert isinstance(error, Paused) and ("Overloaded" in error.message) == (ending == "error event")
    assert [path.name for path in folder.iterdir()] == ["r1c1-a0.prompt.md"]
    assert ask(ANTHROPIC, retries=1)[0].text == "Hello."


@pytest.mark.parametrize("fault", [{"finish_reason": "error"}, {"error": {"code": 502, "message": "Lost"}}])
def test_a_gateways_fault_in_mid_reply_is_tried_again(ask, server, fault):
    half = {"choices": [{"message": {"content": "def rew"}, **fault}]}
    server.respond = lambda seen: seen.json(half) if len(server.seen) == 1 else seen.answer()
    assert ask(OPENAI)[0].text == "Hello."


@pytest.mark.parametrize(
    ("body", "headers", "seconds"),
    [
        ([{"error": {"message": "You exceeded your current quota. Please retry in 41.5s."}}], {}, 41.5),
        ({"error": {"message": "Quota.", "details": [{"retryDelay": "12s"}]}}, {}, 12),
        ({"message": "Please try again in 1m30s. Need more?"}, {}, 90),
        ({"message": "Please try again in 20ms."}, {}, 0.02),
        ({"message": "Please retry after 7 seconds."}, {}, 7),
        ("Slow down.", {"retry-after": "300"}, 300),
        ("Slow down.", {"retry-after": "soon"}, None),
    ],
)
def test_the_wait_is_read_wherever_the_server_puts_it(body, headers, seconds):
    found = Complaint.of(429, body, headers)
    assert found.wait() == pytest.approx(seconds) and not found.message.startswith(("[", "{"))


def test_a_wait_may_be_a_date():
    assert 590 < Complaint(429, "", headers={"retry-after": formatdate(time.time() + 600, usegmt=True)}).wait() <= 600


@given(st.text() | st.from_regex(r"retry in [0-9.msh ]{1,12}|context length is [0-9 +>]{1,9}"), st.text())
def test_any_complaint_can_be_read(text, header):
    found = Complaint.of(400, {"error": text}, {"retry-after": header})
    assert (found.wait() or 0) >= 0 and (found.highest_limit(32_000) or 0) < 32_000
    assert isinstance(found.room_in_context(), int | None)


def test_a_rate_limit_is_waited_out(ask, model, server):
    arrivals = []

    def limited(seen):
        arrivals.append(time.monotonic())
        return seen.answer() if len(arrivals) > 1 else (429, {}, '[{"error": {"message": "Please retry in 0.9s."}}]')

    server.respond = limited
    assert ask(model)[0].complete and arrivals[1] - arrivals[0] >= 0.9


def test_a_long_wait_is_announced_and_ends_with_the_run(server, folder, requests):
    server.respond, said = lambda seen: (429, {"retry-after": "900"}, "{}"), []
    with pytest.raises(ValueError), Calls(OPENAI, folder, LlmSettings(), None, say=said.append) as calls:
        [future] = calls.ask(requests("a"))
        while not (said or future.done()):
            time.sleep(0.01)
        raise ValueError
    assert "Waiting 900 s" in said[0] and future.exception(0).code == "not-sent"


def test_a_quota_for_the_day_pauses_the_run_at_once(ask, model, server):
    server.respond = lambda seen: (429, {"retry-after": "18000"}, "{}")
    assert "in 300 minutes" in ask(model)[0].message and len(server.seen) == 1


@pytest.mark.parametrize(
    "respond",
    [
        complaint(429, "You exceeded your current quota.", code="insufficient_quota"),
        complaint(400, "Your credit balance is too low to access the API."),
        complaint(402, "Insufficient credits"),
    ],
)
def test_no_credit_pauses_the_run_at_once_and_says_so(ask, model, server, respond):
    server.respond = respond
    [error] = ask(model)
    assert (error.code, error.exit_status, len(server.seen)) == ("no-credit", 3, 1)


@pytest.mark.parametrize("code", ["invalid_prompt", "content_filter"])
def test_a_flagged_prompt_costs_only_its_own_candidate(ask, server, code):
    server.respond = lambda seen: (
        complaint(400, "Not allowed.", code=code)(seen) if "c1" in seen.prompt else seen.answer()
    )
    flagged, other = ask(OPENAI, "r1c1-a0", "r1c2-a0", parallel=1)
    assert (flagged.complete, flagged.usd, other.complete) == (False, 0, True)
    assert "filter" in flagged.warnings[0] and "Not allowed." in flagged.warnings[1]
    assert ask(OPENAI, "r1c1-a1", optional=True) == [None] and len(server.seen) == 2


@pytest.mark.parametrize(
    ("message", "fits"),
    [
        ("This model's maximum context length is 8192 tokens. However, you requested {asked} tokens "
         "(4000 in the messages, {limit} in the completion).", 4192),
        ("'max_tokens' or 'max_completion_tokens' is too large: {limit}. This model's maximum context length is "
         "8192 tokens and your request has 4000 input tokens ({limit} > 8192 - 4000).", 4192),
        ("input length and `max_tokens` exceed context limit: 4000 + {limit} > 8192", 4192),
        ("max_tokens={limit} cannot be greater than max_model_len=8192", 4000),
        ("max_tokens is too large: {limit}. This model supports at most 4096 completion tokens.", 4096),
        ("max_tokens: {limit} > 4096, which is the maximum allowed for model-20240307", 4096),
    ],
)  # fmt: skip
def test_a_limit_that_does_not_fit_is_lowered(ask, model, server, message, fits):
    server.respond = lambda seen: (
        seen.answer()
        if seen.limit <= 4192
        else seen.error(400, message.format(limit=seen.limit, asked=seen.limit + 4000))
    )
    assert ask(model)[0].complete and server.seen[-1].limit == fits


@pytest.mark.parametrize(
    "respond",
    [
        complaint(400, "request (4100 tokens) exceeds the available context size (2048 tokens), try increasing it"),
        complaint(500, "the request exceeds the available context size", type="exceed_context_size_error"),
        complaint(
            400, "This model's maximum context length is 4096 tokens. However, your request has 4000 input tokens."
        ),
        complaint(400, "prompt is too long: 9000 tokens > 8192 maximum"),
    ],
)
def test_a_prompt_that_does_not_fit_stops_the_run_unless_it_is_a_repair(ask, model, server, respond):
    server.respond = respond
    [error] = ask(model)
    assert isinstance(error, InputError) and "--ctx-size" in error.message and len(server.seen) == 1
    assert ask(model, "r1c2-a1", optional=True) == [None]


def test_a_reply_that_stops_far_below_its_limit_filled_the_context_and_is_not_repaired(ask, model, server):
    server.respond = lambda seen: seen.answer("def rew", "length", (3000, 1096))
    assert "OLLAMA_CONTEXT_LENGTH" in ask(model)[0].warnings[0]
    assert ask(model, "r1c1-a1", optional=True) == [None] and len(server.seen) == 1


def test_a_prompt_that_was_cut_to_the_context_is_noticed(ask, server):
    server.respond = lambda seen: seen.answer(tokens=(4096, 5))
    assert "OLLAMA_CONTEXT_LENGTH" in ask("ollama/any", text="Push the puck. " * 1600)[0].warnings[0]


@pytest.mark.parametrize(
    ("settings", "highest", "limits"),
    [({}, 10**6, [32_000, 64_000]), ({"max_output_tokens": 900}, 10**6, [900]), ({}, 32_000, [32_000])],
)
@pytest.mark.parametrize("optional", [True, False])
def test_a_reply_that_ran_out_is_not_bought_again_at_that_limit(
    ask, model, server, settings, highest, limits, optional
):
    bought = []

    def thinks_forever(seen):
        if seen.limit > highest:
            return seen.error(400, f"max_tokens is too large. This model supports at most {highest}.")
        bought.append(seen.limit)
        return seen.answer("", "length", (20, seen.limit))

    server.respond = thinks_forever
    first, *later = (
        ask(model, f"r1c1-a{attempt}", optional=optional and attempt, **settings)[0] for attempt in range(4)
    )
    assert bought == limits and "llm.max_output_tokens" in first.warnings[0]
    assert not any(reply and reply.complete for reply in later)
