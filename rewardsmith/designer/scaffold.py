"""The task file that `init` writes from a survey of the env."""

import re
import textwrap
from collections.abc import Mapping
from typing import Any

import tomlkit

from ..data.description import Limit, SourceRange, Survey
from ..data.metrics import number
from ..task.field import identifier
from ..task.settings import SUITES

NO_GOAL = "Say here, in a sentence or two, what the policy should do."
_MOST_SOURCES = 40
_LABELS = {True: "what each of its entries is", False: "what each of its values means"}
_LIMITS: dict[Limit, str] = {
    "truncated": "the env's own time limit",
    "terminated": "the env's own time limit: see [episode]",
    "likely": "probably the env's own time limit: it truncated its longest episode there",
    "unseen": "a guess, as the env is too slow to have shown a time limit yet: set it",
    "none": "a guess, as the env showed no time limit: set it",
}
_TERMINATES = (
    "The env terminated all kinds of play at this step, so that counts as running out of time. If a good policy could "
    "last longer, as by refuelling, delete this and raise `horizon`."
)


def scaffold(
    env: str, goal: str | None, found: Survey, env_kwargs: Mapping[str, Any], python: str | None = None
) -> str:
    """A task file that works as it is. What might be the env's own reward is left for the user to switch on."""
    fields, slow = found.fields, found.slow
    observed = [f"{name} {_shape(shape)}" for name, shape in fields.items() if name not in found.mujoco]
    lines = [
        f"goal = {_quoted(goal or NO_GOAL)}",
        f"env = {_quoted(env)}",
        f"horizon = {found.horizon}  # {_LIMITS[found.limit]}",
        "",
    ]
    lines += [tomlkit.dumps({"env_kwargs": env_kwargs})] if env_kwargs else []
    lines += comment(f"Observations: {found.observation_space[:400]}")
    lines += comment(f"Actions: {found.action_space}")
    if found.masked:
        lines += comment("The env has action masks. All play, training and the exported policy follow them.")
    if found.images:
        lines += comment("The policy sees the images. Rewards see only fields, so choose some below.")
    lines += comment(f"Rewards and measures can already read these as s.NAME, each for N envs: {', '.join(observed)}.")
    lines += comment(f"And from the MuJoCo model: {_mujoco(found.mujoco)}.") if found.mujoco else []
    lines += ["", "[fields]", *comment("Name what the goal is about. A model knows a field by its name and `about`.")]
    example, tests = _example(fields)
    vague = [name for name in ("obs", "observation", "action") if name in fields]
    lines += [f'# {name} = {{ labels = ["first", "second"] }}  # {_LABELS[bool(fields[name])]}' for name in vague]
    lines += [example, *_sources(found, {*fields, "goal_distance"}), "", "[measure]"]
    lines += comment("What you want: success, score or both. With neither, `run` has a language model draft them.")
    lines += [f"# {test}" for test in tests]
    if found.limit == "terminated":
        lines += ["", "[episode]", *comment(_TERMINATES), f"time_limit = {found.horizon}"]
    lines += ["", "[train]", 'steps = "auto"  # until solved or levelled off; a number is exact']
    lines += ["max_steps = 50_000  # low, as this env is slow"] if slow else []
    lines += ["", "[search]", "rounds = 3", "candidates = 4"]
    lines += ["", "[critic]", "explore_steps = 5_000  # low, as this env is slow"] if slow else []
    lines += ["", "[sandbox]", f"python = {_quoted(python)}"] if python else []
    return "\n".join([*lines, "", *_optional_tables(fields["action"])]) + "\n"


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


def _optional_tables(action: list[int]) -> list[str]:
    change = f"np.abs(s.action - prev.action).mean(axis={-1 if len(action) == 1 else tuple(range(1, len(action) + 1))})"
    return [
        "# [rules.smooth]  # an aim beside the goal, with a column in every table of results",
        f'# value = "{change if action else "1.0 * (s.action != prev.action)"}"',
        '# better = "lower"  # or a bound: at_most, at_least',
        "",
        "# [variants.heavy]  # the env with other `env_kwargs`, in which the result is evaluated too",
        "# mass = 2.0",
    ]


def likeliest_first(sources: Mapping[str, SourceRange]) -> list[tuple[str, SourceRange]]:
    """Those in `info`, then public attributes, then private ones; of each, first those that were seen to vary."""
    return sorted(sources.items(), key=lambda s: (s[0][:4] != "info", s[0].startswith("env._"), not s[1].varies))


def shape_and_range(seen: SourceRange) -> str:
    return f"{_shape(seen.shape)}, {number(seen.low)}" + ("" if seen.low == seen.high else f" to {number(seen.high)}")


def _sources(found: Survey, taken: set[str]) -> list[str]:
    sources = likeliest_first(found.sources)
    suite = found.sim in SUITES
    slower = (
        ""
        if suite or found.sim in ("generic", "processes", "vector")
        else " Any `from` field takes the slower generic adapter."
    )
    where = "on the env" if suite else "in `info` and on the env"
    lines = comment(f"Found {where}. Switch on what a reward needs, but not the env's own reward.{slower}")
    for source, seen in sources[:_MOST_SOURCES]:
        name = identifier(re.sub(r"^(info|env|getattr\(env)|None\)$", "", source))
        while name in taken or name == "success":
            name = f"env_{name}"
        taken.add(name)
        note = "; may be the env's reward" if seen.reward_like else ""
        lines.append(f'# {name} = {{ from = {_quoted(source)}, about = "" }}  # {shape_and_range(seen)}{note}')
    return ["#", *lines] if sources else []


def _mujoco(names: list[str]) -> str:
    kinds = {"_qpos": "_qpos and _qvel of", "_quat": "_pos, _quat, _linvel and _angvel of", "_site_pos": "_site_pos of"}
    kinds |= {"_sensor": "_sensor of", "_on_floor": "_on_floor of"}
    groups = {title: [name.removesuffix(end) for name in names if name.endswith(end)] for end, title in kinds.items()}
    return "; ".join(f"NAME{title} {', '.join(owners)}" for title, owners in groups.items() if owners)


def _shape(shape: list[int]) -> str:
    return f"({', '.join(map(str, ['N', *shape]))})" if shape else "(N,)"


def comment(text: str) -> list[str]:
    printable = "".join(filter(str.isprintable, " ".join(text.split())))
    return textwrap.wrap(printable[:3000], 116, initial_indent="# ", subsequent_indent="#   ")


def _quoted(text: str) -> str:
    return tomlkit.string(text).as_string()
