"""Having a model draft what a task lacks: its measures and rules from the goal, or a rule from a remark."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

from ..data.description import Description
from ..errors import InputError
from ..llm.calls import Calls
from ..llm.extract import extract_block
from ..llm.provider import Message, Reply
from ..prompts import Templates
from ..reward.source import may_read, why_no_expression
from ..reward.static_checks import vet
from ..task.references import is_reference
from ..task.settings import Rule, Task
from ..task.taskfile import parse_task, parse_toml, why_no_rule
from .clauses import Clause, read_clauses
from .llm import template_values

_MEASURES = ("success", "fail", "score")
_KEYS = ("success", "success_when", "hold", "fail", "score", "score_by")
_TABLES = ("rules", "clauses", "fields", "about")
_CHOICES = {"by": ("mean", "sum", "last", "max", "min"), "better": ("lower", "higher")}
_MOST_RULES = 8


# Measures.


def measures_messages(env: Description, templates: Templates, problem: str = "", **more: Any) -> tuple[Message, ...]:
    """`more` are the template's values for drafting fields as well."""
    task = env.task
    hidden = {name for name, spec in task.fields.items() if spec.hidden}
    secret = [name for name, rule in task.rules.items() if task.measure.hidden or may_read(f"({rule.value}\n)", hidden)]
    values = {"problem": problem, "blank": (), "offer": None, **more, **template_values(env)}
    values["own_rules"] = {name: f"it {rule.aim}" if name in secret else rule for name, rule in task.rules.items()}
    return (Message("user", templates.render("measures.md.j2", **values)),)


def ask_for_measures(
    calls: Calls, env: Description, templates: Templates, attempt: int, problem: str, **more: Any
) -> str:
    reply = calls.reply(f"measures-a{attempt}", *measures_messages(env, templates, problem, **more))
    return last_block(reply, "success", "score", "[fields", "[about]")


def last_block(reply: Reply | None, *words: str) -> str:
    return extract_block(reply.text, *words) if reply and reply.complete else ""


@dataclass(frozen=True)
class DraftedMeasures:
    """A draft's `[measure]` and rules, as a task file has them. `clauses` is None if it did not list any."""

    measure: dict[str, Any]
    rules: dict[str, dict[str, Any]]
    clauses: list[Clause] | None

    def added_to(self, task: Task) -> Task:
        data = {"goal": task.goal, "env": task.env, "measure": self.measure, "rules": self.rules}
        drafted = parse_task(data, Path(task.folder), "The draft")
        measure = replace(drafted.measure, hidden=task.measure.hidden)
        return replace(task, measure=measure, rules={**task.rules, **drafted.rules})


def read_draft(text: str, task: Task, names: Collection[str], strict: bool) -> DraftedMeasures:
    """The user's own `fail` and rules stand. If not `strict`, a faulty list of clauses is set right, not refused."""
    parsed, measure = parse_toml(text, "It", "bad-measure"), read_measures(text, names)
    rules, listed = _read_rules(parsed.get("rules", {}), task, names), parsed.get("clauses")
    if own := task.measure.fail:
        if strict and listed and measure.get("fail", own) != own:
            raise InputError("bad-measure", "The task has its own `fail`, which stays. Use `success` or a rule.")
        measure["fail"] = own
    if listed is None and not (strict and rules):
        return DraftedMeasures(measure, rules, None)
    known = [*(key for key in _MEASURES if measure.get(key)), *task.rules, *rules]
    return DraftedMeasures(measure, rules, read_clauses(listed, task.goal, known, rules, strict))


def read_measures(text: str, fields: Collection[str]) -> dict[str, Any]:
    """The `[measure]` table of a draft. Its expressions must pass the same allow-list as a reward."""
    parsed = parse_toml(text, "It", "bad-measure")
    table = parsed.get("measure", {key: value for key, value in parsed.items() if key not in _TABLES})
    if not isinstance(table, dict) or not (table.get("success") or table.get("score")) or table.keys() - set(_KEYS):
        raise InputError("bad-measure", f"It needs `success` or `score`, and no keys but {', '.join(_KEYS)}.")
    for key in sorted(table.keys() & set(_MEASURES)):
        if why := why_refused(str(table[key]), fields):
            raise InputError("bad-measure", f"`{key}` is refused. {why}")
    return {**table, "drafted": True}


def _read_rules(tables: Any, task: Task, names: Collection[str]) -> dict[str, dict[str, Any]]:
    if not isinstance(tables, dict) or len(tables) > _MOST_RULES:
        raise InputError("bad-measure", f"Give each rule as a table [rules.NAME], and no more than {_MOST_RULES}.")
    for name, table in tables.items():
        if name in (*task.rules, *_MEASURES):
            raise InputError("bad-measure", f"The name `{name}` is taken, so leave out or rename [rules.{name}].")
        try:
            _rule_from(table, names)
        except InputError as error:
            raise InputError("bad-measure", f"[rules.{name[:40]}]: {error.message}") from None
    return {name: {**table, "drafted": True} for name, table in tables.items()}


# Rules.


def ask_for_rule(calls: Calls, templates: Templates, key: str, values: Mapping[str, Any]) -> str:
    """The draft as TOML. `values` fill in the template."""
    reply = calls.reply(key, Message("user", templates.render("rule.md.j2", **values)))
    return last_block(reply, "value")


def read_rule(text: str, names: list[str]) -> Rule:
    """Its expression must pass the same allow-list as a reward."""
    parsed = parse_toml(text, "It", "bad-rule")
    return _rule_from(parsed.get("rule", parsed), names)


def _rule_from(table: Any, names: Collection[str]) -> Rule:
    keys = [field.name for field in fields(Rule) if field.name != "drafted"]
    if not isinstance(table, dict) or not isinstance(table.get("value"), str) or table.keys() - set(keys):
        raise InputError("bad-rule", f"It needs `value`, an expression in quotes, and no keys but {', '.join(keys)}.")
    for key, choices in _CHOICES.items():
        if key in table and table[key] not in choices:
            raise InputError("bad-rule", f"`{key}` is {table[key]!r:.40}, not one of {', '.join(choices)}.")
    for key in table.keys() & {"at_most", "at_least"}:
        if type(table[key]) not in (int, float) or not abs(table[key]) < 1e300:
            raise InputError("bad-rule", f"`{key}` is {table[key]!r:.40}, not a finite number.")
    if why := why_refused(table["value"], names):
        raise InputError("bad-rule", f"`value` is refused. {why}")
    if why := why_no_rule(rule := Rule(**table)):
        raise InputError("bad-rule", why)
    return rule


def why_refused(expression: str, fields: Collection[str]) -> str | None:
    """What keeps a model's expression from running, if anything. Nothing is executed."""
    if is_reference(expression):
        return "It must be an expression, not a function in a file."
    if reason := why_no_expression(expression):
        return f"It must be one expression: {reason}"
    findings = vet(f"def reward(s, prev):\n    return ({expression}\n)", fields)
    return f"{findings[0].message} {findings[0].remedy}".strip() if findings else None
