"""Addresses, credentials and proxies, as the SDKs document them."""

import pytest

from rewardsmith.api import doctor
from rewardsmith.llm.calls import default_model

DATED = "/openai/deployments/d/chat/completions?api-version=2024-10-21"


@pytest.mark.parametrize(
    "url", ["/openai/deployments/d?api-version=2024-10-21", DATED, "/openai?api-version=2024-10-21"]
)
def test_an_azure_address_keeps_its_version(ask, server, monkeypatch, url):
    monkeypatch.setenv("OPENAI_BASE_URL", server.url + url)
    assert ask("openai/d")[0].complete
    assert (server.seen[0].path, server.seen[0].headers["api-key"]) == (DATED, server.key)


@pytest.mark.parametrize(
    ("version", "variable", "path", "header"),
    [
        ("", "API_KEY", "/openai/v1/chat/completions", ("authorization", "Bearer azure-secret")),
        ("2024-10-21", "API_KEY", DATED, ("api-key", "azure-secret")),
        ("2024-10-21", "AD_TOKEN", DATED, ("authorization", "Bearer azure-secret")),
    ],
)
def test_azures_own_variables_are_enough(ask, server, monkeypatch, version, variable, path, header):
    monkeypatch.setenv("AZURE_OPENAI_ENDPOINT", f"{server.url}/")
    monkeypatch.setenv(f"AZURE_OPENAI_{variable}", "azure-secret")
    monkeypatch.setenv("OPENAI_API_VERSION", version)
    monkeypatch.setenv("OPENAI_ORG_ID", server.key)
    assert ask("azure/d")[0].complete
    [seen] = server.seen
    assert seen.path == path and header in seen.headers.items() and server.key not in str(seen.headers)


def test_anthropics_bearer_token_stands_for_a_key(ask, server, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY")
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    monkeypatch.setenv("ANTHROPIC_AUTH_TOKEN", server.key)
    server.respond = lambda seen: seen.answer(server.key)
    assert default_model()[0].startswith("anthropic/") and ask("anthropic/any")[0].text == "[key]"
    assert (
        server.seen[0].headers["authorization"] == f"Bearer {server.key}" and "x-api-key" not in server.seen[0].headers
    )


@pytest.fixture
def proxied(server, monkeypatch):
    """The server is also the proxy, and sees a whole URL when it is used as one."""
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("http_proxy", server.url)


@pytest.mark.usefixtures("proxied")
@pytest.mark.parametrize("name", ["openai/any", "anthropic/any", "ollama/any"])
def test_a_server_on_this_machine_is_reached_past_a_proxy(ask, server, name):
    assert ask(name)[0].complete and server.seen[0].path.startswith("/")


@pytest.mark.usefixtures("proxied")
def test_another_server_is_reached_through_the_proxy_which_an_outage_names(ask, model, server, monkeypatch):
    for name in ("OPENAI_BASE_URL", "ANTHROPIC_BASE_URL"):
        monkeypatch.setenv(name, "http://model.invalid")
    server.respond = lambda seen: seen.error(502)
    assert "HTTP_PROXY" in ask(model, retries=0)[0].message and server.seen[0].path.startswith("http://model.invalid/")


def test_doctor_makes_one_tiny_call_and_says_what_it_cost(server):
    check = doctor._model("anthropic/claude-sonnet-5-5")
    assert check.status == "ok" and "20 tokens in and 5 out, which cost $0.000" in check.detail
    server.respond = lambda seen: seen.error(500, "Down.")
    check = doctor._model("openai/any")
    assert check.status == "broken" and "Down." in check.remedy and "run" not in check.remedy
    assert [seen.limit for seen in server.seen] == [256, 256]
