"""Where a model is served and with which key, from the variables that the providers' SDKs read."""

import os
import re
from dataclasses import dataclass, field
from urllib.parse import SplitResult, parse_qsl, urlencode, urlsplit
from urllib.request import getproxies, proxy_bypass

from ..errors import InputError

# The first that is set is used.
KEY_VARIABLES = {
    "openai": ("OPENAI_API_KEY",),
    "anthropic": ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"),
    "azure": ("AZURE_OPENAI_AD_TOKEN", "AZURE_OPENAI_API_KEY"),
}
URL_VARIABLES = {
    "openai": "OPENAI_BASE_URL",
    "anthropic": "ANTHROPIC_BASE_URL",
    "azure": "AZURE_OPENAI_ENDPOINT",
    "ollama": "OLLAMA_HOST",
}
# Of the providers that charge. Azure has none.
DEFAULT_URLS = {"openai": "https://api.openai.com/v1", "anthropic": "https://api.anthropic.com", "azure": ""}
OLLAMA_PORT = 11434
# Local servers take placeholders such as "x" for a key, and masking those would damage a reply's code.
SHORTEST_REAL_KEY = 8


@dataclass(frozen=True)
class Endpoint:
    """One model on one server. `key` is empty where none is needed, and is from `key_variable`."""

    provider: str
    name: str
    url: str = field(repr=False)
    key: str = field(repr=False)
    key_variable: str = ""

    @property
    def is_token(self) -> bool:
        """Whether the key is a bearer token, which the SDKs take under another name."""
        return self.key_variable.endswith("_TOKEN")

    @property
    def base_url(self) -> str:
        """As the SDKs take it, which append a path. Portals show the whole address of a call."""
        parts = urlsplit(self.url)
        return parts._replace(path=parts.path.rstrip("/").removesuffix("/chat/completions"), query="").geturl()

    @property
    def query(self) -> dict[str, str]:
        return dict(parse_qsl(urlsplit(self.url).query))

    @property
    def is_local(self) -> bool:
        """Whether it is on this machine, where a proxy could not reach it."""
        return bool(re.fullmatch(r"localhost|::1|127(\.\d+){3}", urlsplit(self.url).hostname or ""))

    @property
    def proxy_variable(self) -> str | None:
        """The variable that sends its calls through a proxy."""
        parts, proxies = urlsplit(self.url), getproxies()
        scheme = next((scheme for scheme in (parts.scheme, "all") if scheme in proxies), None)
        return f"{scheme.upper()}_PROXY" if scheme and not (self.is_local or proxy_bypass(parts.netloc)) else None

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
        return [secret for secret in (self.key, urlsplit(self.url).password, self.query.get("key")) if secret]


def setting(variable: str) -> str:
    """An environment variable without the line end that pasting often adds. Empty counts as unset."""
    return os.environ.get(variable, "").strip()


def key_variable(provider: str) -> str | None:
    return next(filter(setting, KEY_VARIABLES[provider]), None)


def find_endpoint(model: str) -> Endpoint:
    """The endpoint of `PROVIDER/NAME`. Nothing is sent."""
    provider, _, name = model.partition("/")
    if provider == "ollama":
        return Endpoint(provider, name, _ollama_url(), key="")
    url = setting(URL_VARIABLES[provider]) or DEFAULT_URLS[provider]
    if not url:
        raise InputError("bad-url", f"{model} needs {URL_VARIABLES[provider]}, such as https://NAME.openai.azure.com.")
    parts, variable = _parse_url(url, URL_VARIABLES[provider]), key_variable(provider) or KEY_VARIABLES[provider][0]
    may_be_local = provider == "openai" and parts.hostname != urlsplit(DEFAULT_URLS[provider]).hostname
    url = _azure_url(parts) if provider == "azure" else url
    return Endpoint(provider, name, url, _key(model, variable, required=not may_be_local), variable)


def _key(model: str, variable: str, required: bool) -> str:
    key = setting(variable)
    if required and not key:
        names = KEY_VARIABLES[model.partition("/")[0]]
        state = "empty" if any(name in os.environ for name in names) else "not set"
        problem = f"{model} needs a key, but {' or '.join(names)} is {state}"
        raise InputError("no-key", f"{problem}. Set it, or use `--model manual` or `builtin`.")
    if not (key.isascii() and key.isprintable()):
        raise InputError("bad-key", f"{variable} holds characters that no key has. Copy the key again.")
    return key


def _azure_url(resource: SplitResult) -> str:
    """Azure's v1 API, or with OPENAI_API_VERSION its dated one."""
    if "/openai" in resource.path:
        return resource.geturl()
    version, root = setting("OPENAI_API_VERSION"), f"{resource.path.rstrip('/')}/openai"
    query = urlencode({"api-version": version}) if version else ""
    return resource._replace(path=root if version else f"{root}/v1", query=query).geturl()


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
