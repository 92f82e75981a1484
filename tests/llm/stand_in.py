"""A loopback server that speaks both wire formats, for the real SDKs to call."""

import json
import os
import threading
from contextlib import contextmanager
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest


@dataclass
class Seen:
    path: str
    headers: dict
    body: dict

    @property
    def limit(self):
        return self.body.get("max_completion_tokens") or self.body["max_tokens"]

    @property
    def prompt(self):
        return self.body["messages"][-1]["content"]

    def answer(self, text="Hello.", end="stop", tokens=(20, 5)):
        """A reply in the caller's format. `end` is `stop`, `length` or `refusal`."""
        if self.path.endswith("/messages"):
            return self.stream(self.events(text, end, tokens))
        message = {"role": "assistant", "content": text}
        if end == "refusal":
            message, end = {"role": "assistant", "content": None, "refusal": text}, "stop"
        body = {"id": "c", "object": "chat.completion", "created": 0, "model": self.body["model"]}
        body["choices"] = [{"index": 0, "message": message, "finish_reason": end}]
        if tokens:
            body["usage"] = {"prompt_tokens": tokens[0], "completion_tokens": tokens[1], "total_tokens": sum(tokens)}
        return self.json(body)

    def events(self, text="Hello.", end="stop", tokens=(20, 5)):
        """Anthropic's events for a thinking block and then a text block."""
        first = {"usage": {"input_tokens": tokens[0], "output_tokens": 1}} if tokens else {}
        last = {"usage": {"output_tokens": tokens[1]}} if tokens else {}
        message = {"id": "m", "type": "message", "role": "assistant", "model": self.body["model"], "content": []}
        reason = {"stop": "end_turn", "length": "max_tokens"}.get(end, end)
        return [
            {"type": "message_start", "message": message | first},
            {"type": "ping"},
            {"type": "content_block_start", "index": 0, "content_block": {"type": "thinking", "thinking": ""}},
            {"type": "content_block_delta", "index": 0, "delta": {"type": "thinking_delta", "thinking": "Hmm."}},
            {"type": "content_block_stop", "index": 0},
            {"type": "content_block_start", "index": 1, "content_block": {"type": "text", "text": ""}},
            {"type": "content_block_delta", "index": 1, "delta": {"type": "text_delta", "text": text[:3]}},
            {"type": "content_block_delta", "index": 1, "delta": {"type": "text_delta", "text": text[3:]}},
            {"type": "content_block_stop", "index": 1},
            {"type": "message_delta", "delta": {"stop_reason": reason, "stop_sequence": None}, **last},
            {"type": "message_stop"},
        ]

    def stream(self, events):
        return (
            200,
            {"content-type": "text/event-stream"},
            "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events),
        )

    def json(self, body, status=200):
        # The header shortens the back-off.
        return status, {"content-type": "application/json", "retry-after-ms": "1"}, json.dumps(body)

    def error(self, status, message="No."):
        return self.json({"type": "error", "error": {"type": "api_error", "message": message}}, status)


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        seen = Seen(self.path, {name.lower(): value for name, value in self.headers.items()}, body)
        self.server.seen.append(seen)
        self.server.arrived.release()
        if (response := self.server.respond(seen)) is None:
            return
        status, headers, text = response
        self.send_response(status)
        for name, value in {"content-length": str(len(text.encode())), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    """`respond` maps a request to a status, headers and a body, or to None to hang up."""

    request_queue_size = 64
    key = "sk-made-up-for-tests-0123456789"

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.seen = []
        self.respond = Seen.answer
        self.arrived = threading.Semaphore(0)
        self.released = threading.Event()

    def hold(self, seen):
        self.released.wait(30)
        return seen.answer()

    def handle_error(self, *_):
        """A client that gave up is part of several tests."""


@contextmanager
def serving():
    """A running server that every provider is pointed at."""
    with pytest.MonkeyPatch.context() as monkeypatch, Server() as running:
        for name in list(os.environ):
            if name.startswith(("OPENAI_", "ANTHROPIC_", "AZURE_", "OLLAMA_")):
                monkeypatch.delenv(name)
        monkeypatch.setenv("no_proxy", "127.0.0.1,localhost")
        monkeypatch.setenv("OPENAI_BASE_URL", f"{running.url}/v1")
        monkeypatch.setenv("ANTHROPIC_BASE_URL", running.url)
        monkeypatch.setenv("OLLAMA_HOST", running.url)
        monkeypatch.setenv("OPENAI_API_KEY", running.key)
        monkeypatch.setenv("ANTHROPIC_API_KEY", running.key)
        threading.Thread(target=running.serve_forever, args=(0.01,), daemon=True).start()
        yield running
        running.released.set()
        running.shutdown()
