from typing import get_args

import pytest

from rewardsmith.errors import InputError
from rewardsmith.llm.calls import DEFAULTS, check_model, default_model
from rewardsmith.llm.endpoint import find_endpoint
from rewardsmith.task.settings import LlmSettings


def check(name, max_usd=None, **settings):
    return check_model(name, LlmSettings(**settings), max_usd)


def test_the_default_follows_the_keys(monkeypatch):
    assert default_model()[0].startswith("openai/")
    monkeypatch.setenv("OPENAI_API_KEY", " ")
    model, why = default_model()
    assert model.startswith("anthropic/") and "ANTHROPIC_API_KEY" in why
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    assert default_model()[0] == "builtin"


def test_the_sdks_know_the_default_models():
    from anthropic.types import Model
    from openai.types import ChatModel

    assert DEFAULTS["openai"] in get_args(ChatModel)
    assert DEFAULTS["anthropic"] in get_args(get_args(Model)[0])


@pytest.mark.parametrize("name", ["builtin", "manual", "ollama/qwen3:8b", f"openai/{DEFAULTS['openai']}"])
def test_a_valid_name_passes_with_nothing_sent(name, server):
    assert check(name, max_usd=0) == name
    assert not server.seen


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("antropic/x", "Did you mean `anthropic`"),
        ("gpt-6-sol", "`openai/gpt-6-sol`"),
        ("", "ollama/NAME"),
        ("openai/", "`openai/NAME`"),
        ("manual/x", "`manual`"),
        ("replay", "`replay/PATH`"),
        ("replay/no such folder", "does not exist"),
    ],
)
def test_a_wrong_name_comes_with_advice(name, advice):
    with pytest.raises(InputError, match=advice):
        check(name)


@pytest.mark.parametrize(
    ("variable", "value"),
    [("ANTHROPIC_API_KEY", ""), ("ANTHROPIC_API_KEY", "sk-secret\u2026"), ("ANTHROPIC_BASE_URL", "secret:8000")],
)
def test_a_bad_variable_is_named_but_not_shown(monkeypatch, variable, value):
    monkeypatch.setenv(variable, value)
    with pytest.raises(InputError, match=variable) as caught:
        check("anthropic/x")
    assert "secret" not in caught.value.message


def test_only_openai_itself_needs_its_key(monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY")
    assert check("openai/org/model") == "openai/org/model"
    monkeypatch.setenv("OPENAI_BASE_URL", "")
    with pytest.raises(InputError, match="OPENAI_API_KEY is not set"):
        check("openai/x")


def test_a_budget_needs_both_prices():
    with pytest.raises(InputError, match="output_price"):
        check("openai/stand-in", max_usd=1, input_price=1)
    assert check("openai/stand-in", max_usd=1, input_price=1, output_price=0)


def test_a_replay_path_is_made_absolute_and_must_hold_replies(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match="holds no replies"):
        check("replay/.")
    (tmp_path / "1.md").write_text("Hello.")
    assert check("replay/.") == check(f"replay/{tmp_path}") == f"replay/{tmp_path.resolve()}"


@pytest.mark.parametrize(
    ("host", "url"),
    [
        ("", "http://127.0.0.1:11434/v1"),
        ("0.0.0.0", "http://127.0.0.1:11434/v1"),
        (":99", "http://127.0.0.1:99/v1"),
        ("[::1]", "http://[::1]:11434/v1"),
        ("https://localhost/ollama/v1/", "https://localhost/ollama/v1"),
    ],
)
def test_ollama_host_is_read_in_all_its_forms(monkeypatch, host, url):
    monkeypatch.setenv("OLLAMA_HOST", host)
    assert find_endpoint("ollama/x").url == url
