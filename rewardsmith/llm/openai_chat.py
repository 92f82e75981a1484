"""Chat completions, as served by OpenAI, Ollama and many others."""

import json
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import openai

from ..core.task import LlmSettings
from .endpoint import Endpoint, setting
from .model import Message
from .provider import (
    CONNECT_SECONDS,
    REJECTED,
    TEMPERATURE_DROPPED,
    Completion,
    Usage,
    connection_fault,
    count,
    not_an_api,
    outage,
    status_fault,
)

# Compatible servers have their own words for a natural end, so it is the bad ends that are listed.
FLAWS = {
    "length": "it reached the output limit",
    "max_tokens": "it reached the output limit",
    "model_length": "it filled the model's context",
    "content_filter": "the provider's filter stopped it",
    "error": "the server failed while writing it",
    "abort": "the server failed while writing it",
}
LIMIT_TOO_HIGH = re.compile(r"too (large|high|long)|at most|maximum|less than|exceed", re.IGNORECASE)


class OpenAIChat:
    """Asks for one choice at a time, and remembers which parameters this server turns down."""

    def __init__(self, endpoint: Endpoint, settings: LlmSettings) -> None:
        self._endpoint = endpoint
        self._settings = settings
        self._temperature = settings.temperature
        # Ollama ignores the newer name without a word.
        self._limit_name = "max_tokens" if endpoint.provider == "ollama" else "max_completion_tokens"
        self._client = openai.OpenAI(
            api_key=endpoint.key or "none",  # Left empty, the SDK would fail or take OPENAI_API_KEY.
            base_url=endpoint.url,
            timeout=openai.Timeout(settings.timeout, connect=min(settings.timeout, CONNECT_SECONDS)),
            max_retries=settings.retries,
            default_headers=_without_openai_account() if endpoint.provider == "ollama" else None,
        )
        # Raw, because the SDK does not validate a body and compatible servers bend the format.
        self._create = self._client.chat.completions.with_raw_response.create

    def complete(self, messages: Sequence[Message], max_tokens: int) -> Completion:
        completion = self._read(self._post(messages, max_tokens))
        warnings = []
        if self._temperature != self._settings.temperature:
            warnings.append(TEMPERATURE_DROPPED)
        if (completion.usage.output or 0) > max_tokens:
            self._limit_name = "max_tokens"
            warnings.append(f"The server ignored the output limit of {max_tokens:,} tokens.")
        return replace(completion, warnings=tuple(warnings))

    def close(self) -> None:
        self._client.close()

    def _post(self, messages: Sequence[Message], max_tokens: int) -> str:
        turns: list[Any] = [{"role": message.role, "content": message.text} for message in messages]
        while True:
            options: dict[str, Any] = {self._limit_name: max_tokens}
            if (temperature := self._temperature) is not None:
                options["temperature"] = temperature
            try:
                return self._create(model=self._endpoint.name, messages=turns, **options).http_response.text
            except openai.APIStatusError as error:
                if error.status_code not in REJECTED or not self._give_way(options, error.message):
                    said = _mapping(error.body).get("message") or error.body or error.message
                    raise status_fault(self._endpoint, error.status_code, str(said)) from None
            except openai.APIError as error:
                raise connection_fault(self._endpoint, error) from None

    def _give_way(self, sent: dict[str, Any], complaint: str) -> bool:
        """Stop sending the parameter that was turned down. Each can go only once, which ends the loop."""
        if "temperature" in sent and "temperature" in complaint.lower():
            self._temperature = None
            return True
        names_limit = "max_completion_tokens" in complaint or "max_tokens" in complaint
        if "max_completion_tokens" in sent and names_limit and not LIMIT_TOO_HIGH.search(complaint):
            self._limit_name = "max_tokens"
            return True
        return False

    def _read(self, text: str) -> Completion:
        try:
            body = _mapping(json.loads(text))
        except ValueError:
            body = {}
        choices = body.get("choices")
        if not choices and (error := body.get("error")):
            # Gateways that have already sent their 200 report a later fault in the body.
            code, said = _mapping(error).get("code"), str(_mapping(error).get("message") or error)
            raise status_fault(self._endpoint, code, said) if isinstance(code, int) else outage(self._endpoint, said)
        if "choices" not in body or not isinstance(choices, list | None):
            raise not_an_api(self._endpoint, text)
        usage = _usage(_mapping(body.get("usage")))
        return _first_choice(_mapping(choices[0]), usage) if choices else Completion("", usage, "it is empty")


def _first_choice(choice: dict[str, Any], usage: Usage) -> Completion:
    message = _mapping(choice.get("message"))
    if refusal := message.get("refusal"):
        return Completion(str(refusal), usage, "the model refused")
    content = message.get("content")
    if isinstance(content, list):
        content = "".join(str(part.get("text", "")) for part in map(_mapping, content) if part.get("type") == "text")
    text = content if isinstance(content, str) else ""
    return Completion(text, usage, FLAWS.get(str(choice.get("finish_reason")), "" if text.strip() else "it is empty"))


def _usage(usage: dict[str, Any]) -> Usage:
    prompt, output, total = (count(usage.get(f"{part}_tokens")) for part in ("prompt", "completion", "total"))
    if prompt and total and total > prompt:
        output = max(output or 0, total - prompt)  # Some servers count reasoning in the total only.
    cache = _mapping(usage.get("prompt_tokens_details"))
    return Usage(prompt, output, count(cache.get("cached_tokens")) or 0, count(cache.get("cache_write_tokens")) or 0)


def _mapping(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _without_openai_account() -> dict[str, Any]:
    """Headers that cancel what the SDK takes from OPENAI_* variables, none of which is meant for Ollama."""
    custom = [line.partition(":")[0].strip() for line in setting("OPENAI_CUSTOM_HEADERS").splitlines() if ":" in line]
    names = [name for name in ("OpenAI-Organization", "OpenAI-Project", *custom) if name.lower() != "authorization"]
    return {**dict.fromkeys(names, openai.omit), "Authorization": "Bearer none"}
