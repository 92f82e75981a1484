"""Which of an env's fields matter to its task, for text that has no room for all of them."""

import re
from collections.abc import Iterable

from ..reward.source import names_read
from .description import COMMON_FIELDS, Description

# With no more fields than this, all are worth showing. So are as many that the user has named.
FEW = 16
_MOST_OF_THE_ROOT = 8
_ROOT = re.compile(r"(root[xyz]?|torso|base|pelvis|trunk)(_link)?_(q?pos|quat|qvel|linvel)")
_MUJOCO_SUFFIX = re.compile(r"(_geom|_joint|_body)?_(qpos|qvel|site_pos|pos|quat|linvel|angvel|sensor|on_floor)$")


def relevant_fields(env: Description, codes: Iterable[str] = ()) -> list[str]:
    """Most important first: those that the user named, that a visible measure or one of the rewards `codes` reads,
    that the goal mentions, and that any of these is computed from.

    What a hidden measure reads is not among them for that reason, as the choice would tell on it.
    """
    task, names = env.task, env.names

    def read_by(texts: Iterable[str | None]) -> list[str]:
        read = {name for text in texts if text for name in names_read(text) or ()}
        return [name for name in names if name in read]

    hidden = {name for name, spec in task.fields.items() if spec.hidden}
    rules = [*task.episode.end_on, *(rule.value for rule in task.rules.values() if not task.measure.hidden)]
    measured = read_by([*env.measures.values(), *(rule for rule in rules if not hidden & (names_read(rule) or set()))])
    known = set(names)
    named = [name for name in task.fields if name in known]
    first = [*(named if len(named) <= FEW else []), *measured, *read_by(codes), *_mentioned(task.goal, names)]
    inputs = read_by(task.fields[name].expr for name in first if name in task.fields)
    inputs = [name for name in inputs if name != "obs"]
    return [name for name in dict.fromkeys([*first, *inputs, *named]) if name not in COMMON_FIELDS]


def _mentioned(goal: str, names: list[str]) -> list[str]:
    """Those that it spells out, and then the fields of each body or joint that it has all the words of."""
    spelt, words = set(re.findall(r"\w+", goal)), _words(goal)
    words |= {word.removesuffix("s") for word in words}
    owners = {name: _MUJOCO_SUFFIX.sub("", name) for name in names if name != "obs"}
    loosely = [name for name, owner in owners.items() if len(owner) > 2 and _words(owner) <= words]
    loosely.sort(key=lambda name: (owners[name] not in spelt, not name.endswith("pos")))
    return [name for name in owners if name in spelt and len(name) > 1] + loosely[:FEW]


def _words(text: str) -> set[str]:
    return {word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+(?:\.\d+)?", text)}


def root_fields(env: Description) -> list[str]:
    """Those of a MuJoCo model's first body, of what is named like a root, and of its free joints."""
    fields = [entry.field for entry in env.fields]
    first = next((f.name.removesuffix("pos") for f in fields if f.about.startswith("position of the origin")), None)
    names = [f.name for f in fields if first and f.name in (f"{first}pos", f"{first}quat", f"{first}linvel")]
    names += [f.name for f in fields if _ROOT.fullmatch(f.name)]
    names += [f.name for f in fields if f.about.startswith("free joint: position")]
    return list(dict.fromkeys(names))[:_MOST_OF_THE_ROOT]


def fields_to_trace(env: Description, codes: Iterable[str] = ()) -> list[str]:
    """Those by which to tell an episode, most important first."""
    relevant, own = relevant_fields(env, codes), [name for name in env.names if name not in COMMON_FIELDS]
    if len(own) <= FEW:
        rest = [name for name in own if name != "obs" or len(relevant) < 4]
    else:
        rest = [] if len(relevant) >= 4 else root_fields(env) or own[:FEW]
    return list(dict.fromkeys([*relevant, *rest]))
