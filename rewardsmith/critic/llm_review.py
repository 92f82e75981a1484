"""A language model's review of reward code against the goal."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from ..errors import Finding
from ..llm.calls import Calls
from ..llm.model import Message
from ..prompts import Templates

MOST_CHARACTERS = 1500


def review(
    calls: Calls, templates: Templates, values: Mapping[str, Any], key: str, code: str, findings: Sequence[Finding]
) -> Finding | None:
    """The reviewer's objection, if it has one. `values` describe the task to the template."""
    text = templates.render("review.md.j2", code=code, findings=findings, **values)
    reply = calls.reply(key, Message("user", text), optional=True)
    if reply is None or not reply.complete:
        return None
    answer = reply.text.rpartition("</think>")[2]
    verdicts = list(re.finditer(r"verdict\W{0,8}(accept|revise)\b", answer, re.IGNORECASE))
    if not verdicts or verdicts[-1][1].lower() == "accept":
        return None
    reasons = " ".join((answer[: verdicts[-1].start()] + answer[verdicts[-1].end() :]).split()).strip("*_#. ")
    return Finding("review", f"A language model objects: {reasons[:MOST_CHARACTERS]}.", severity="warning")
