"""Choosing a model, and finding out early whether it can be used."""

from pathlib import Path

from ..core.errors import InputError, suggest
from ..core.task import LlmSettings
from .endpoint import KEY_VARIABLES, find_endpoint, setting
from .prices import Prices
from .replay import reply_folder

# Each provider, with what follows its slash.
PROVIDERS = {"openai": "NAME", "anthropic": "NAME", "ollama": "NAME", "replay": "PATH", "manual": "", "builtin": ""}
# The newest mid-priced models that the price table knows, so that --max-usd works with no set-up.
DEFAULTS = {"openai": "gpt-6.2-sol", "anthropic": "claude-sonnet-5-5"}
FAMILIES = {"gpt": "openai", "claude": "anthropic"}


def default_model() -> tuple[str, str]:
    """The model to use when none is named, and a sentence that says why."""
    for provider, name in DEFAULTS.items():
        if setting(KEY_VARIABLES[provider]):
            return f"{provider}/{name}", f"Using {provider}/{name} because {KEY_VARIABLES[provider]} is set."
    keys = " nor ".join(KEY_VARIABLES.values())
    return "builtin", f"Using builtin, which needs no language model, because neither {keys} is set."


def check_model(name: str, settings: LlmSettings, max_usd: float | None) -> str:
    """The canonical form of `name`, or an `InputError` if it cannot work. Nothing is sent."""
    if max_usd is not None and not max_usd >= 0:
        raise InputError("bad-budget", f"--max-usd must be 0 or more, not {max_usd}.")
    provider, rest = split_model(name)
    if provider == "replay":
        path = _replay_path(rest)
        reply_folder(path)
        return f"replay/{path}"
    if not rest:
        return provider
    model = f"{provider}/{rest}"
    endpoint = find_endpoint(model)
    if max_usd is not None:
        Prices(endpoint, settings).require()
    return model


def split_model(name: str) -> tuple[str, str]:
    """A model's provider, and what follows it."""
    given, _, rest = name.strip().partition("/")
    provider = given.lower()
    if provider not in PROVIDERS:
        raise InputError("unknown-provider", f"`{name}` names no model provider. {_advice(provider, name)}")
    if bool(rest) != bool(PROVIDERS[provider]):
        raise InputError("bad-model", f"`{name}` is not a model. Write it as `{_form(provider)}`.")
    return provider, rest


def _replay_path(text: str) -> Path:
    try:
        return Path(text).expanduser().resolve()
    except (RuntimeError, OSError, ValueError) as error:
        raise InputError("no-replay", f"Cannot find the replay folder {text}: {error}") from None


def _form(provider: str) -> str:
    return f"{provider}/{PROVIDERS[provider]}".rstrip("/")


def _advice(provider: str, name: str) -> str:
    forms = f"The forms are: {', '.join(map(_form, PROVIDERS))}."
    if (maker := FAMILIES.get(provider.partition("-")[0])) and "/" not in name:
        return f"Did you mean `{maker}/{name}`? {forms}"
    nearest = suggest(provider, PROVIDERS)
    return f"{nearest} {forms}" if nearest.endswith("?") else forms
