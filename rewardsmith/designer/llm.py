"""The designer that asks a language model, and what its prompts show: examples, the term library, the task and env."""

import ast
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

from ..data.description import Description
from ..envs import read_bundled
from ..errors import Finding, RewardFault
from ..files import read_text
from ..llm.calls import Calls
from ..llm.extract import LONGEST_REPLY, extract_code, extract_idea
from ..llm.provider import Message, Reply
from ..prompts import Templates, fenced, is_visible
from ..reward.combiners import COMBINERS
from ..reward.editing import without_statements
from ..reward.source import parse
from ..task.settings import Task
from .field_lines import USUAL_ROOM, field_lines, size_of
from .protocol import Brief, Designer, Draft

EXAMPLES = Path(__file__).parent.parent / "prompts" / "examples"
# Goals that share this much of their words are taken for one task.
SAME_GOAL = 0.5
# With `prompts = "library"`, each term of a reward is a call of one of these.
TERM_LIBRARY = '''
def near(value, target, width, weight):
    """Costs nothing at the target, and `weight` for each `width` away from it. `value` may be a vector."""
    gap = np.reshape((value - target) / width, (len(value), -1))
    return -weight * (np.sqrt(np.sum(gap**2, axis=-1) + 0.01) - 0.1)


def at_least(value, bound, width, weight):
    """Costs `weight` for each `width` by which a number falls short of the bound."""
    return -weight * np.maximum(bound - value, 0.0) / width


def at_most(value, bound, width, weight):
    """Costs `weight` for each `width` by which a number is over the bound."""
    return -weight * np.maximum(value - bound, 0.0) / width


def whenever(flag, weight):
    """Pays `weight`, which may be negative, at each step where the flag is true."""
    return weight * np.asarray(flag, float)
'''.strip()

_FUNCTIONS = {text[len("def ") : text.index("(")]: text for text in TERM_LIBRARY.split("\n\n\n")}
_REMEDY = f"End `reward` with one `return {{...}}` in which each value is one call of {', '.join(_FUNCTIONS)}."
LONGEST_MOTION = 6000
_CUT = Finding("syntax", "The reply was cut off or refused before its end.", "Think less, and answer more briefly.")
_TOO_LONG = Finding("syntax", f"The reply is longer than {LONGEST_REPLY:,} characters.", "Answer more briefly.")
_NO_CODE = Finding("contract", "The reply holds no complete code.", "Give `def reward(s, prev, mem)` in a code block.")
# In bytes. The list of fields takes what the rest of a prompt leaves of this.
PROMPT_SIZE = 14_700
# If even the shortest list of so many fields has no room, feedback gives way, down to its result and diagnoses.
MANY_FIELDS, _FEWEST_SECTIONS = 150, 2


class LanguageDesigner(Designer):
    """Each attempt is one stored call, named after its candidate: r1c1-a0, and then r1c1-a1 for a repair."""

    def __init__(self, calls: Calls, env: Description, templates: Templates) -> None:
        self._calls, self._env, self._templates = calls, env, templates

    def propose(self, brief: Brief) -> Draft:
        motion = self._describe_motion(brief) if self._env.task.parts.proposer == "two-step" else ""
        messages = first_messages(brief, self._env, self._templates, motion)
        reply = self._calls.reply(f"{brief.id}-a0", *messages)
        return self._read(Draft(None, dialogue=messages, opening=len(messages)), reply)

    def repair(self, brief: Brief, draft: Draft, findings: Sequence[Finding]) -> Draft:
        lines = (draft.code or "").split("\n")
        findings = [replace(finding, message=without_env_text(finding.message)) for finding in findings]
        text = self._templates.render("repair.md.j2", findings=findings, lines=lines, **template_values(self._env))
        # Only the latest attempt is shown, so that a prompt does not grow with each repair.
        dialogue = (*draft.dialogue[: draft.opening], draft.dialogue[-1], Message("user", text))
        asked = replace(draft, attempt=draft.attempt + 1, dialogue=dialogue, warnings=())
        return self._read(asked, self._calls.reply(f"{brief.id}-a{asked.attempt}", *dialogue, optional=True))

    def _describe_motion(self, brief: Brief) -> str:
        reply = self._calls.reply(f"{brief.id}-motion", *first_messages(brief, self._env, self._templates))
        motion = reply.text.rpartition("</think>")[2].strip()[:LONGEST_MOTION] if reply and reply.complete else ""
        return motion or self._env.task.goal

    def _read(self, asked: Draft, reply: Reply | None) -> Draft:
        if reply is None:
            return replace(asked, final=True)
        code, problem, answer = read_reply(reply)
        if code and self._env.task.parts.prompts == "library":
            code, problem = _with_library(code)
        idea = (asked.idea if asked.code else "") or extract_idea(reply.text)
        dialogue = (*asked.dialogue, answer)
        return replace(asked, code=code, idea=idea, problem=problem, dialogue=dialogue, warnings=reply.warnings)


def read_reply(reply: Reply) -> tuple[str | None, Finding | None, Message]:
    """Its code or else why it has none, and its turn in the conversation."""
    code = extract_code(reply.text) if reply.complete else None
    lacking = _TOO_LONG if len(reply.text) > LONGEST_REPLY else _NO_CODE if reply.complete else _CUT
    # Providers reject an empty turn, and a reply that ran to the token limit need not be paid for twice.
    answer = Message("assistant", (reply.text if code else reply.text[-4000:]).strip() or "...")
    return code, None if code else lacking, answer


def without_env_text(message: str) -> str:
    """A fault's message as a model may read it: with no traceback, and nothing that the env raised or printed."""
    message = message.partition(" Its last output:")[0]
    message = re.sub(r"(?s)(The env's [\w ()]+ raised \w+):.*", r"\1.", message)
    return re.sub(r"\n  .+, line \d+, in .+(\n    .*)?", "", message)


def first_messages(brief: Brief, env: Description, templates: Templates, motion: str = "") -> tuple[Message, ...]:
    """The conversation that asks for `brief`. In two steps, the second has the `motion` that the first described."""
    codes = [parent.code for parent in (*brief.parents, *brief.turns[-1:])]
    values = {**template_values(env, codes, room=0), "motion": motion, "examples": examples_for(env.task)}
    for shown in _ever_shorter(brief) if len(env.fields) > MANY_FIELDS else [brief]:
        if (spare := PROMPT_SIZE - size_of(message.text for message in _messages(shown, templates, values))) >= 0:
            break
    room = spare + size_of(values["fields"])
    return _messages(shown, templates, {**values, **template_values(env, codes, room)})


def _ever_shorter(brief: Brief) -> Iterator[Brief]:
    """It, and then with one section of feedback less each time, from the end of the last parent's."""
    yield brief
    parents = list(brief.parents)
    for at, parent in reversed(list(enumerate(parents))):
        sections = parent.feedback.split("\n\n")
        for count in reversed(range(_FEWEST_SECTIONS, len(sections))):
            parents[at] = replace(parent, feedback="\n\n".join(sections[:count]))
            yield replace(brief, parents=tuple(parents))


def _messages(brief: Brief, templates: Templates, values: dict[str, Any]) -> tuple[Message, ...]:
    parts, motion, values = values["parts"], values["motion"], {**values, "brief": brief}
    if parts.proposer == "two-step" and not motion:
        return (Message("user", templates.render("describe.md.j2", **values) + _remarks(brief, templates)),)
    # In a conversation the parent comes later, as the model's own answer.
    opening = {**values, "brief": replace(brief, parents=(), move="sample")} if brief.turns else values
    messages = [
        Message("system", templates.render("system.md.j2", library=TERM_LIBRARY, **values)),
        Message("user", templates.render("propose.md.j2", **opening)),
    ]
    for turn in brief.turns:
        messages.append(Message("assistant", f"{turn.idea}\n\n{fenced(turn.code)}".strip()))
        messages.append(Message("user", templates.render("improve.md.j2", parent=turn, **values)))
    return (*messages[:-1], Message("user", messages[-1].text + _remarks(brief, templates)))


def _remarks(brief: Brief, templates: Templates) -> str:
    """Added here, so that a user's own template cannot leave them out."""
    return "\n\n" + templates.render("remarks.md.j2", remarks=brief.remarks) if brief.remarks else ""


@dataclass(frozen=True)
class Example:
    goal: str
    code: str


def examples_for(task: Task) -> list[Example]:
    """The `parts.examples` most alike in their goals, but none that might be the task itself in other words."""
    if not task.parts.examples:
        return []
    others = [
        Example(other["goal"].strip(), code)
        for other, code in _bundled()
        if not _same_env(task, other) and _overlap(task.goal, other["goal"]) < SAME_GOAL
    ]
    return sorted(others, key=lambda example: -_overlap(task.goal, example.goal))[: task.parts.examples]


@cache
def _bundled() -> list[tuple[dict[str, Any], str]]:
    return [(read_bundled(path.stem), read_text(path, "example")) for path in sorted(EXAMPLES.glob("*.py"))]


def _same_env(task: Task, other: dict[str, Any]) -> bool:
    ours, theirs = (re.sub(r"-v\d+$", "", Path(env).name) for env in (task.env, other["env"]))
    return ours == theirs


def _overlap(first: str, second: str) -> float:
    a, b = (set(re.findall(r"[^\W\d]{4,}", goal.lower())) for goal in (first, second))
    return len(a & b) / max(min(len(a), len(b)), 1)


def _with_library(code: str) -> tuple[str, Finding | None]:
    """`code` with our definitions of the terms that it calls, or else the way in which it leaves the library."""
    try:
        tree = parse(code)
    except RewardFault:
        return code, None  # The critic reports it, with its line.
    functions = [node for node in tree.body if isinstance(node, ast.FunctionDef)]
    returns = [node for f in functions if f.name == "reward" for node in ast.walk(f) if isinstance(node, ast.Return)]
    used = set()
    for returned in returns:
        for term in returned.value.values if isinstance(returned.value, ast.Dict) else [returned]:
            match term:
                case ast.Call(ast.Name(name)) if name in _FUNCTIONS:
                    used.add(name)
                case _:
                    return code, Finding("contract", "A term is not from the library.", _REMEDY, line=term.lineno)
    # A model that is shown its earlier reward copies our definitions, and may change them.
    own = without_statements(code, [node for node in functions if node.name in _FUNCTIONS])
    return "\n\n\n".join([own.strip(), *(text for name, text in _FUNCTIONS.items() if name in used)]) + "\n", None


def template_values(env: Description, codes: Sequence[str] = (), room: int = USUAL_ROOM) -> dict[str, Any]:
    """`codes` are the rewards that the prompt quotes, and `room` the bytes that it has for the fields."""
    task, lines = env.task, field_lines(env, codes, room)
    held = f" for {task.measure.hold} steps in a row" if task.measure.hold > 1 else ""
    when = {"any": f"at some step{held}", "end": f"at its end{held}", "always": "at every step"}
    folds = {"sum": "sum", "mean": "mean", "last": "last", "max": "highest", "min": "lowest"}
    return {
        "task": task,
        "env": env,
        "parts": task.parts,
        "combiner": COMBINERS[task.parts.combiner].description,
        "fields": lines,
        "attributes": [_attribute(line) for line in lines],
        "measure_code": list(env.measures.values()),
        "success_rule": when[task.measure.success_when],
        "score_rule": folds[task.measure.score_by],
        "ends": _ends(env),
    }


def _attribute(line: str) -> str:
    """A field's line as an attribute of a class."""
    if not line.startswith("`"):
        return f"# {line}"
    name, _, rest = line[1:].partition("` ")
    return f"{name}: np.ndarray  # {' '.join(rest.split())}"


def _ends(env: Description) -> list[str]:
    task, rules = env.task, []
    if not task.episode.ignore_termination and not task.episode.end_on and env.random.length < (task.horizon or 0):
        rules.append("when the env terminates it, which sets `s.terminated`")
    elif not task.episode.ignore_termination:
        rules.append("if the env terminates it")
    for rule in task.episode.end_on:
        said = {"success": "on success", "fail": "on failure"}.get(rule)
        shown = is_visible(rule, task) and ".py:" not in rule
        rules.append(f"{said or (f'when `{rule}`' if shown else 'on a rule of the task')}, which sets `s.terminated`")
    return rules
