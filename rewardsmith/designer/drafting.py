"""Drafting what a task lacks: its measures, a rule from a remark, and its file from a survey of the env."""

import re
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import fields
from typing import Any

import tomlkit

from ..data.description import Description, Survey
from ..data.metrics import number
from ..errors import InputError
from ..llm.calls import Calls
from ..llm.extract import extract_block
from ..llm.provider import Message, Reply
from ..prompts import Templates
from ..reward.source import why_no_expression
from ..reward.static_checks import vet
from ..task.settings import SUITES, Rule, identifier, is_reference
from ..task.taskfile import parse_toml, why_no_rule
from .llm import template_values

_KEYS = ("success", "success_when", "hold", "fail", "score", "score_by")
_CHOICES = {"by": ("mean", "sum", "last", "max", "min"), "better": ("lower", "higher")}
MOST_SOURCES = 40
NO_GOAL = "Say here, in a sentence or two, what the policy should do."
_LABELS = {True: "what each of its entries is", False: "what each of its values means"}
_REWARD_LIKE = re.compile(r"rew|cost|penalt|bonus|shaping|return", re.IGNORECASE)


# Measures.


def measures_messages(
    env: Description, templates: Templates, problem: str = "", blank: Sequence[str] = ()
) -> tuple[Message, ...]:
    """`blank` names the fields to describe as well."""
    return (Message("user", templates.render("measures.md.j2", problem=problem, blank=blank, **template_values(env))),)


def ask_for_measures(
    calls: Calls, env: Description, templates: Templates, attempt: int, problem: str, blank: Sequence[str] = ()
) -> str:
    reply = calls.reply(f"measures-a{attempt}", *measures_messages(env, templates, problem, blank))
    return last_block(reply, "success", "score")


def last_block(reply: Reply | None, *words: str) -> str:
    return extract_block(reply.text, *words) if reply and reply.complete else ""


def read_measures(text: str, fields: list[str]) -> dict[str, Any]:
    """The `[measure]` table of a draft. Its expressions must pass the same allow-list as a reward."""
    parsed = parse_toml(text, "It", "bad-measure")
    table = parsed.get("measure", parsed)
    if not isinstance(table, dict) or not (table.get("success") or table.get("score")) or table.keys() - set(_KEYS):
        raise InputError("bad-measure", f"It needs `success` or `score`, and no keys but {', '.join(_KEYS)}.")
    for key in sorted(table.keys() & {"success", "fail", "score"}):
        if why := _why_refused(str(table[key]), fields):
            raise InputError("bad-measure", f"`{key}` is refused. {why}")
    return {**table, "drafted": True}


def read_abouts(text: str) -> dict[str, Any]:
    """The descriptions in a draft, by field."""
    abouts = parse_toml(text, "It", "bad-measure").get("about")
    return abouts if isinstance(abouts, dict) else {}


def with_drafts(text: str, measure: Mapping[str, Any] | None, abouts: Mapping[str, Any]) -> str:
    """The task file `text`, comments and all, with these measures and with descriptions where it has none."""
    document: Any = tomlkit.parse(text)
    for name, spec in document.get("fields", {}).items():
        if isinstance(about := abouts.get(name), str) and isinstance(spec, Mapping) and not spec.get("about"):
            document["fields"][name]["about"] = textwrap.shorten(about, 600)
    for key, value in (measure or {}).items():
        document.setdefault("measure", tomlkit.table())[key] = value
    return tomlkit.dumps(document)


# Rules.


def ask_for_rule(calls: Calls, templates: Templates, key: str, values: Mapping[str, Any]) -> str:
    """The draft as TOML. `values` fill in the template."""
    reply = calls.reply(key, Message("user", templates.render("rule.md.j2", **values)))
    return last_block(reply, "value")


def read_rule(text: str, names: list[str]) -> Rule:
    """Its expression must pass the same allow-list as a reward."""
    parsed = parse_toml(text, "It", "bad-rule")
    table, keys = parsed.get("rule", parsed), [field.name for field in fields(Rule) if field.name != "drafted"]
    if not isinstance(table, dict) or not isinstance(table.get("value"), str) or table.keys() - set(keys):
        raise InputError("bad-rule", f"It needs `value`, an expression in quotes, and no keys but {', '.join(keys)}.")
    for key, choices in _CHOICES.items():
        if key in table and table[key] not in choices:
            raise InputError("bad-rule", f"`{key}` is {table[key]!r:.40}, not one of {', '.join(choices)}.")
    for key in table.keys() & {"at_most", "at_least"}:
        if type(table[key]) not in (int, float) or not abs(table[key]) < 1e300:
            raise InputError("bad-rule", f"`{key}` is {table[key]!r:.40}, not a finite number.")
    if why := _why_refused(table["value"], names):
        raise InputError("bad-rule", f"`value` is refused. {why}")
    if why := why_no_rule(rule := Rule(**table)):
        raise InputError("bad-rule", why)
    return rule


def _why_refused(expression: str, fields: list[str]) -> str | None:
    """What keeps a model's expression from running, if anything. Nothing is executed."""
    if is_reference(expression):
        return "It must be an expression, not a function in a file."
    if reason := why_no_expression(expression):
        return f"It must be one expression: {reason}"
    findings = vet(f"def reward(s, prev):\n    return ({expression}\n)", fields)
    return f"{findings[0].message} {findings[0].remedy}".strip() if findings else None


# The task file that `init` writes.


def scaffold(
    env: str, goal: str | None, found: Survey, env_kwargs: Mapping[str, Any], python: str | None = None
) -> str:
    """A task file that works as it is. What might be the env's own reward is left for the user to switch on."""
    fields = found.fields
    observed = [f"{name} {_shape(shape)}" for name, shape in fields.items() if name not in found.mujoco]
    limit = "the env's own time limit" if found.limited else "a guess, as the env has no time limit: set it"
    lines = [
        f"goal = {_quoted(goal or NO_GOAL)}",
        f"env = {_quoted(env)}",
        f"horizon = {found.horizon}  # {limit}",
        "",
    ]
    lines += [tomlkit.dumps({"env_kwargs": env_kwargs})] if env_kwargs else []
    lines += _comment(f"Observations: {found.observation_space[:400]}")
    lines += _comment(f"Actions: {found.action_space}")
    if found.images:
        lines += _comment("The policy sees the images. Rewards see only fields, so choose some below.")
    lines += _comment(f"Rewards and measures can already read these as s.NAME, each for N envs: {', '.join(observed)}.")
    lines += _comment(f"And from the MuJoCo model: {_mujoco(found.mujoco)}.") if found.mujoco else []
    lines += ["", "[fields]", *_comment("Name what the goal is about. A model knows a field by its name and `about`.")]
    example, tests = _example(fields)
    vague = [name for name in ("obs", "observation", "action") if name in fields]
    lines += [f'# {name} = {{ labels = ["first", "second"] }}  # {_LABELS[bool(fields[name])]}' for name in vague]
    lines += [example, *_sources(found, {*fields, "goal_distance"}), "", "[measure]"]
    lines += _comment("What you want: success, score or both. With neither, `run` has a language model draft them.")
    lines += [f"# {test}" for test in tests]
    lines += ["", "[train]", f"steps = {50_000 if found.slow else 200_000:_}  # for each fully trained candidate"]
    lines += ["", "[search]", "rounds = 3", "candidates = 4"]
    lines += ["", "[critic]", "explore_steps = 5_000  # low, as this env is slow"] if found.slow else []
    lines += ["", "[sandbox]", f"python = {_quoted(python)}"] if python else []
    return "\n".join(lines) + "\n"


def _example(fields: Mapping[str, list[int]]) -> tuple[str, list[str]]:
    """A line for [fields], and lines for [measure] that fit the env as far as can be told."""
    if {"achieved_goal", "desired_goal"} <= fields.keys():
        expr = "np.linalg.norm(s.achieved_goal - s.desired_goal, axis=-1)"
        line = f'goal_distance = {{ expr = "{expr}", about = "from the achieved goal to the desired one" }}'
        success, score = "s.goal_distance < 0.05", "-s.goal_distance"
    else:
        first = next((f"s.{name}[:, 0]" for name, shape in fields.items() if len(shape) == 1), "s.step")
        line = f'# height = {{ expr = "{first}", about = "what it is, and its unit" }}'
        success, score = "s.height > 1.0", "s.height"
    return line, [
        f'success = "{success}"  # true at a step where the goal is met',
        'success_when = "any"  # or end, or always',
        f'score = "{score}"  # graded; higher is better',
        'score_by = "last"  # or sum, mean, max, min',
    ]


def _sources(found: Survey, taken: set[str]) -> list[str]:
    sources = sorted(found.sources.items(), key=lambda item: (item[0].startswith("env"), not item[1].varies))
    suite = found.sim in SUITES
    slower = "" if suite or found.sim == "generic" else " Any `from` field takes the slower generic adapter."
    where = "on the env" if suite else "in `info` and on the env"
    lines = _comment(f"Found {where}. Switch on what a reward needs, but not the env's own reward.{slower}")
    for source, seen in sources[:MOST_SOURCES]:
        name = identifier(source.removeprefix("info").removeprefix("env"))
        while name in taken or name == "success":
            name = f"env_{name}"
        taken.add(name)
        span = number(seen.low) + ("" if seen.low == seen.high else f" to {number(seen.high)}")
        note = "; may be the env's reward" if _REWARD_LIKE.search(source) else ""
        lines.append(f'# {name} = {{ from = {_quoted(source)}, about = "" }}  # {_shape(seen.shape)}, {span}{note}')
    return ["#", *lines] if sources else []


def _mujoco(names: list[str]) -> str:
    kinds = {"_qpos": "_qpos and _qvel of", "_quat": "_pos, _quat, _linvel and _angvel of", "_site_pos": "_site_pos of"}
    kinds |= {"_sensor": "_sensor of", "_on_floor": "_on_floor of"}
    groups = {title: [name.removesuffix(end) for name in names if name.endswith(end)] for end, title in kinds.items()}
    return "; ".join(f"NAME{title} {', '.join(owners)}" for title, owners in groups.items() if owners)


def _shape(shape: list[int]) -> str:
    return f"({', '.join(map(str, ['N', *shape]))})" if shape else "(N,)"


def _comment(text: str) -> list[str]:
    printable = "".join(filter(str.isprintable, " ".join(text.split())))
    return textwrap.wrap(printable[:3000], 116, initial_indent="# ", subsequent_indent="#   ")


def _quoted(text: str) -> str:
    return tomlkit.string(text).as_string()
