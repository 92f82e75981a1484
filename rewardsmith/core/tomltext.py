"""Parsing TOML from people and models, within limits and with a hint for each common slip."""

import re
import tomllib
from typing import Any

from .errors import InputError

MAX_NESTING = 32
# tomllib needs time and memory by the square of a dotted key's length, so a long one must not reach it.
_LONG_KEY = re.compile(rf"""(?:\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+){{{MAX_NESTING}}}""")
# What the commonest lines that are not TOML look like, and what to write.
_HINTS = {
    r"[\u201c\u201d\u2018\u2019]": 'It has curly quotes; TOML needs straight ones (").',
    r"^[^\"']*\xa0": "It has a no-break space; retype the spaces.",
    r"[\u200b\u2060\ufeff]": "It has an invisible character; retype the line.",
    r"^\s*```": "Remove the Markdown fence.",
    r"=\s*(True|False)\b": "Write true and false in lower case.",
    r"=\s*(None|null)\b": "TOML has no null; leave the key out.",
    r"^\s*\w+\s*:": "Write `key = value`.",
    r'"[^"]*\\[^"]*"': "In a path write / for \\, or put the text in 'single quotes'.",
    r"^\s*\w+\s*=\s*(?!true|false|inf|nan)-?[A-Za-z]": "Text and expressions go in quotes.",
}


def parse_toml(text: str, subject: str, code: str) -> dict[str, Any]:
    """`subject` opens each message, and `code` is the error's for text that is not TOML."""
    too_deep = InputError("too-large", f"{subject} is nested more than {MAX_NESTING} levels deep.")
    if _LONG_KEY.search(text):
        raise too_deep
    try:
        data = tomllib.loads(text)
    except ValueError as error:
        evidence = _line_at_fault(text, str(error))
        raise InputError(code, f"{subject} is not valid TOML: {str(error)[:300]}.{evidence}") from None
    except RecursionError:
        raise too_deep from None
    level: list[Any] = [data]
    for _ in range(MAX_NESTING + 1):
        level = [inner for outer in level for inner in _members(outer)]
    if level:
        raise too_deep
    return data


def _members(value: Any) -> Any:
    return value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()


def _line_at_fault(text: str, error: str) -> str:
    number = re.search(r"\(at line (\d+), column \d+\)$", error)
    line = text.split("\n")[int(number[1]) - 1 if number else -1][:200]
    hint = next((f" {hint}" for pattern, hint in _HINTS.items() if re.search(pattern, line)), "")
    return f" The line is `{line.strip()}`.{hint}" if line.strip() else ""
