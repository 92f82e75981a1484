"""Chat completions, as served by OpenAI, Azure, Ollama and many others."""

import json
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import openai

from ..task.settings import LlmSettings
from . import provider
from .endpoint import Endpoint, setting
from .provider import Completion, Message, Picture, Provider, Usage, count
from .server_faults import Complaint, Outage, Rejected, connection_fault, not_an_api, status_fault

# Compatible servers have their own words for a natural end, so it is the bad ends that are listed.
FLAWS = {
    "length": provider.CUT,
    "max_tokens": provider.CUT,
    "model_length": provider.CONTEXT_FULL,
    "content_filter": provider.FILTERED,
}
SERVER_FAILED = ("error", "abort", "insufficient_system_resource")
# OpenAI's reasoning models reject the older name, and some compatible servers reject or ignore the newer.
NEW_LIMIT, OLD_LIMIT = "max_completion_tokens", "max_tokens"


class OpenAIChat(Provider):
    """Asks for one choice at a time."""

    def __init__(self, endpoint: Endpoint, settings: LlmSettings) -> None:
        super().__init__(endpoint, settings)
        # Ollama ignores the newer name without a word.
        self._limit_name = OLD_LIMIT if endpoint.provider == "ollama" else NEW_LIMIT
        self._rejected: set[str] = set()
        options = self._client_options(openai)
        if endpoint.provider != "openai":
            options["default_headers"] = _without_openai_account(endpoint)
        key = endpoint.key or "none"  # Left empty, the SDK would fail or take OPENAI_API_KEY.
        if version := endpoint.query.get("api-version"):
            options["azure_ad_token" if endpoint.is_token else "api_key"] = key
            self._client = openai.AzureOpenAI(api_version=version, **options)
        else:
            self._client = openai.OpenAI(api_key=key, **options)
        # Raw, because the SDK does not validate a body and compatible servers bend the format.
        self._create = self._client.chat.completions.with_raw_response.create

    def _image(self, picture: Picture) -> dict[str, Any]:
        return {"type": "image_url", "image_url": {"url": f"data:image/jpeg;base64,{picture.base64}"}}

    def _options(self, limit: int) -> dict[str, Any]:
        options = {self._limit_name: limit, "temperature": self._temperature, "reasoning_effort": self._settings.effort}
        return {name: value for name, value in options.items() if value is not None}

    def _post(self, messages: Sequence[Message], options: dict[str, Any]) -> Completion:
        turns, extra = list(map(self._turn, messages)), self._settings.extra
        try:
            response = self._create(model=self._endpoint.name, messages=turns, extra_body=extra, **options)
        except openai.APIStatusError as error:
            raise status_fault(error) from None
        except openai.APIError as error:
            raise connection_fault(self._endpoint, error) from None
        completion, limit = self._read(response.http_response.text), options.get(NEW_LIMIT) or options[OLD_LIMIT]
        if (completion.usage.output or 0) <= limit:
            return completion
        self._limit_name = NEW_LIMIT if OLD_LIMIT in self._rejected else OLD_LIMIT
        return replace(completion, warnings=(f"The server ignored the output limit of {limit:,} tokens.",))

    def _drop_rejected_option(self, sent: dict[str, Any], complaint: Complaint) -> bool:
        if super()._drop_rejected_option(sent, complaint):
            return True
        if not complaint.names_limit or complaint.limit_is_too_high or complaint.is_of_context:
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
                raise Outage(self._endpoint, "the reply broke off") from None
            body = {}
        choices = body.get("choices")
        choice = _mapping(choices[0]) if choices and isinstance(choices, list) else {}
        if error := body.get("error") or choice.get("error"):
            # Gateways that have already sent their 200 report a later fault in the body.
            code = _mapping(error).get("code")
            raise Rejected(Complaint.of(code if isinstance(code, int) else None, error))
        if choice.get("finish_reason") in SERVER_FAILED:
            raise Outage(self._endpoint, "it failed in the middle of the reply")
        if "choices" not in body or not isinstance(choices, list | None):
            raise not_an_api(self._endpoint, text)
        return _first_choice(choice, _usage(_mapping(body.get("usage"))))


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
    cache, cost = _mapping(usage.get("prompt_tokens_details")), usage.get("cost")
    read, written = (count(cache.get(name)) or 0 for name in ("cached_tokens", "cache_write_tokens"))
    # With a key of the user's own behind it, OpenRouter's figure is only its fee.
    is_charge = isinstance(cost, int | float) and 0 <= cost < math.inf and not usage.get("is_byok")
    return Usage(prompt, output, read, written, cost if is_charge else None)


def _mapping(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _without_openai_account(endpoint: Endpoint) -> dict[str, Any]:
    """Headers that cancel what the SDK takes from OPENAI_* variables, none of which is meant for another provider."""
    custom = [line.partition(":")[0].strip() for line in setting("OPENAI_CUSTOM_HEADERS").splitlines() if ":" in line]
    headers: dict[str, Any] = dict.fromkeys(("OpenAI-Organization", "OpenAI-Project", *custom), openai.omit)
    takes_api_key = "api-version" in endpoint.query and not endpoint.is_token
    name, value = ("api-key", endpoint.key) if takes_api_key else ("Authorization", f"Bearer {endpoint.key or 'none'}")
    return {key: omit for key, omit in headers.items() if key.lower() != name.lower()} | {name: value}
