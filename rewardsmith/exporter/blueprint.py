"""What the generated code must know of an env, read from a live one in a worker."""

import inspect
import math
import os
import re
import sys
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any, Literal

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete, Tuple

from ..envs.loading import Loader
from ..envs.measures import Formula
from ..envs.physics import mujoco_state
from ..envs.physics_probe import clock_path
from ..envs.spaces import Actions, Leaf, Observations, leaves
from ..envs.task_fields import STANDARD_FIELDS, TaskFields
from ..envs.userfiles import is_library, package_of
from ..envs.wrappers import layers
from ..reward.program import Program
from ..reward.source import parse_python
from ..task.references import PICKLED, files_of, is_reference
from ..task.settings import Task
from .literals import literal
from .traces import Training

# Where a part goes in an action's `layout`.
SLOT = "\0"
# Wrappers that change nothing that a reward reads. The last is the export's own.
HARMLESS = (
    *("TimeLimit", "OrderEnforcing", "PassiveEnvChecker", "Monitor", "RecordEpisodeStatistics"),
    *("RecordVideo", "RenderCollection", "HumanRendering", "InProject"),
)
_INPUTS = ("obs", "info", "env")
_LOOKS_NAMES_UP = re.compile(r"\b(getattr|vars|attrgetter|__dict__|__getattribute__|eval)\b")


@dataclass(frozen=True)
class Part:
    """One array in a space, which the subscripts `pick` lead to. A `discrete` or `multi` one has `sizes` options."""

    name: str
    pick: str
    kind: Literal["box", "discrete", "multi", "binary"]
    shape: tuple[int, ...]
    dtype: str
    starts: list[int]
    sizes: list[int]
    image_axis: int | None
    image_scale: float

    @property
    def size(self) -> int:
        return int(np.prod(self.shape))


@dataclass(frozen=True)
class ActionForm:
    """As `Actions` has it. `layout` is the code of an action of the env's own type, with a SLOT for each part."""

    parts: list[Part]
    layout: str
    shape: tuple[int, ...]
    dtype: str
    choices: list[int]
    low: list[float]
    high: list[float]
    middle: list[float]
    half: list[float]
    is_integer: list[bool]


@dataclass(frozen=True)
class Signature:
    """How many of (s, prev, mem) a function takes, and whether its MEMORY holds anything, and anything but floats."""

    arity: int
    remembers: bool
    widens: bool

    @classmethod
    def of(cls, program: Program) -> "Signature":
        kinds = {start.dtype.kind for start in program.memory(1)._starts.values()} if program.remembers else set()
        return cls(program.arity, program.remembers, bool(kinds - {"f"}))


@dataclass(frozen=True)
class Physics:
    """For each MuJoCo field that is used, the code of a view of it, of a function for it, or of its geom's id."""

    views: dict[str, str]
    velocities: dict[str, str]
    on_floor: dict[str, str]
    needs: list[str]
    floors: list[str | int]
    has_flex: bool
    has_gaps: bool


@dataclass(frozen=True)
class Blueprint:
    """Only the fields that are used are named.

    `observed` maps a field to its part of the observation, and `sources` a `from` field to its function's arguments.
    Of the expressions, the `late` ones read this step's success and the `constant` ones read nothing. `signatures` are
    those of the reward and of the task's functions. `libraries` are names of the user's modules that a library has too.
    A file that is `packaged` is imported from a folder, given as a path from the task's, by a dotted name.
    As in training, NaN is an error in the fields `never_nan`, where it would pass a test unnoticed.
    `dt` is that of training. The env's own is at the attributes `dt_path`, or shows on the clock at `clock_path`.
    """

    factory: Literal["file", "pickle", "module", "id"]
    dt: float
    dt_path: str | None
    clock_path: str | None
    wrappers: list[str]
    time_limits: int
    observations: list[Part]
    obs_shape: tuple[int, ...] | None
    obs_is_dict: bool
    text_keys: list[str]
    policy_inputs: int
    actions: ActionForm
    has_mask_method: bool
    standard: list[str]
    observed: dict[str, str]
    sources: dict[str, str]
    physics: Physics | None
    early: list[str]
    late: list[str]
    constant: list[str]
    hidden: list[str]
    never_nan: list[str]
    signatures: dict[str, Signature]
    libraries: list[str]
    packaged: dict[str, tuple[str, str]]


def draw_blueprint(
    env: gym.Env, training: Training, loader: Loader, export: Path, modules: Collection[str]
) -> Blueprint:
    """`training` has played some episodes in `env`."""
    task_env, reward = training.task_env, training.reward
    task, space = task_env.task, env.observation_space
    known = TaskFields(task, task_env.sim, task_env.actions, Observations(space))
    reads = {
        name: _reads(spec.expr, loader, known.fields, export, later=list(task.fields)[at:])
        for at, (name, spec) in enumerate(task.fields.items())
        if spec.expr
    }
    texts = list(measure_texts(task).values())
    wanted = {name for text in texts for name in _reads(text, loader, known.fields, export)}
    used = _with_inputs({*wanted, *task.train.observe, *(reward.reads if reward else ())}, reads, list(known.fields))
    late = {"success"}
    for name in (name for name in used if reads.get(name, set()) & late):
        late.add(name)
    functions = {text: loader.function(text) for text in texts if is_reference(text)}
    programs = {text: Program(f, getattr(module, "MEMORY", None)) for text, (f, module) in functions.items()}
    programs |= {"reward": reward} if reward else {}
    numeric = {leaf.path[0] for leaf in leaves(space).values() if leaf.path}
    dt_path, clock = _step_time_paths(env.unwrapped, training) if "dt" in used else (None, None)
    return Blueprint(
        factory=_factory_kind(task),
        dt=task_env.sim.dt,
        dt_path=dt_path,
        clock_path=clock,
        wrappers=[type(layer).__name__ for layer in list(layers(env))[:-1] if _may_change(type(layer))],
        time_limits=sum(isinstance(layer, gym.wrappers.TimeLimit) for layer in layers(env)),
        observations=[_part(name, leaf) for name, leaf in leaves(space).items()],
        obs_shape=space.shape,
        obs_is_dict=isinstance(space, Dict),
        text_keys=[str(key) for key in space if key not in numeric] if isinstance(space, Dict) else [],
        policy_inputs=task_env.obs.shape[1],
        actions=_action_form(env.action_space, task_env.actions),
        has_mask_method=env.has_wrapper_attr("action_masks") and callable(env.get_wrapper_attr("action_masks")),
        standard=[field.name for field in STANDARD_FIELDS if field.name in used],
        observed={name: part for name, part in known.observed.items() if name in used},
        sources=_sources(task, loader, used),
        physics=_physics(env, task, [name for name in used if name in task_env.sim.fields]),
        early=[name for name in used if name in reads and name not in late],
        late=[name for name in used if name in reads and name in late],
        constant=[name for name in used if name in reads and not reads[name]],
        hidden=[name for name in known.fields if known.fields[name].hidden],
        never_nan=sorted(_never_nan(task, texts, loader, known.fields)),
        signatures={text: Signature.of(program) for text, program in programs.items()},
        libraries=[name for name in modules if "." not in name and _is_library(name)],
        packaged=dict(_packaged(task, loader)),
    )


def measure_texts(task: Task) -> dict[str, str]:
    """All that judges a step, by the name of its function in the wrapper."""
    measure = task.measure
    texts = {"is_success": measure.success, "is_failure": measure.fail, "step_score": measure.score}
    ends = [rule for rule in task.episode.end_on if rule not in ("success", "fail")]
    texts |= {"ends_episode" + f"_{at}" * (len(ends) > 1): rule for at, rule in enumerate(ends, 1)}
    texts |= {function: task.rules[name].value for name, function in rule_functions(task).items()}
    return {name: text for name, text in texts.items() if text}


def rule_functions(task: Task) -> dict[str, str]:
    plain = all(re.fullmatch(r"\w+", name, re.ASCII) for name in task.rules)
    return {name: f"rule_{name if plain else at}" for at, name in enumerate(task.rules, 1)}


def _reads(text: str, loader: Loader, fields: Collection[str], export: Path, later: Collection[str] = ()) -> set[str]:
    """Training takes a function whose file imports other code to read every field. Most are named nowhere in it."""
    formula = Formula("", text, loader, fields, 1)
    if is_reference(text):
        code = "\n".join(file.read_text("utf-8", "replace") for file in export.glob("task/**/*.py"))
        return formula.reads if _LOOKS_NAMES_UP.search(code) else formula.reads & set(re.findall(r"\w+", code))
    return formula.reads if formula.exact or not later else formula.reads - {"success", *later}


def _never_nan(task: Task, texts: Iterable[str], loader: Loader, fields: Collection[str]) -> Iterator[str]:
    """The task's own fields that these expressions read without asking about NaN. A collection's padding may be NaN."""
    found, left = set[str](), list(texts)
    while left:
        formula = Formula("", left.pop(), loader, fields, 1)
        for name in (formula.reads - formula.nan_expected - found) & task.fields.keys() if formula.exact else ():
            found.add(name)
            spec = task.fields[name]
            left += [spec.expr] if spec.expr else []
            yield from [name] if (spec.expr or spec.source) and not spec.max_items else []


def _with_inputs(names: set[str], reads: dict[str, set[str]], order: list[str]) -> list[str]:
    """`names` and all that they are computed from, each after its inputs and otherwise in `order`."""
    found: list[str] = []

    def add(wanted: set[str]) -> None:
        for name in (name for name in order if name in wanted and name not in found):
            add(reads.get(name, set()))
            found.append(name)

    add(names)
    return found


def _step_time_paths(env: Any, training: Training) -> tuple[str | None, str | None]:
    """Where steps differ in length, training gave the reward one `dt` for all, and so must the export."""
    measured, dt = training.task_env.task.probed.dt, training.task_env.sim.dt
    if measured and not clock_path(env):
        return "sim.dt", None  # panda-gym's
    if not all(math.isclose(seconds, dt, rel_tol=1e-6) for seconds in training.step_times if seconds > 0):
        return None, None
    if measured:
        return None, clock_path(env)
    return "dt" if isinstance(getattr(env, "dt", None), int | float | np.number) else None, None


def _factory_kind(task: Task) -> Literal["file", "pickle", "module", "id"]:
    name = task.env.strip()
    if is_reference(name) or name.endswith(PICKLED):
        return "file" if is_reference(name) else "pickle"
    package, _, attribute = name.partition(":")
    return "module" if attribute.isidentifier() and hasattr(sys.modules.get(package), attribute) else "id"


def _packaged(task: Task, loader: Loader) -> Iterator[tuple[str, tuple[str, str]]]:
    for file in (file for file in files_of(task) if file.endswith(".py")):
        path = loader.path(file)
        if package := package_of(path, parse_python(path.read_bytes()), Path(task.folder)):
            yield file, (Path(os.path.relpath(package[0], task.folder)).as_posix(), package[1])


def _may_change(kind: type[gym.Wrapper]) -> bool:
    """The generated wrapper tells them in the same way."""
    return kind.__name__ not in HARMLESS and (kind.step, kind.reset) != (gym.Wrapper.step, gym.Wrapper.reset)


def _is_library(name: str) -> bool:
    spec = PathFinder.find_spec(name, [entry for entry in sys.path if is_library(entry)])
    return name in sys.stdlib_module_names or bool(spec and spec.origin)


def _part(name: str, leaf: Leaf) -> Part:
    space, axis = leaf.space, leaf.image_axis
    kinds: dict[type, Any] = {Box: "box", Discrete: "discrete", MultiDiscrete: "multi"}
    kind: Any = next((kind for own, kind in kinds.items() if isinstance(space, own)), "binary")
    low, high = leaf.bounds if kind in ("discrete", "multi") else (np.zeros(0), np.zeros(0))
    scale = 1.0 if axis is None else Observations(space).encode({"obs": np.ones((1, *space.shape))}).flat[0]
    pick = "".join(f"[{literal(key)}]" for key in leaf.path)
    options = low.astype(int).tolist(), (high - low + 1).astype(int).tolist()
    return Part(name, pick, kind, space.shape, space.dtype.name, *options, axis, float(scale))


def _action_form(space: gym.Space, actions: Actions) -> ActionForm:
    parts = [_part(name, leaf) for name, leaf in leaves(space).items()]
    vectors = (actions.low, actions.high, actions.middle, actions.half, actions.is_integer)
    layout, dtype = _layout(space), actions.idle.dtype.name
    return ActionForm(parts, layout, actions.shape, dtype, actions.choices, *(each.tolist() for each in vectors))


def _layout(space: gym.Space) -> str:
    if isinstance(space, Dict):
        return "{" + ", ".join(f"{literal(key)}: {_layout(part)}" for key, part in space.spaces.items()) + "}"
    if isinstance(space, Tuple):
        return "(" + ", ".join(map(_layout, space.spaces)) + "," * (len(space.spaces) == 1) + ")"
    return SLOT


def _sources(task: Task, loader: Loader, used: Collection[str]) -> dict[str, str]:
    return {
        name: _arguments(loader.function(spec.source)[0]) if is_reference(spec.source) else ""
        for name, spec in task.fields.items()
        if spec.source and any(f"{name}{suffix}" in used for suffix in source_suffixes(spec.max_items))
    }


def source_suffixes(max_items: int | None) -> tuple[str, ...]:
    return ("", "_present", "_id") if max_items else ("",)


def _arguments(function: Callable[..., Any]) -> str:
    """It may take any of `obs`, `info` and `env`, by name or by position."""
    parameters = inspect.signature(function).parameters.values()
    if any(p.kind is p.VAR_POSITIONAL for p in parameters):
        return ", ".join(_INPUTS)
    wanted = [p for p in parameters if p.name in _INPUTS or (p.default is p.empty and p.kind is not p.VAR_KEYWORD)]
    if all(p.name in _INPUTS and p.kind is not p.POSITIONAL_ONLY for p in wanted):
        return ", ".join(f"{p.name}={p.name}" for p in wanted)
    return ", ".join(_INPUTS[: len(wanted)])


def _physics(env: gym.Env, task: Task, names: list[str]) -> Physics | None:
    """`names` are the simulator's fields that are used, the `from` ones included."""
    if not (state := mujoco_state(env.unwrapped)):
        return None
    from .mujoco_code import describe_physics  # It imports MuJoCo.

    sourced = {
        f"{name}{suffix}"
        for name, spec in task.fields.items()
        for suffix in source_suffixes(spec.max_items)
        if spec.source
    }
    own = [name for name in names if name not in sourced]
    return describe_physics(state[0], state[1], task.probed.renamed, own) if own else None
