"""Having a language model draft the measures of a task that has none."""

from collections.abc import Sequence
from typing import Any

from ..core.allowlist import vet
from ..core.description import Description
from ..core.errors import InputError
from ..core.references import is_reference
from ..core.syntax import why_no_expression
from ..core.tomltext import parse_toml
from ..llm.calls import Calls
from ..llm.model import Message, Reply, Request
from ..prompts.templates import Templates
from .context import template_values
from .replies import extract_block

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
    return extract_block(reply.text, *words) if reply and reply.complete else ""


def read_measures(text: str, fields: list[str]) -> dict[str, Any]:
    """The `[measure]` table of a draft. Its expressions must pass the same allow-list as a reward."""
    parsed = _parsed(text)
    table = parsed.get("measure", parsed)
    if not isinstance(table, dict) or not (table.get("success") or table.get("score")) or table.keys() - set(_KEYS):
        raise InputError("bad-measure", f"It needs `success` or `score`, and no keys but {', '.join(_KEYS)}.")
    for key in sorted(table.keys() & {"success", "fail", "score"}):
        if why := why_refused(str(table[key]), fields):
            raise InputError("bad-measure", f"`{key}` is refused. {why}")
    return {**table, "drafted": True}


def why_refused(expression: str, fields: list[str]) -> str | None:
    """What keeps a model's expression from running, if anything. Nothing is executed."""
    if is_reference(expression):
        return "It must be an expression, not a function in a file."
    if reason := why_no_expression(expression):
        return f"It must be one expression: {reason}"
    findings = vet(f"def reward(s, prev):\n    return ({expression}\n)", fields)
    return f"{findings[0].message} {findings[0].remedy}".strip() if findings else None


def read_abouts(text: str) -> dict[str, Any]:
    """The descriptions in a draft, by field."""
    abouts = _parsed(text).get("about")
    return abouts if isinstance(abouts, dict) else {}


def _parsed(text: str) -> dict[str, Any]:
    return parse_toml(text, "It", "bad-measure")
