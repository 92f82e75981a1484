"""Having a language model turn a person's remark into a rule, and reading such a rule."""

import math
from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from ..core.errors import InputError
from ..core.rules import Rule
from ..core.tomltext import parse_toml
from ..llm.calls import Calls
from ..llm.model import Message, Request
from ..prompts.templates import Templates
from .measures import last_block, why_refused

_CHOICES = {"by": ("mean", "sum", "last", "max", "min"), "better": ("lower", "higher")}


def ask_for_rule(calls: Calls, templates: Templates, key: str, values: Mapping[str, Any]) -> str:
    """The draft as TOML. `values` fill in the template."""
    reply = calls.ask([Request(key, (Message("user", templates.render("rule.md.j2", **values)),))])[0].result()
    return last_block(reply, "value")


def read_rule(text: str, names: list[str]) -> Rule:
    """Its expression must pass the same allow-list as a reward."""
    parsed = parse_toml(text, "It", "bad-rule")
    table, keys = parsed.get("rule", parsed), [field.name for field in fields(Rule)]
    if not isinstance(table, dict) or not isinstance(table.get("value"), str) or table.keys() - set(keys):
        raise InputError("bad-rule", f"It needs `value`, an expression in quotes, and no keys but {', '.join(keys)}.")
    for key, choices in _CHOICES.items():
        if key in table and table[key] not in choices:
            raise InputError("bad-rule", f"`{key}` is {table[key]!r:.40}, not one of {', '.join(choices)}.")
    for key in table.keys() & {"at_most", "at_least"}:
        if type(table[key]) not in (int, float) or not abs(table[key]) < 1e300:
            raise InputError("bad-rule", f"`{key}` is {table[key]!r:.40}, not a finite number.")
    if not table.keys() & {"at_most", "at_least", "better"}:
        raise InputError("bad-rule", "It asks for nothing. Give `at_most`, `at_least` or `better`.")
    if table.get("at_least", -math.inf) > table.get("at_most", math.inf):
        raise InputError("bad-rule", "`at_least` is above `at_most`, so nothing could meet it.")
    if why := why_refused(table["value"], names):
        raise InputError("bad-rule", f"`value` is refused. {why}")
    return Rule(**table)
