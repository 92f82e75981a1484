"""The designer that asks a language model."""

from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import replace
from functools import partial

from ..core.description import Description
from ..core.findings import Finding
from ..core.futures import after, mapped
from ..llm.calls import Calls
from ..llm.model import Message, Reply, Request
from ..prompts.templates import Templates, fenced
from . import library
from .context import template_values
from .examples import examples_for
from .protocol import Brief, Draft
from .replies import LONGEST_REPLY, extract_code, extract_idea

LONGEST_MOTION = 6000
_CUT = Finding("syntax", "The reply was cut off or refused before its end.", "Think less, and answer more briefly.")
_TOO_LONG = Finding("syntax", f"The reply is longer than {LONGEST_REPLY:,} characters.", "Answer more briefly.")
_NO_CODE = Finding("contract", "The reply holds no complete code.", "Give `def reward(s, prev, mem)` in a code block.")


def first_messages(brief: Brief, env: Description, templates: Templates, motion: str = "") -> tuple[Message, ...]:
    """The conversation that asks for `brief`. In two steps, the second has the `motion` that the first described."""
    parts = env.task.parts
    values = {**template_values(env), "brief": brief, "motion": motion, "examples": examples_for(env.task)}
    if parts.proposer == "two-step" and not motion:
        return (Message("user", templates.render("describe.md.j2", **values) + _remarks(brief, templates)),)
    # In a conversation the parent comes later, as the model's own answer.
    opening = {**values, "brief": replace(brief, parents=(), move="sample")} if brief.turns else values
    messages = [
        Message("system", templates.render("system.md.j2", library=library.SOURCE, **values)),
        Message("user", templates.render("propose.md.j2", **opening)),
    ]
    for turn in brief.turns:
        messages.append(Message("assistant", f"{turn.idea}\n\n{fenced(turn.code)}".strip()))
        messages.append(Message("user", templates.render("improve.md.j2", parent=turn, **values)))
    return (*messages[:-1], Message("user", messages[-1].text + _remarks(brief, templates)))


def _remarks(brief: Brief, templates: Templates) -> str:
    """Added here, so that a user's own template cannot leave them out."""
    return "\n\n" + templates.render("remarks.md.j2", remarks=brief.remarks) if brief.remarks else ""


class LanguageDesigner:
    def __init__(self, calls: Calls, env: Description, templates: Templates) -> None:
        self._calls, self._env, self._templates = calls, env, templates

    def propose(self, briefs: Sequence[Brief]) -> list[Future[Draft]]:
        if self._env.task.parts.proposer != "two-step":
            return [self._ask_for_code(brief, "") for brief in briefs]
        return [after(self._ask_for_motion(brief), partial(self._code_the_motion, brief)) for brief in briefs]

    def repair(self, brief: Brief, draft: Draft, findings: Sequence[Finding]) -> Future[Draft]:
        lines = (draft.code or "").split("\n")
        text = self._templates.render("repair.md.j2", findings=findings, lines=lines, **template_values(self._env))
        # Only the latest attempt is shown, so that a prompt does not grow with each repair.
        dialogue = (*draft.dialogue[: draft.opening], draft.dialogue[-1], Message("user", text))
        asked = replace(draft, attempt=draft.attempt + 1, dialogue=dialogue, warnings=())
        [reply] = self._calls.ask([Request(f"{brief.id}-a{asked.attempt}", dialogue, optional=True)])
        return mapped(reply, partial(self._read, asked))

    def _ask_for_motion(self, brief: Brief) -> Future[Reply | None]:
        return self._calls.ask([Request(f"{brief.id}-motion", first_messages(brief, self._env, self._templates))])[0]

    def _code_the_motion(self, brief: Brief, described: Future[Reply | None]) -> Future[Draft]:
        reply = described.result()
        motion = reply.text.rpartition("</think>")[2].strip()[:LONGEST_MOTION] if reply and reply.complete else ""
        return self._ask_for_code(brief, motion or self._env.task.goal)

    def _ask_for_code(self, brief: Brief, motion: str) -> Future[Draft]:
        messages = first_messages(brief, self._env, self._templates, motion)
        [reply] = self._calls.ask([Request(f"{brief.id}-a0", messages)])
        return mapped(reply, partial(self._read, Draft(None, dialogue=messages, opening=len(messages))))

    def _read(self, asked: Draft, reply: Reply | None) -> Draft:
        if reply is None:
            return replace(asked, final=True)
        code = extract_code(reply.text) if reply.complete else None
        lacking = _TOO_LONG if len(reply.text) > LONGEST_REPLY else _NO_CODE if reply.complete else _CUT
        problem = None if code else lacking
        if code and self._env.task.parts.prompts == "library":
            code, problem = library.linked(code)
        # Providers reject an empty turn, and a reply that ran to the token limit need not be paid for twice.
        answer = Message("assistant", (reply.text if code else reply.text[-4000:]).strip() or "...")
        idea = (asked.idea if asked.code else "") or extract_idea(reply.text)
        dialogue = (*asked.dialogue, answer)
        return replace(asked, code=code, idea=idea, problem=problem, dialogue=dialogue, warnings=reply.warnings)
