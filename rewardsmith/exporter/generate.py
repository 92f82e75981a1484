"""Writing the wrapper, the policy's code and the README of a Gymnasium export, for one task and no other."""

import ast
import inspect
import json
import os
import posixpath
import re
import zipfile
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from ..data.policy import NumpyPolicy
from ..files import from_json, write_text
from ..reward.combiners import COMBINERS
from ..reward.source import names_read, parse_python
from ..rl.config import ALGORITHMS, settings_for
from ..runs.layout import MODEL, POLICY
from ..task.references import is_reference, split_reference
from ..task.settings import Task
from .blueprint import HARMLESS, SLOT, Blueprint, Part, measure_texts, rule_functions, source_suffixes
from .literals import array, comment, expression, literal, spread

# The import of each name that generated code may use, in groups.
_IMPORTS = (
    {
        **{name: f"import {name}" for name in ("contextlib", "copy", "functools", "gc", "hashlib")},
        "importlib": "import importlib.util",
        **{name: f"import {name}" for name in ("json", "math", "os", "pickle", "sys", "weakref", "zlib")},
        "deque": "from collections import deque",
        "Mapping": "from collections.abc import Mapping",
        "Set": "from collections.abc import Set",
        "PathFinder": "from importlib.machinery import PathFinder",
        "Path": "from pathlib import Path",
        "SimpleNamespace": "from types import SimpleNamespace",
    },
    {
        "gym": "import gymnasium as gym",
        "mujoco": "import mujoco",
        "np": "import numpy as np",
        "EnvSpec": "from gymnasium.envs.registration import EnvSpec",
        "sliding_window_view": "from numpy.lib.stride_tricks import sliding_window_view",
    },
)
# Stable-Baselines3's CnnPolicy needs an image of bytes whose sides are at least this long.
_SMALLEST_CNN_SIDE = 36


def write_code(folder: Path, record: Mapping[str, Any], plan: Blueprint, reward: str | None) -> None:
    """`record` is the export's export.json, and `reward` is None for the env's own."""
    task = from_json(Task, record["task"])
    wrapper, project = _WrapperCode(task, plan, folder), dict(record["project"])
    project["scoped"] = not project["self_contained"] or bool(plan.packaged) or wrapper.registers
    values = {"task": task, "plan": plan, "code": wrapper, "project": project}
    source = _render("wrapper.py", **values, native=reward is None, hidden=_hidden_from(reward, plan))
    write_text(folder / "wrapper.py", _finished(source, {"make_env", "RewardWrapper"}))
    if (folder / POLICY).is_file():
        policy = NumpyPolicy.load(folder / POLICY)
        source = _render("policy.py", task=task, plan=plan, code=_PolicyCode(task, plan), policy=policy)
        write_text(folder / "policy.py", _finished(source, {"Policy"}))


def write_readme(folder: Path, record: Mapping[str, Any], plan: Blueprint, ports: list[Any]) -> None:
    """`ports` are the inputs and outputs of policy.onnx."""
    task, files = from_json(Task, record["task"]), {path.name for path in folder.iterdir()}
    goal = "\n".join(f"    {line}" for line in task.goal.strip().splitlines())
    model = _saved_model(folder / MODEL, task, plan) if MODEL in files else None
    values = {"sb3": _sb3_setup(task, plan), "model": model, "code": _PolicyCode(task, plan), "ports": ports}
    text = _render("README.md", task=task, plan=plan, record=record, files=files, goal=goal, **values)
    write_text(folder / "README.md", text)


def module_names(files: Iterable[Path]) -> set[str]:
    """Those of the modules in `files`, given as paths from where they are imported, and of their packages."""
    paths = [file.with_name(file.name.partition(".")[0]).parts for file in files]
    return {".".join(parts[: at + 1]) for parts in paths for at, part in enumerate(parts) if part != "__init__"}


def _render(name: str, **values: Any) -> str:
    return _templates().get_template(f"{name}.j2").render(values, HARMLESS=list(HARMLESS))


@cache
def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent / "files"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    templates.filters.update(literal=literal, array=array, spread=spread, expression=expression, comment=comment)
    return templates


def _finished(source: str, public: Collection[str]) -> str:
    """Without the definitions that nothing uses, and with the imports of the rest after the docstring."""
    docstring, *body = parse_python(source).body
    used, kept = set(public), set[ast.stmt]()
    while added := [node for node in body if node not in kept and _defined_by(node) in used | {None}]:
        kept.update(added)
        used.update(each.id for node in added for each in ast.walk(node) if isinstance(each, ast.Name))
    lines = source.split("\n")
    for node in reversed([node for node in body if node not in kept]):
        first = min(each.lineno for each in (node, *getattr(node, "decorator_list", ()))) - 1
        while lines[first - 1].startswith("#"):
            first -= 1
        del lines[first : node.end_lineno]
    groups = ("\n".join(line for name, line in group.items() if name in used) for group in _IMPORTS)
    imports = "\n\n".join(filter(None, groups))
    imports = imports.replace("import Mapping\nfrom collections.abc import", "import Mapping,")
    head, rest = "\n".join(lines[: docstring.end_lineno]), "\n".join(lines[docstring.end_lineno :]).strip("\n")
    return re.sub(r"\n{4,}", "\n\n\n", f"{head}\n\n{imports}\n\n{rest}\n")


def _defined_by(node: ast.stmt) -> str | None:
    match node:
        case ast.FunctionDef(name) | ast.ClassDef(name) | ast.Assign([ast.Name(name)]):
            return name
    return None


def _hidden_from(reward: str | None, plan: Blueprint) -> list[str]:
    """The hidden fields that the reward could find, were they left in its state."""
    names = names_read(reward) if reward else set()
    return [name for name in plan.hidden if names is None or name in names]


def _dtype(name: str) -> str:
    return {"bool": "bool", "float64": "float"}.get(name, f"np.{name}")


class _WrapperCode:
    """The expressions of wrapper.py."""

    def __init__(self, task: Task, plan: Blueprint, folder: Path) -> None:
        self._task, self._plan, self._folder = task, plan, folder
        self.measures, self.rules = measure_texts(task), rule_functions(task)
        self.ends = [name for name in self.measures if name.startswith("ends_")]
        texts = [*self.measures.values(), *(task.fields[name].source or "" for name in plan.sources)]
        self.calls_files = any(map(is_reference, texts))
        self.memories = {name: text for name, text in self.measures.items() if self.remembers(name)}
        self.widens = any(signature.widens for signature in plan.signatures.values())
        self.registers = any(b"register" in file.read_bytes() for file in folder.glob("task/**/*.py"))
        self.has_collections = any(task.fields[name].max_items for name in plan.sources)
        self.backfills = any(name in task.probed.without_initial for name in plan.sources)
        self.holds = any(name in task.probed.held for name in plan.sources)

    def place(self, path: str) -> str:
        """A path from the task's folder, as one from the export's."""
        return literal(posixpath.normpath(posixpath.join(self._task.folder, path)))

    def roots(self, roots: list[str]) -> str:
        every = dict.fromkeys([*(root for root, _ in self._plan.packaged.values()), *roots])
        return spread(f"str(HERE / {self.place(root)})" for root in every)

    def modules(self, names: list[str]) -> str:
        """As in training, a library is not shadowed, unless by the package that a file of the task is in."""
        own = {name for name in names if name.partition(".")[0] not in self._plan.libraries}
        for root, name in self._plan.packaged.values():
            start = Path(os.path.normpath(self._folder / self._task.folder / root))
            own |= module_names(file.relative_to(start) for file in start.glob(f"{name.partition('.')[0]}/**/*.py"))
        return literal(sorted(own))

    @property
    def env_file(self) -> str | None:
        """The place of the factory's file, if `load` runs that."""
        file = split_reference(self._task.env.strip())[0] if self._plan.factory == "file" else None
        return self.place(file) if file and file not in self._plan.packaged else None

    def module(self, reference: str) -> str:
        if (file := split_reference(reference)[0]) in self._plan.packaged:
            return f"importlib.import_module({literal(self._plan.packaged[file][1])})"
        return f"load({self.place(file)})"

    def function(self, reference: str) -> str:
        return f"{self.module(reference)}.{split_reference(reference)[1]}"

    @property
    def factory(self) -> str:
        name = self._task.env.strip()
        package, _, attribute = name.partition(":")
        options = "options" if self.options else "kwargs"
        match self._plan.factory:
            case "file":
                return f"{self.function(name)}(**{options})"
            case "pickle":
                return f"pickle.loads((HERE / {self.place(name)}).read_bytes())(**{options})"
            case "module":
                return f"importlib.import_module({literal(package)}).{attribute}(**{options})"
        return f"gym.make({literal(name)}, **{options})"

    @property
    def options(self) -> str:
        given = {key: literal(value) for key, value in self._task.env_kwargs.items()}
        ours = {"max_episode_steps": "HORIZON", "disable_env_checker": "True"} if self._plan.factory == "id" else {}
        entries = [f"{literal(key)}: {value}" for key, value in (ours | given).items()]
        return spread([*entries, "**kwargs"], "{}") if entries else ""

    def remembers(self, measure: str) -> bool:
        signature = self._plan.signatures.get(self.measures[measure])
        return bool(signature and is_reference(self.measures[measure]) and signature.remembers)

    def arguments(self, key: str, memory: str, state: tuple[str, str] = ("s", "prev")) -> str:
        signature = self._plan.signatures[key]
        return ", ".join([*state, memory if signature.remembers else "None"][: signature.arity])

    def body(self, measure: str) -> str:
        text = self.measures[measure]
        return f"{self.function(text)}({self.arguments(text, 'mem')})" if is_reference(text) else expression(text)

    def measured(self, measure: str) -> str:
        memory = f", self._memories[{literal(measure)}]" if self.remembers(measure) else ""
        return f"number({measure}(s, prev{memory}))"

    def derived(self, name: str) -> str:
        spec = self._task.fields[name]
        value = expression(spec.expr or "")
        line = f"s.{name} = field({f'[{value}]' if name in self._plan.constant else value})"
        about = comment(f"{spec.about} ({spec.unit})" if spec.unit else spec.about)
        return line + about if len(line + about) <= 116 else f"{about.lstrip()}\n{line}".lstrip()

    @property
    def observed(self) -> Iterator[str]:
        parts = {part.name: part for part in self._plan.observations}
        for name, part in ((name, parts[key]) for name, key in self._plan.observed.items()):
            shape = ", ".join(map(str, (1, *part.shape)))
            if part.kind == "box" and np.dtype(part.dtype).kind != "f":  # Some of these hold fractions.
                yield f"s.{name} = field(obs{part.pick}).reshape({shape})"
            else:
                kind = "float" if part.kind == "box" else "int"
                yield f"s.{name} = np.array(obs{part.pick}, {kind}).reshape({shape})"

    @property
    def sources(self) -> Iterator[str]:
        task = self._task
        for name, arguments in self._plan.sources.items():
            spec, text = task.fields[name], task.fields[name].source or ""
            read = f"{self.function(text)}({arguments})" if is_reference(text) else expression(text)
            initial = array(0.0 if spec.initial is None else spec.initial)
            given = [literal(name), f"lambda obs, info, env: {read}", f"initial={initial}"]
            if spec.max_items:
                given += [f"max_items={spec.max_items}", f"truncate={spec.truncate or task.probed.truncate_all}"]
            given += ["held=True"] * (name in task.probed.held)
            yield f"{'Collection' if spec.max_items else 'Source'}({', '.join(given)})"

    @property
    def placeholders(self) -> str:
        """For each `from` field without an `initial`, the fields that it gives."""
        names = [name for name in self._plan.sources if name in self._task.probed.without_initial]
        fields = self._task.fields
        return literal({name: [name + end for end in source_suffixes(fields[name].max_items)] for name in names})

    @property
    def clipped_action(self) -> str:
        def clipped(part: Part) -> str:
            if part.kind == "box":
                return f"clipped(action{part.pick}, self._actions{part.pick})"
            value = f"action{part.pick}"
            return (
                f"int(number({value}))"
                if part.kind == "discrete"
                else f"np.array({value}, {_dtype(part.dtype)}).reshape({part.shape})"
            )

        return _filled(self._plan.actions.layout, map(clipped, self._plan.actions.parts))

    @property
    def action_type(self) -> str:
        return {"f": "float", "b": "bool"}.get(np.dtype(self._plan.actions.dtype).kind, "int")

    @property
    def action_field(self) -> str:
        actions = self._plan.actions
        if actions.layout == SLOT:
            is_array = actions.parts[0].kind != "discrete"
            return f"action[None].astype({self.action_type})" if is_array else "np.array([action])"
        parts = spread(f"action{part.pick}" for part in actions.parts)
        return f"np.concatenate({parts}, axis=None).astype({self.action_type})[None]"

    @property
    def combiner(self) -> str:
        """The source of a combiner that has state, which the wrapper has no shorter way to say."""
        return inspect.getsource(COMBINERS[self._task.parts.combiner]).rstrip()

    @property
    def combiner_name(self) -> str:
        return COMBINERS[self._task.parts.combiner].__name__


class _PolicyCode:
    """The expressions of policy.py."""

    def __init__(self, task: Task, plan: Blueprint) -> None:
        self._task, self._plan = task, plan
        self.scales = bool(task.probed.obs_scaling) and not task.train.observe
        self.dtype = _dtype(plan.actions.dtype)

    @property
    def inputs(self) -> list[str]:
        """Images come first."""
        if self._task.train.observe:
            return ["obs"]
        return list(map(self._input, sorted(self._plan.observations, key=lambda part: part.image_axis is None)))

    @staticmethod
    def _input(part: Part) -> str:
        value, axis = f"obs{part.pick}", part.image_axis
        if axis is not None:
            scale = np.format_float_positional(np.float32(part.image_scale), trim="0")
            return f"np.moveaxis({value}, {(axis, axis + 1)}, (-2, -1)) * np.float32({scale})"
        return f"one_hot({value}, {_entries(part.starts)}, {_entries(part.sizes)})" if part.sizes else value

    @property
    def action(self) -> str:
        """The action of the env's own type, from the flat `row`."""
        actions, pieces, at = self._plan.actions, [], 0
        for part in actions.parts:
            own = "row" if len(actions.parts) == 1 else f"row[{at}:{at + part.size}]"
            own += f".astype({_dtype(part.dtype)})" * (part.dtype != actions.dtype)
            own += f".reshape({part.shape})" * (len(part.shape) != 1)
            pieces.append(f"int(row[{at}])" if part.kind == "discrete" else own)
            at += part.size
        return _filled(actions.layout, iter(pieces))


def _entries(values: list[int]) -> str:
    return array(values) if len(values) > 1 else literal(values)


def _filled(layout: str, parts: Iterator[str]) -> str:
    return re.sub(SLOT, lambda _: next(parts), layout)


def _sb3_setup(task: Task, plan: Blueprint) -> dict[str, Any]:
    """Which of its policies takes the observation, whether that must be flattened first, and if it takes the action."""
    parts, action = plan.observations, plan.actions.parts[0]
    images = [part for part in parts if part.image_axis is not None]
    fitting = [
        part
        for part in images
        if part.dtype == "uint8" and len(part.shape) == 3 and sorted(part.shape)[1] >= _SMALLEST_CNN_SIDE
    ]
    flat_dict = plan.obs_is_dict and all(part.shape and part.pick.count("][") == 0 for part in parts)
    policy = "MlpPolicy"
    if images and images == fitting and not task.train.observe:
        policy = "MultiInputPolicy" if flat_dict else "MlpPolicy" if parts[0].pick else "CnnPolicy"
    bounded = np.isfinite([plan.actions.low, plan.actions.high]).all()
    return {
        "policy": policy,
        "flattens": policy == "MlpPolicy" and not _shows_a_vector(task, plan),
        "text_keys": [] if task.train.observe else plan.text_keys,
        "takes_actions": not action.pick and bounded and not any(action.starts),
    }


def _shows_a_vector(task: Task, plan: Blueprint) -> bool:
    part = plan.observations[0]
    return bool(task.train.observe) or (not part.pick and part.kind == "box" and len(part.shape) == 1)


def _saved_model(path: Path, task: Task, plan: Blueprint) -> dict[str, Any]:
    """Its class, and whether it was trained on flattened observations and actions, as SB3 lacks some spaces."""
    algo = "maskable_ppo" if task.probed.masked else settings_for(task, "sb3").algo
    package, _, name = ALGORITHMS[algo].sb3.partition(":")
    with zipfile.ZipFile(path) as archive:
        space = json.loads(archive.read("data"))["observation_space"]
    actions, part = plan.actions, plan.actions.parts[0]
    if part.kind == "box":
        bounded = np.allclose(np.divide(actions.high, 2) - np.divide(actions.low, 2), actions.half)
        as_they_are = len(part.shape) == 1 and bounded and not any(actions.is_integer)
    else:
        as_they_are = len(part.shape) < 2 and not any(part.starts)
    return {
        "package": package,
        "name": name,
        "encodes": "Box" in space[":type:"] and len(space["_shape"]) == 1 and not _shows_a_vector(task, plan),
        "decodes": bool(part.pick) or not as_they_are,
    }
