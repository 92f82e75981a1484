"""Having a language model draft the measures of a task that has none."""

import tomllib
from collections.abc import Sequence
from typing import Any

from markdown_it import MarkdownIt

from ..core.allowlist import vet
from ..core.description import Description
from ..core.errors import InputError
from ..core.references import is_reference
from ..llm.calls import Calls
from ..llm.model import Message, Reply, Request
from ..prompts.templates import Templates
from .context import template_values

_KEYS = ("success", "success_when", "hold", "fail", "score", "score_by")


def measures_messages(
    env: Description, templates: Templates, problem: str = "", blank: Sequence[str] = ()
) -> tuple[Message, ...]:
    """`blank` names the fields to describe as well."""
    return (Message("user", templates.render("measures.md.j2", problem=problem, blank=blank, **template_values(env))),)


def ask_for_measures(
    calls: Calls, env: Description, templates: Templates, attempt: int, problem: str, blank: Sequence[str] = ()
) -> str:
    reply = calls.ask([Request(f"measures-a{attempt}", measures_messages(env, templates, problem, blank))])[0].result()
    return last_block(reply, "success", "score")


def last_block(reply: Reply | None, *words: str) -> str:
    """The reply's last code block that has one of the words, or else all of it."""
    answer = reply.text.rpartition("</think>")[2] if reply and reply.complete else ""
    blocks = [token.content for token in MarkdownIt().parse(answer) if token.type == "fence"]
    return next((block for block in reversed(blocks) if any(word in block for word in words)), answer)


def read_measures(text: str, fields: list[str]) -> dict[str, Any]:
    """The `[measure]` table of a draft. Its expressions must pass the same allow-list as a reward."""
    parsed = _parsed(text)
    table = parsed.get("measure", parsed)
    if not isinstance(table, dict) or not (table.get("success") or table.get("score")) or table.keys() - set(_KEYS):
        raise InputError("bad-measure", f"It needs `success` or `score`, and no keys but {', '.join(_KEYS)}.")
    for key in table.keys() & {"success", "fail", "score"}:
        expression = str(table[key])
        findings = vet(f"def reward(s, prev):\n    return ({expression}\n)", fields)
        if findings or is_reference(expression):
            why = findings[0].message if findings else "It must be an expression."
            raise InputError("bad-measure", f"`{key}` is refused. {why}")
    return {**table, "drafted": True}


def read_abouts(text: str) -> dict[str, Any]:
    """The descriptions in a draft, by field."""
    abouts = _parsed(text).get("about")
    return abouts if isinstance(abouts, dict) else {}


def _parsed(text: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError("bad-measure", f"It is not valid TOML: {error}.") from None
