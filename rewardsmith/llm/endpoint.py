"""Where a served model is reached and with which key, read from the environment."""

import os
import re
from dataclasses import dataclass, field
from urllib.parse import SplitResult, urlsplit

from ..core.errors import InputError

KEY_VARIABLES = {"openai": "OPENAI_API_KEY", "anthropic": "ANTHROPIC_API_KEY"}
URL_VARIABLES = {"openai": "OPENAI_BASE_URL", "anthropic": "ANTHROPIC_BASE_URL", "ollama": "OLLAMA_HOST"}
DEFAULT_URLS = {"openai": "https://api.openai.com/v1", "anthropic": "https://api.anthropic.com"}
OLLAMA_PORT = 11434
# Local servers take placeholders such as "x" for a key, and masking those would damage a reply's code.
SHORTEST_REAL_KEY = 8


@dataclass(frozen=True)
class Endpoint:
    """One model on one server. `key` is empty where none is needed."""

    provider: str
    name: str
    url: str = field(repr=False)
    key: str = field(repr=False)

    @property
    def address(self) -> str:
        """The URL without the parts that may hold a password."""
        parts = urlsplit(self.url)
        return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"

    def mask(self, text: str) -> str:
        """A reply without our secrets, should the server have echoed them."""
        for secret in self._secrets():
            if len(secret) >= SHORTEST_REAL_KEY:
                text = text.replace(secret, "[key]")
        return text

    def quote(self, text: str) -> str:
        """A server's complaint as one short, printable line without our secrets, however short they are."""
        text = self.mask(text)
        for secret in self._secrets():
            text = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", "[key]", text)
        line = "".join(filter(str.isprintable, " ".join(text.split())))
        return line if len(line) <= 400 else line[:400] + "..."

    def _secrets(self) -> list[str]:
        return [secret for secret in (self.key, urlsplit(self.url).password) if secret]


def setting(variable: str) -> str:
    """An environment variable without the line end that pasting often adds. Empty counts as unset."""
    return os.environ.get(variable, "").strip()


def find_endpoint(model: str) -> Endpoint:
    """The endpoint of `openai/NAME`, `anthropic/NAME` or `ollama/NAME`. Nothing is sent."""
    provider, _, name = model.partition("/")
    if provider == "ollama":
        return Endpoint(provider, name, _ollama_url(), key="")
    url = setting(URL_VARIABLES[provider]) or DEFAULT_URLS[provider]
    host = _parse_url(url, URL_VARIABLES[provider]).hostname
    may_be_local = provider == "openai" and host != urlsplit(DEFAULT_URLS[provider]).hostname
    return Endpoint(provider, name, url, _key(model, KEY_VARIABLES[provider], required=not may_be_local))


def _key(model: str, variable: str, required: bool) -> str:
    key = setting(variable)
    if required and not key:
        state = "empty" if variable in os.environ else "not set"
        raise InputError(
            "no-key", f"{model} needs a key, but {variable} is {state}. Set it, or use `--model manual` or `builtin`."
        )
    if not (key.isascii() and key.isprintable()):
        raise InputError("bad-key", f"{variable} holds characters that no key has. Copy the key again.")
    return key


def _ollama_url() -> str:
    """Ollama's own reading of OLLAMA_HOST, in which the scheme, the host and the port are all optional."""
    given = setting("OLLAMA_HOST")
    if "://" not in given:
        given = "127.0.0.1" + given if given[:1] in ("", ":") else given
        parts = _parse_url(f"http://{given}", "OLLAMA_HOST")
        given = parts._replace(netloc=parts.netloc if parts.port else f"{parts.netloc}:{OLLAMA_PORT}").geturl()
    parts = _parse_url(given, "OLLAMA_HOST")
    if parts.hostname == "0.0.0.0":  # An address to listen on, which not every system can connect to.
        parts = parts._replace(netloc=parts.netloc.replace("0.0.0.0", "127.0.0.1"))
    return parts.geturl().rstrip("/").removesuffix("/v1") + "/v1"


def _parse_url(url: str, variable: str) -> SplitResult:
    try:
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and url.isprintable():
            return parts
    except ValueError:
        pass
    # The value is left out of the message because it may hold a password.
    raise InputError("bad-url", f"{variable} is not a valid address. It should look like http://localhost:8000/v1.")
