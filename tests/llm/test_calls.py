import errno
import json
import signal
import subprocess
import sys
import threading

import pytest

from rewardsmith.errors import InputError, Paused
from rewardsmith.llm.calls import Calls
from rewardsmith.llm.cost import spent
from rewardsmith.llm.provider import render
from rewardsmith.task.settings import LlmSettings

MODEL = "openai/stand-in"


def test_a_call_is_three_files(ask, folder, requests):
    ask(MODEL, "k")
    assert sorted(path.name for path in folder.iterdir()) == ["k.json", "k.prompt.md", "k.reply.md"]
    assert (folder / "k.prompt.md").read_text() == render(requests("k")[0].messages)
    assert (folder / "k.reply.md").read_text() == "Hello."
    assert json.loads((folder / "k.json").read_text())["model"] == MODEL


def test_a_stored_call_is_the_same_and_needs_no_key_or_budget(ask, server, monkeypatch):
    server.respond = lambda seen: seen.answer("a\r\nb \ud800", end="length")
    first = ask("anthropic/stand-in")
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    assert ask("anthropic/stand-in", max_usd=0) == first
    assert len(server.seen) == 1


def test_a_reply_that_arrives_on_a_full_disk_is_not_bought_again(ask, folder, server, monkeypatch):
    def no_room(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    def fill_the_disk(seen):
        held.append(sum(path.stat().st_size for path in folder.glob(".*")))
        full.setattr("rewardsmith.llm.store.write_text", no_room)
        full.setattr("rewardsmith.llm.store.write_json", no_room)
        return seen.answer("word " * 16_000)

    server.respond, held = fill_the_disk, []
    with monkeypatch.context() as full:
        assert all(isinstance(error, OSError) for error in ask(MODEL, "bought", "not sent", parallel=1))
    assert (folder / "bought.json").stat().st_size <= held[0] and spent(folder)["llm_calls"] == 1
    assert ask(MODEL, "bought")[0].text == (folder / "bought.reply.md").read_text() == "word " * 16_000
    assert len(server.seen) == 1


def test_the_price_table_is_not_loaded_between_the_arrival_of_a_reply_and_its_storing(folder, server):
    script = f"""
import pathlib, sys
from rewardsmith.task.settings import LlmSettings
from rewardsmith.llm.calls import Calls
from rewardsmith.llm.provider import Message, Request
late = []
sys.addaudithook(lambda event, args: late.clear() if event == "socket.connect" else late.append((event, args)))
with Calls({MODEL!r}, pathlib.Path({str(folder)!r}), LlmSettings(), None) as calls:
    calls.ask([Request("a", (Message("user", "Hi."),))])[0].result()
print(*(args[0] for event, args in late if event == "import"))
"""
    imported = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert len(server.seen) == 1 and "genai_prices" not in imported


def test_a_stored_reply_that_was_cut_is_named_but_new_line_ends_are_not(ask, folder, server):
    server.respond = lambda seen: seen.answer("one\ntwo")
    first = ask(MODEL, "a")
    (folder / "a.reply.md").write_bytes(b"one\r\ntwo")
    assert ask(MODEL, "a") == first
    (folder / "a.reply.md").write_text("one")
    assert "a.reply.md is not the reply" in ask(MODEL, "a")[0].message


def test_ask_returns_at_once_and_a_key_in_flight_is_not_bought_again(folder, requests, server):
    server.respond = server.hold
    with Calls(MODEL, folder, LlmSettings(), None) as calls:
        futures = calls.ask(requests("a", "a")) + calls.ask(requests("a"))
        assert not any(future.done() for future in futures)
        server.released.set()
    assert [future.result().text for future in futures] == ["Hello."] * 3
    assert len(server.seen) == 1


def test_calls_run_side_by_side_up_to_the_setting(folder, requests, server):
    server.respond = server.hold
    with Calls(MODEL, folder, LlmSettings(parallel=3), None) as calls:
        calls.ask(requests(*"abcde"))
        assert all(server.arrived.acquire(timeout=30) for _ in range(3))
        assert not server.arrived.acquire(timeout=0.1)
        server.released.set()
    assert spent(folder)["llm_calls"] == 5


def test_after_an_error_calls_in_flight_are_stored_and_no_more_start(folder, requests, server):
    server.respond = server.hold
    with pytest.raises(ZeroDivisionError), Calls(MODEL, folder, LlmSettings(parallel=1), None) as calls:
        sent, queued = calls.ask(requests("sent", "queued"))
        assert server.arrived.acquire(timeout=30)
        queued.add_done_callback(lambda _: threading.Timer(0.05, server.released.set).start())
        raise ZeroDivisionError
    assert sent.result(0).complete and (folder / "sent.json").exists()
    assert isinstance(queued.exception(0), Paused)
    assert isinstance(calls.ask(requests("late"))[0].exception(0), Paused)
    assert len(server.seen) == 1


@pytest.mark.skipif(sys.platform == "win32", reason="sends SIGINT")
def test_ctrl_c_does_not_wait_for_a_slow_reply(folder, server):
    server.respond = server.hold
    script = f"""
import pathlib, signal
from rewardsmith.task.settings import LlmSettings
from rewardsmith.llm.calls import Calls
from rewardsmith.llm.provider import Message, Request
signal.signal(signal.SIGINT, signal.default_int_handler)
with Calls({MODEL!r}, pathlib.Path({str(folder)!r}), LlmSettings(), None) as calls:
    calls.ask([Request("a", (Message("user", "Hi."),))])[0].result()
"""
    with subprocess.Popen([sys.executable, "-c", script], stderr=subprocess.PIPE, text=True) as process:
        try:
            assert server.arrived.acquire(timeout=60)
            process.send_signal(signal.SIGINT)
            assert "KeyboardInterrupt" in process.communicate(timeout=15)[1]
        finally:
            process.kill()


def test_spending_adds_up_and_keeps_unknowns_unknown(ask, folder):
    assert spent(folder) == {"llm_calls": 0, "input_tokens": 0, "output_tokens": 0, "usd": 0}
    ask(MODEL, "a", "b", input_price=2, output_price=10)
    assert spent(folder) == {"llm_calls": 2, "input_tokens": 40, "output_tokens": 10, "usd": 0.00018}
    ask(MODEL, "unpriced")
    assert spent(folder) == {"llm_calls": 3, "input_tokens": 60, "output_tokens": 15, "usd": None}


@pytest.mark.parametrize("damage", ["{", "[]", '{"usd": "much"}'])
def test_a_damaged_record_is_named(ask, folder, damage):
    ask(MODEL, "a")
    (folder / "a.json").write_text(damage)
    with pytest.raises(InputError, match=r"a\.json"):
        spent(folder)


def test_no_sdk_is_imported_before_it_is_used():
    script = "import sys, rewardsmith.llm.calls, rewardsmith.llm.cost; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert not {"openai", "anthropic", "genai_prices", "numpy"} & set(loaded)
