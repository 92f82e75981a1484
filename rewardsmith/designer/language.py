"""The designer that asks a language model."""

from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import replace
from functools import partial

from ..core.description import Description
from ..core.findings import Finding
from ..core.futures import mapped
from ..llm.calls import Calls
from ..llm.model import Message, Reply, Request
from ..prompts.templates import Templates
from .context import template_values
from .protocol import Brief, Draft
from .replies import extract_code, extract_idea

_CUT = Finding("syntax", "The reply was cut off or refused before its end.", "Think less, and answer more briefly.")
_NO_CODE = Finding("contract", "The reply holds no complete code.", "Give `def reward(s, prev, mem)` in a code block.")


def first_messages(brief: Brief, env: Description, templates: Templates) -> tuple[Message, ...]:
    values = {**template_values(env), "brief": brief}
    return (
        Message("system", templates.render("system.md.j2", **values)),
        Message("user", templates.render("propose.md.j2", **values)),
    )


class LanguageDesigner:
    def __init__(self, calls: Calls, env: Description, templates: Templates) -> None:
        self._calls, self._env, self._templates = calls, env, templates

    def propose(self, briefs: Sequence[Brief]) -> list[Future[Draft]]:
        requests = [Request(f"{b.id}-a0", first_messages(b, self._env, self._templates)) for b in briefs]
        replies = zip(requests, self._calls.ask(requests), strict=True)
        return [mapped(reply, partial(_read, Draft(None, dialogue=request.messages))) for request, reply in replies]

    def repair(self, brief: Brief, draft: Draft, findings: Sequence[Finding]) -> Future[Draft]:
        lines = (draft.code or "").split("\n")
        text = self._templates.render("repair.md.j2", findings=findings, lines=lines, **template_values(self._env))
        # Only the latest attempt is shown, so that a prompt does not grow with each repair.
        dialogue = (*draft.dialogue[:2], draft.dialogue[-1], Message("user", text))
        asked = replace(draft, attempt=draft.attempt + 1, dialogue=dialogue, warnings=())
        [reply] = self._calls.ask([Request(f"{brief.id}-a{asked.attempt}", dialogue, optional=True)])
        return mapped(reply, partial(_read, asked))


def _read(asked: Draft, reply: Reply | None) -> Draft:
    if reply is None:
        return replace(asked, final=True)
    code = extract_code(reply.text) if reply.complete else None
    return Draft(
        code=code,
        idea=(asked.idea if asked.code else "") or extract_idea(reply.text),
        problem=None if code else _NO_CODE if reply.complete else _CUT,
        attempt=asked.attempt,
        # Providers reject an empty turn, and a reply that ran to the token limit need not be paid for twice.
        dialogue=(*asked.dialogue, Message("assistant", (reply.text if code else reply.text[-4000:]).strip() or "...")),
        warnings=reply.warnings,
    )
