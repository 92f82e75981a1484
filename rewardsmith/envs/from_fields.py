"""The fields that a task reads `from` an env's observation, its `info` or the env itself."""

import dis
import inspect
import math
import re
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from collections.abc import Set as AbstractSet
from dataclasses import replace
from typing import Any

import numpy as np

from ..errors import InputError, suggest
from ..task.field import Field
from ..task.references import is_reference
from ..task.settings import FieldSpec, Probed, Task
from .loading import Loader, blame
from .spaces import canonical

_INPUTS = ("obs", "info", "env")
_INPUTS_HINT = "`from` reads `obs`, `info` and `env`, as in from = \"info['key']\". To read `s`, use `expr`."


class FieldReader:
    """Reads one `from` field. `spec.initial` is its value where a key is missing, and gives its shape and type."""

    def __init__(self, name: str, spec: FieldSpec, loader: Loader, probed: Probed) -> None:
        self.name, self._spec = name, spec
        self._without_initial, self._held = name in probed.without_initial, name in probed.held
        self._truncate = spec.truncate or probed.truncate_all
        self._last: dict[int, Any] = {}
        self.missing: KeyError | None = None
        self._function = _function(name, spec.source or "", loader)
        inputs = _inputs_of(spec.source or "", loader)
        self.reads_info, self.reads_env = "info" in inputs, "env" in inputs
        self.initial = canonical(np.array(0.0 if spec.initial is None else spec.initial))
        self._ids: dict[int, dict[Hashable, int]] = {}

    @property
    def fields(self) -> list[Field]:
        spec, name = self._spec, self.name
        size = (spec.max_items,) if spec.max_items else ()
        shape, dtype = size + self.initial.shape, self.initial.dtype.name
        main = Field(name, spec.about, shape, dtype, spec.unit, tuple(spec.labels), spec.hidden)
        if not size:
            return [main]
        present = f"which rows of {name} are items, not padding"
        identity = f"the identity of each item of {name}; -1 in padding"
        return [
            main,
            Field(f"{name}_present", present, size, "bool", hidden=spec.hidden),
            Field(f"{name}_id", identity, size, "int64", hidden=spec.hidden),
        ]

    def raw(self, obs: Any, info: Any, env: Any) -> Any:
        """The value for one env; None where a key is missing."""
        try:
            return self._function(obs, info, env)
        except KeyError as error:
            self.missing = error
            return None
        except Exception as error:
            remedy = _INPUTS_HINT if isinstance(error, NameError) and not is_reference(self._spec.source or "") else ""
            raise blame("bad-field", f"The field `{self.name}`", error, remedy) from None

    def items(self, value: Any) -> dict[Hashable, Any]:
        """A collection by identity: a dict's keys, a set's members or a list's positions."""
        if isinstance(value, Mapping):
            return dict(value)
        if isinstance(value, AbstractSet):
            return {member: member for member in value}
        if value is not None and (not isinstance(value, Iterable) or getattr(value, "ndim", 1) == 0):
            message = f"The field `{self.name}` has `max_items` but gave {value!r:.80}, not a dict, set or list."
            raise InputError("bad-field", message)
        return dict(enumerate(() if value is None else value))

    def restart(self, ids: np.ndarray) -> None:
        for env in ids:
            self._ids.pop(env, None)
            self._last.pop(env, None)

    def unset(self, values: list[Any]) -> dict[str, np.ndarray]:
        """For the raw values of a reset: where the field's arrays hold a placeholder that the task did not ask for."""
        flags = np.array([value is None for value in values])
        return {field.name: flags for field in self.fields} if self._without_initial and flags.any() else {}

    def stack(self, ids: Sequence[int], values: list[Any]) -> dict[str, np.ndarray]:
        """The field's arrays from the raw values of the envs `ids`."""
        if self._spec.max_items:
            return self._padded(ids, values, self._spec.max_items)
        if self._held:
            self._last.update((env, np.array(v)) for env, v in zip(ids, values, strict=True) if v is not None)
            values = [self._last.get(env) for env in ids]
        return {self.name: self._array([self.initial if value is None else value for value in values])}

    def _padded(self, ids: Sequence[int], values: list[Any], limit: int) -> dict[str, np.ndarray]:
        identities, rows = np.full((len(ids), limit), -1), []
        for at, (env, value) in enumerate(zip(ids, values, strict=True)):
            items, seen = list(self.items(value).items()), self._ids.setdefault(env, {})
            if len(items) > limit and not self._truncate:
                problem = f"The field `{self.name}` has {len(items)} items, but its `max_items` is {limit}."
                raise InputError("bad-field", f"{problem} Raise that, or set `truncate = true` to keep the first.")
            items = items[:limit]
            identities[at, : len(items)] = [seen.setdefault(key, len(seen)) for key, _ in items]
            rows += [item for _, item in items] + [self.initial] * (limit - len(items))
        padded = self._array(rows).reshape(len(ids), limit, *self.initial.shape)
        return {self.name: padded, f"{self.name}_present": identities >= 0, f"{self.name}_id": identities}

    def _array(self, values: list[Any]) -> np.ndarray:
        array = as_numbers(self.name, values)
        if array.shape[1:] != self.initial.shape:
            raise _shape_error(self.name)
        return array.astype(np.result_type(array, self.initial), copy=False)


def readers_of(task: Task, loader: Loader) -> list[FieldReader]:
    return [FieldReader(name, spec, loader, task.probed) for name, spec in task.fields.items() if spec.source]


def with_initial(task: Task, readers: list[FieldReader], seen: Mapping[str, list[Any]], keys: set[str]) -> Task:
    """The task with each reader's starting value, from the values `seen` in play and the `keys` that were on offer."""
    fields, without_initial = dict(task.fields), [r.name for r in readers if task.fields[r.name].initial is None]
    for reader in readers:
        initial = _initial_value(reader, fields[reader.name].initial, seen[reader.name], keys)
        fields[reader.name] = replace(fields[reader.name], initial=initial)
    return replace(task, fields=fields).updated("probed", without_initial=without_initial)


def _initial_value(reader: FieldReader, given: Any, values: list[Any], keys: set[str]) -> Any:
    """The starting value, in the shape and type of the values seen."""
    if not values:
        if given is not None:
            return as_numbers(reader.name, [given])[0].tolist()
        key = str(reader.missing.args[0]) if reader.missing and reader.missing.args else None
        nearest = suggest(key, keys) if key and keys else ""
        cause = f"the key `{key}` never appeared. {nearest}".strip() if key else "it was always None or empty."
        remedy = "If it appears only in rare steps, set the field's `initial`."
        raise InputError("bad-field", f"The field `{reader.name}` got no value in random play: {cause} {remedy}")
    seen = as_numbers(reader.name, values)
    start = as_numbers(reader.name, [False if given is None else given])[0]
    if np.any(start != start.astype(seen.dtype)):
        seen = seen.astype(start.dtype)
    try:
        return np.broadcast_to(start, seen.shape[1:]).astype(seen.dtype).tolist()
    except ValueError:
        shapes = f"has shape {start.shape}, but the field has shape {seen.shape[1:]}"
        raise InputError("bad-field", f"`fields.{reader.name}.initial` {shapes}.") from None


def info_key(source: str) -> str:
    """The key that a `from` reads, if it is a plain `info['key']`. Otherwise it is empty."""
    match = re.fullmatch(r"""\s*info\[(['"])(\w+)\1\]\s*""", source)
    return match[2] if match else ""


def as_numbers(name: str, values: list[Any]) -> np.ndarray:
    try:
        array = np.array(values)
    except ValueError:
        raise _shape_error(name) from None
    if array.dtype.kind not in "biuf":
        message = f"The field `{name}` gave {values[0]!r:.80}, not numbers. For a dict of items, set `max_items`."
        raise InputError("bad-field", message)
    return canonical(array)


def _shape_error(name: str) -> InputError:
    remedy = "For a collection of varying size, set `max_items`; an `initial` needs the shape of one value."
    return InputError("bad-field", f"The field `{name}` changes shape between steps. {remedy}")


def _inputs_of(source: str, loader: Loader) -> set[str]:
    """Those among `obs`, `info` and `env` that a `from` names. A function's code must use the parameter."""
    if not is_reference(source):
        return set(re.findall(r"(?<![\w.'\"])(obs|info|env)\b", source))
    function = loader.function(source)[0]
    if not inspect.isfunction(function):
        return set(_INPUTS)
    used = {each.argval for each in dis.get_instructions(function) if isinstance(each.argval, str)}
    parameters = zip(_INPUTS, inspect.signature(function).parameters, strict=False)
    return {name if name in _INPUTS else usual for usual, name in parameters if name in used}


def _function(name: str, source: str, loader: Loader) -> Callable[[Any, Any, Any], Any]:
    """A `from` as a function of (obs, info, env). The user's may take any of them, by name or by position."""
    if not is_reference(source):
        return eval(f"lambda obs, info, env: ({source}\n)", {"np": np, "math": math})
    function = loader.function(source)[0]
    parameters = inspect.signature(function).parameters.values()
    if any(p.kind is p.VAR_POSITIONAL for p in parameters):
        return function
    wanted = [p for p in parameters if p.name in _INPUTS or (p.default is p.empty and p.kind is not p.VAR_KEYWORD)]
    if all(p.name in _INPUTS and p.kind is not p.POSITIONAL_ONLY for p in wanted):
        places = {p.name: _INPUTS.index(p.name) for p in wanted}
        return lambda *inputs: function(**{key: inputs[place] for key, place in places.items()})
    if len(wanted) > 3 or any(p.name in _INPUTS and p.name != _INPUTS[at] for at, p in enumerate(wanted)):
        given = ", ".join(p.name for p in wanted)
        message = f"The field `{name}`: {source} takes ({given}). Name its parameters `obs`, `info` or `env`."
        raise InputError("bad-field", message)
    return lambda *inputs: function(*inputs[: len(wanted)])
