"""Chat completions, as served by OpenAI, Ollama and many others."""

import json
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import openai

from ..task.settings import LlmSettings
from . import provider
from .cost import RateLimiter
from .provider import Completion, Endpoint, Message, Picture, Provider, Usage, count, setting

# Compatible servers have their own words for a natural end, so it is the bad ends that are listed.
FLAWS = {
    "length": provider.CUT,
    "max_tokens": provider.CUT,
    "model_length": provider.CONTEXT_FULL,
    "content_filter": "the provider's filter stopped it",
    "error": "the server failed while writing it",
    "abort": "the server failed while writing it",
}
# OpenAI's reasoning models reject the older name, and some compatible servers reject or ignore the newer.
NEW_LIMIT, OLD_LIMIT = "max_completion_tokens", "max_tokens"
LIMIT_TOO_HIGH = re.compile(r"too (large|high|long)|at most|maximum|less than|exceed", re.IGNORECASE)


class OpenAIChat(Provider):
    """Asks for one choice at a time, and remembers which parameters this server turns down."""

    def __init__(self, endpoint: Endpoint, settings: LlmSettings, limiter: RateLimiter | None) -> None:
        super().__init__(endpoint, settings)
        # Ollama ignores the newer name without a word.
        self._limit_name = OLD_LIMIT if endpoint.provider == "ollama" else NEW_LIMIT
        self._rejected: set[str] = set()
        self._client = openai.OpenAI(
            api_key=endpoint.key or "none",  # Left empty, the SDK would fail or take OPENAI_API_KEY.
            default_headers=_without_openai_account() if endpoint.provider == "ollama" else None,
            http_client=openai.DefaultHttpxClient(event_hooks=limiter.hooks) if limiter else None,
            **self._client_options(openai.Timeout),
        )
        # Raw, because the SDK does not validate a body and compatible servers bend the format.
        self._create = self._client.chat.completions.with_raw_response.create

    def complete(self, messages: Sequence[Message], max_tokens: int) -> Completion:
        completion = self._read(self._post(messages, max_tokens))
        warnings = list(self._warnings())
        if (completion.usage.output or 0) > max_tokens:
            self._limit_name = NEW_LIMIT if OLD_LIMIT in self._rejected else OLD_LIMIT
            warnings.append(f"The server ignored the output limit of {max_tokens:,} tokens.")
        return replace(completion, warnings=tuple(warnings))

    def _image(self, picture: Picture) -> dict[str, Any]:
        return {"type": "image_url", "image_url": {"url": f"data:image/jpeg;base64,{picture.base64}"}}

    def _post(self, messages: Sequence[Message], max_tokens: int) -> str:
        turns = list(map(self._turn, messages))
        while True:
            options: dict[str, Any] = {self._limit_name: max_tokens}
            if (temperature := self._temperature) is not None:
                options["temperature"] = temperature
            try:
                return self._create(model=self._endpoint.name, messages=turns, **options).http_response.text
            except openai.APIStatusError as error:
                if not self._drop_rejected_parameter(options, error.status_code, error.message):
                    said = _mapping(error.body).get("message") or error.body or error.message
                    raise provider.status_fault(self._endpoint, error.status_code, str(said)) from None
            except openai.APIError as error:
                raise provider.connection_fault(self._endpoint, error) from None

    def _drop_rejected_parameter(self, sent: dict[str, Any], status: int, complaint: str) -> bool:
        """Stop sending the parameter that was turned down. Each can go only once, which ends the loop."""
        if self._drop_rejected_temperature(sent.get("temperature"), status, complaint):
            return True
        names_limit = status in provider.REJECTED and re.search("max_(completion_)?tokens", complaint)
        if not names_limit or LIMIT_TOO_HIGH.search(complaint):
            return False
        name, other = (NEW_LIMIT, OLD_LIMIT) if NEW_LIMIT in sent else (OLD_LIMIT, NEW_LIMIT)
        self._rejected.add(name)
        if other not in self._rejected:
            self._limit_name = other
        return other not in self._rejected

    def _read(self, text: str) -> Completion:
        try:
            body = _mapping(json.loads(text))
        except ValueError:
            if text.lstrip()[:1] in ("", "{"):
                # Gateways send their 200 and blanks while the model thinks, and the SDK cannot tell that a body is cut.
                raise provider.outage(self._endpoint, "the reply broke off") from None
            body = {}
        choices = body.get("choices")
        if not choices and (error := body.get("error")):
            # Gateways that have already sent their 200 report a later fault in the body.
            code, said = _mapping(error).get("code"), str(_mapping(error).get("message") or error)
            raise (
                provider.status_fault(self._endpoint, code, said)
                if isinstance(code, int)
                else provider.outage(self._endpoint, said)
            )
        if "choices" not in body or not isinstance(choices, list | None):
            raise provider.not_an_api(self._endpoint, text)
        usage = _usage(_mapping(body.get("usage")))
        return _first_choice(_mapping(choices[0]), usage) if choices else Completion("", usage, provider.EMPTY)


def _first_choice(choice: dict[str, Any], usage: Usage) -> Completion:
    message = _mapping(choice.get("message"))
    if refusal := message.get("refusal"):
        return Completion(str(refusal), usage, provider.REFUSED)
    content = message.get("content")
    if isinstance(content, list):
        content = "".join(str(part.get("text", "")) for part in map(_mapping, content) if part.get("type") == "text")
    text = content if isinstance(content, str) else ""
    return Completion(text, usage, FLAWS.get(str(choice.get("finish_reason")), "" if text.strip() else provider.EMPTY))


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
