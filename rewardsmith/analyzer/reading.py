"""A language model's reading of a policy's failed episodes."""

from collections.abc import Mapping
from concurrent.futures import Future
from typing import Any

from ..core.futures import mapped
from ..llm.calls import Calls
from ..llm.model import Message, Reply, Request
from ..prompts.templates import Templates

MOST_CHARACTERS = 1500


def read_failures(
    calls: Calls, templates: Templates, values: Mapping[str, Any], key: str, code: str, endings: str
) -> Future[str]:
    """What the model makes of `endings`, in one bounded paragraph. `values` describe the task to the template."""
    text = templates.render("failures.md.j2", code=code, endings=endings, **values)
    return mapped(calls.ask([Request(key, (Message("user", text),), optional=True)])[0], _paragraph)


def _paragraph(reply: Reply | None) -> str:
    return " ".join(reply.text.rpartition("</think>")[2].split())[:MOST_CHARACTERS] if reply and reply.complete else ""
