import pytest

from rewardsmith.llm.calls import Calls
from rewardsmith.llm.provider import Message, Request
from rewardsmith.task.settings import LlmSettings


@pytest.fixture(autouse=True)
def server(stand_in):
    """Used by every test here, so that none can reach a real provider or see a real key."""
    with stand_in() as running:
        yield running


@pytest.fixture(params=["openai/stand-in", "anthropic/stand-in"])
def model(request):
    return request.param


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "a run" / "calls"


@pytest.fixture
def requests():
    """Requests whose prompt is their key, unless `text` is given."""

    def make(*keys, text=None, optional=False):
        return [Request(key, (Message("system", "Be brief."), Message("user", text or key)), optional) for key in keys]

    return make


@pytest.fixture
def ask(folder, requests):
    """The outcome of each call, a reply or an error, from a `Calls` of their own."""

    def run(model, *keys, text=None, optional=False, max_usd=None, into=folder, **settings):
        with Calls(model, into, LlmSettings(**settings), max_usd) as calls:
            futures = calls.ask(requests(*(keys or ["r1c1-a0"]), text=text, optional=optional))
        return [future.exception(0) or future.result() for future in futures]

    return run
