"""`openai/` against a real server and a real, tiny model. See docs/how-to/models.md for how to run it."""

import os
import socket
import subprocess
import time

import pytest

from rewardsmith.llm.cost import spent

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
URL = os.environ.get("REWARDSMITH_TEST_SERVER")
EXECUTABLE = os.environ.get("REWARDSMITH_TEST_TRANSFORMERS")


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.fixture
def real_url():
    if URL:
        yield URL
        return
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [EXECUTABLE, "serve", NAME, "--host", "127.0.0.1", "--port", str(port)]
    with subprocess.Popen(command, env=os.environ | {"OMP_NUM_THREADS": "1"}) as process:
        try:
            deadline = time.monotonic() + 300
            while not is_listening(port):
                assert process.poll() is None and time.monotonic() < deadline, "the server did not start"
                time.sleep(0.5)
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            process.kill()


@pytest.mark.opt_in
@pytest.mark.skipif(not (URL or EXECUTABLE), reason="set REWARDSMITH_TEST_TRANSFORMERS or REWARDSMITH_TEST_SERVER")
def test_a_real_server_answers_counts_tokens_and_honours_the_limit(real_url, ask, folder, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", real_url)
    monkeypatch.delenv("OPENAI_API_KEY")
    model = f"openai/{NAME}"
    whole = ask(model, "a", "b", text="What is the capital of France?", max_output_tokens=200, temperature=0.0)
    assert all(reply.complete and "Paris" in reply.text and not reply.warnings for reply in whole)
    [cut] = ask(model, "cut", text="Write a long story about a puck.", max_output_tokens=8)
    assert (cut.complete, cut.output_tokens) == (False, 8)
    assert spent(folder)["llm_calls"] == 3 and spent(folder)["input_tokens"] > 30
