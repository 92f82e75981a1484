"""Rewrite the generated blocks of the reference pages from the code. Run it with `make docs`.

A block lies between `<!-- generated: NAME [ARGUMENT] -->` and `<!-- end -->`. The rest of each page is written by hand.
"""

import dataclasses
import inspect
import json
import math
import re
import tomllib
import types
import typing
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import typer

import rewardsmith
from rewardsmith.cli.main import app
from rewardsmith.envs import bundled_tasks, read_bundled
from rewardsmith.recipes import _TEXTS as RECIPE_KEYS
from rewardsmith.reward import allowlist
from rewardsmith.sweeps.spec import KEYS as SWEEP_KEYS
from rewardsmith.task.settings import MAX_STEPS, SECTIONS, FieldSpec, Rule, Task

DOCS = Path(__file__).parent
BLOCK = re.compile(r"(<!-- generated: (.+?) -->\n).*?(<!-- end -->)", re.DOTALL)
SETTINGS = {"task": Task, "fields": FieldSpec, "rules": Rule, **SECTIONS}
# Attributes of a task that no file sets.
NOT_KEYS = {"folder", "probed", "secrets"}
TYPE_NAMES = {str: "string", int: "integer", float: "number", bool: "boolean", dict: "table", Any: "any"}
BOUND_SIGNS = {"gt": ">", "ge": "≥", "le": "≤"}


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(cell.replace("|", "\\|") for cell in line) + " |" for line in lines)


def commands() -> str:
    group: Any = typer.main.get_command(app)
    return "\n\n".join(_command(name, command) for name, command in group.commands.items())


def _command(name: str, command: Any) -> str:
    context = typer.Context(command, info_name=name)
    usage, rows = ["rewardsmith", name], []
    for parameter in command.params:
        shown, meaning = parameter.get_help_record(context)
        if not shown.startswith("--"):
            shown = shown.split()[0].strip("[]")
            usage.append(shown if parameter.required else f"[{shown}{' ...' if parameter.nargs < 0 else ''}]")
        elif parameter.required:
            usage.append(shown)
        if meaning := " ".join(meaning.removesuffix("[required]").split()):
            rows.append([f"`{shown}`", meaning])
    about = " ".join(command.help.split())
    arguments = [table(["Argument", "Meaning"], rows)] if rows else []
    return "\n\n".join([f"## `{name}`", f"`{' '.join(usage)}`", about, *arguments])


def python() -> str:
    sections = []
    for name in sorted(rewardsmith.__all__, key=lambda name: (name[0].isupper(), name)):
        public = getattr(rewardsmith, name)
        sections.append(f"## `{name}`\n\n```text\n{_signature(name, public)}\n```\n\n{inspect.getdoc(public)}")
    return "\n\n".join(sections)


def _signature(name: str, public: Callable[..., Any]) -> str:
    """With types by their bare names, and one parameter a line if it is long."""
    text = str(inspect.signature(public)).replace("os.PathLike[str]", "Path")
    text = name + re.sub(r"(?<![\w'])(?:[a-z_]\w*\.)+(?=[A-Z])", "", text)
    if len(text) <= 100:
        return text
    opening, _, rest = text.partition("(")
    parameters, _, closing = rest.rpartition(")")
    lines = re.split(r", (?=\*|\w+:)", parameters)
    return f"{opening}(\n" + "".join(f"    {line},\n" for line in lines) + f"){closing}"


def settings(name: str) -> str:
    """One table of keys. Raises ValueError unless settings.toml explains exactly the keys that the code takes."""
    meanings = tomllib.loads((DOCS / "settings.toml").read_text(encoding="utf-8"))[name]
    keys = _keys(name)
    if unmatched := keys.keys() ^ meanings.keys():
        raise ValueError(f"[{name}] in docs/settings.toml and the code differ in these keys: {sorted(unmatched)}")
    header = ["Key", "Type", "Default", "Meaning"] if name in SETTINGS else ["Key", "Meaning"]
    return table(header, ([f"`{key}`", *keys[key], meaning] for key, meaning in meanings.items()))


def _keys(name: str) -> dict[str, list[str]]:
    """Each key of a table, with its type and default if a dataclass declares them."""
    if name == "recipe":
        return {key: [] for key in RECIPE_KEYS}
    if name == "sweep":
        return {key: [] for key in SWEEP_KEYS if key not in SETTINGS and key not in _keys("task")}
    hints = typing.get_type_hints(SETTINGS[name], include_extras=True)
    return {
        field.metadata.get("alias", field.name): [_type(hints[field.name]), _default(field)]
        for field in dataclasses.fields(SETTINGS[name])
        if name != "task" or field.name not in {*SETTINGS, *NOT_KEYS}
    }


def _type(hint: Any) -> str:
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin is typing.Annotated:
        bounds = getattr(arguments[1], "bounds", {})
        shown = [f"{sign} {bounds[key]}" for key, sign in BOUND_SIGNS.items() if abs(bounds.get(key, math.inf)) < 2**63]
        return f"{_type(arguments[0])} {' and '.join(shown)}".strip()
    if origin is typing.Literal:
        return ", ".join(f"`{choice}`" for choice in arguments)
    if origin in (types.UnionType, typing.Union):
        return " or ".join(_type(option) for option in arguments if option is not types.NoneType)
    if origin is list:
        return f"list of {_type(arguments[0])}"
    return TYPE_NAMES[origin or hint]


def _default(field: dataclasses.Field[Any]) -> str:
    value = field.default if field.default_factory is dataclasses.MISSING else field.default_factory()
    if value is dataclasses.MISSING:
        return "required"
    return "" if value in (None, "", [], {}) else f"`{json.dumps(value)}`"


def allow_list() -> str:
    groups = {
        **{f"`np`: {title.lower()}": names for title, names in allowlist.NUMPY_GROUPS.items()},
        "`np.linalg`": allowlist.MODULES["numpy.linalg"],
        "`math`": allowlist.MODULES["math"],
        "Builtins": allowlist.BUILTINS,
        **{f"On {title.lower()}": names for title, names in allowlist.METHOD_GROUPS.items()},
    }
    return table(["Where", "Names"], ([title, f"`{' '.join(sorted(names))}`"] for title, names in groups.items()))


def tasks() -> str:
    rows = []
    for name in bundled_tasks():
        task = read_bundled(name)
        goal = task["goal"].strip().splitlines()[0]
        rows.append([f"`{name}`", goal, f"{task['horizon']:,}", f"{task['train'].get('max_steps', MAX_STEPS):,}"])
    return table(["Task", "Goal", "Horizon", "`max_steps`"], rows)


def recipes() -> str:
    rows = ([f"`{method.name}`", method.about, method.paper, method.departs] for method in rewardsmith.methods())
    return table(["Method", "What it does", "Paper", "Where ours departs"], rows)


GENERATORS: dict[str, Callable[..., str]] = {
    "commands": commands,
    "python": python,
    "settings": settings,
    "allow-list": allow_list,
    "tasks": tasks,
    "recipes": recipes,
}


def regenerated(page: str) -> str:
    """The text of a page, with each generated block brought up to date."""

    def block(match: re.Match[str]) -> str:
        name, *arguments = match[2].split()
        return f"{match[1]}\n{GENERATORS[name](*arguments)}\n\n{match[3]}"

    return BLOCK.sub(block, page)


if __name__ == "__main__":
    for path in sorted(DOCS.glob("reference/*.md")):
        path.write_text(regenerated(path.read_text(encoding="utf-8")), encoding="utf-8")
