import pytest

from rewardsmith.errors import InputError, Paused
from rewardsmith.llm.calls import Calls
from rewardsmith.llm.cost import spent
from rewardsmith.llm.provider import Reply
from rewardsmith.task.settings import LlmSettings


@pytest.fixture
def replay(tmp_path):
    source = tmp_path / "replies"
    source.mkdir()
    for name in ("10.md", "2.md", "1.md", "README.md", "notes.txt", ".hidden.md"):
        (source / name).write_text(name)
    return f"replay/{source}"


def test_manual_writes_every_prompt_and_lists_all_that_are_awaited(folder, requests):
    with Calls("manual", folder, LlmSettings(), 0) as calls:
        first, _ = calls.ask(requests("a", "b"))
        calls.ask(requests("c", optional=True))
    pause = first.exception()
    assert isinstance(pause, Paused) and pause.status == "waiting" and "resume" in pause.message
    for key in "abc":
        assert "Be brief." in (folder / f"{key}.prompt.md").read_text()
        assert str(folder / f"{key}.prompt.md") in str(pause) and str(folder / f"{key}.reply.md") in str(pause)
    assert spent(folder)["llm_calls"] == 0


def test_manual_takes_a_saved_reply_and_still_waits_for_a_blank_one(ask, folder):
    ask("manual", "a", "b")
    (folder / "a.reply.md").write_bytes(b"\xef\xbb\xbfone\r\ntwo")
    (folder / "b.reply.md").write_text(" \n")
    reply, pause = ask("manual", "a", "b")
    assert reply == Reply("one\ntwo", True, None, None, 0, ())
    assert "b.reply.md" in pause.message and "a.reply.md" not in pause.message
    assert spent(folder) == {"llm_calls": 1, "input_tokens": None, "output_tokens": None, "usd": 0}


def test_manual_keeps_the_prompt_that_was_answered_and_renews_one_that_was_not(ask, folder):
    ask("manual", "a", "b", text="Before the remark.")
    for key in "ac":
        (folder / f"{key}.reply.md").write_text("one")
    ask("manual", "a", "b", "c", text="After the remark.")
    assert ["After the remark." in (folder / f"{key}.prompt.md").read_text() for key in "abc"] == [False, True, True]


def test_manual_names_a_reply_that_is_not_utf8(ask, folder):
    ask("manual", "a")
    (folder / "a.reply.md").write_text("hello", encoding="utf-16")
    [error] = ask("manual", "a")
    assert isinstance(error, InputError) and "a.reply.md" in error.message


def test_a_folder_is_served_in_natural_order_across_a_resume(ask, replay):
    assert [reply.text for reply in ask(replay, "z", "y")] == ["1.md", "2.md"]
    assert [reply.text for reply in ask(replay, "x", "y", "z")] == ["10.md", "2.md", "1.md"]


def test_with_no_reply_left_a_repair_gets_none_for_good_and_a_proposal_pauses(ask, replay, folder, tmp_path):
    *_, pause = ask(replay, *"abcd")
    assert isinstance(pause, Paused) and "no reply left" in pause.message
    assert ask(replay, "repair", optional=True) == [None]
    (tmp_path / "replies" / "11.md").write_text("more")
    assert ask(replay, "repair", optional=True) == [None]
    assert ask(replay, "d")[0].text == "more"
    assert spent(folder)["llm_calls"] == 4


def test_a_run_is_replayed_by_key_for_free_and_a_cut_reply_stays_cut(ask, server, folder, tmp_path):
    server.respond = lambda seen: seen.answer(seen.prompt, "length" if seen.prompt == "b" else "stop")
    ask("openai/stand-in", "a", "b", input_price=1, output_price=1)
    model, again = f"replay/{folder.parent}", tmp_path / "again"
    cut, whole, missing = ask(model, "b", "a", "c", into=again, max_usd=0)
    assert (cut.text, cut.complete, whole.text, whole.complete) == ("b", False, "a", True)
    assert isinstance(missing, Paused) and "c.reply.md" in missing.message
    assert ask(model, "c", optional=True, into=again) == [None]
    assert spent(again)["usd"] == 0


def test_reply_files_need_no_records_to_be_served_by_key(ask, tmp_path):
    (tmp_path / "b.reply.md").write_text("mine")
    assert ask(f"replay/{tmp_path}", "b") == [Reply("mine", usd=0)]
