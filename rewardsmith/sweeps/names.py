"""What a cell and its arm are called."""

import hashlib
import json
import re
from collections.abc import Mapping
from typing import Any

_LONGEST_PART, _LONGEST_NAME = 48, 160


def cell_name(task: str, designer: str, model: str | None, varied: Mapping[str, Any], repeat: int) -> str:
    """Such as `puck--eureka--openai-gpt--search.candidates=8--r0`. `designer` is a method or a baseline."""
    parts = [_slug(task), _slug(designer), *([_slug(model.replace("/", "-", 1))] if model else [])]
    parts += [f"{_slug(key)}={_slug(shown(varied[key]))}" for key in sorted(varied)]
    name = "--".join(parts)
    return f"{name if len(name) <= _LONGEST_NAME else _hashed(name, _LONGEST_NAME)}--r{repeat}"


def arm_label(designer: str, model: str | None, varied: Mapping[str, Any]) -> str:
    return ", ".join([designer, *([model] if model else []), *(f"{k}={shown(v)}" for k, v in varied.items())])


def shown(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _slug(text: str) -> str:
    """Different texts give different slugs, even on a file system that ignores case."""
    plain = re.fullmatch(r"[a-z0-9_][a-z0-9_.-]*", text) and "--" not in text and len(text) <= _LONGEST_PART
    return text if plain else _hashed(text, _LONGEST_PART)


def _hashed(text: str, length: int) -> str:
    readable = re.sub(r"[^a-z0-9_.=]+", "-", text.lower())[: length - 9].strip("-.=")
    return f"{readable}-{hashlib.sha256(text.encode(errors='replace')).hexdigest()[:8]}".lstrip("-")
