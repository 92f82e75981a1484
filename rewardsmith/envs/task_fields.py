"""Which fields a task's state has: its own, the observation's, the standard ones and the simulator's."""

from dataclasses import replace

from ..errors import InputError, suggest
from ..task.field import Field
from ..task.settings import FieldSpec, Task
from .sim import Sim
from .spaces import Actions, Observations

# The policy sees a larger part of an observation, and any image of bytes; rewards do not.
_MAX_FIELD_SIZE = 4096
STANDARD_FIELDS = (
    Field("action", "the action as applied, after clipping; zero at reset"),
    Field("step", "steps since reset; 1 in `s` after the first step"),
    Field("horizon", "the most steps that an episode lasts"),
    Field("dt", "seconds per step, or 1 where the env has no clock"),
    Field("terminated", "this step ended the episode, for any reason but time"),
    Field("truncated", "this step reached the time limit"),
)
SUCCESS = Field("success", "the task's success test at this step")


def name_taken(name: str) -> InputError:
    return InputError("bad-task", f"The field name `{name}` is taken. Give yours another name.")


class TaskFields:
    """A task's `fields`, in the order that they are listed. `observed` maps a field to its part of the observation."""

    def __init__(self, task: Task, sim: Sim, actions: Actions, observations: Observations) -> None:
        standard = {field.name: field for field in (*STANDARD_FIELDS, *([SUCCESS] if task.measure.success else []))}
        standard["action"] = Field("action", standard["action"].about, labels=actions.labels)
        defined = {name: spec for name, spec in task.fields.items() if spec.expr or spec.source}
        own = {
            name: Field(name, spec.about, unit=spec.unit, labels=tuple(spec.labels), hidden=spec.hidden)
            if spec.expr
            else sim.fields[name]
            for name, spec in defined.items()
        }
        flat = any(not leaf.path for leaf in observations.leaves.values())
        for name, spec in defined.items():
            if name in (*standard, SUCCESS.name) or (spec.expr and name in sim.fields) or (flat and name == "obs"):
                raise name_taken(name)
        taken = {*standard, *own, *sim.fields, SUCCESS.name}
        self.observed: dict[str, str] = {}
        from_obs = {}
        for key, leaf in observations.leaves.items():
            name = key
            while name in taken or (name != key and name in observations.leaves):
                name = f"obs_{name}"
            if leaf.size <= _MAX_FIELD_SIZE and not (leaf.image_axis is not None and leaf.space.dtype == "uint8"):
                taken.add(name)
                self.observed[name] = key
                from_obs[name] = Field(name, "from the env's observation" if leaf.path else "the env's observation")
        self.fields: dict[str, Field] = {**own, **from_obs, **standard, **sim.fields}
        for name in [name for name in task.fields if name not in defined]:
            self._describe(name, task.fields[name], may_hide=name not in standard)

    def _describe(self, name: str, spec: FieldSpec, may_hide: bool) -> None:
        """An entry with neither `expr` nor `from` says more of a field that is there already."""
        if name not in self.fields:
            hint = f"Give it `expr` or `from`, or name the field that it describes. {suggest(name, self.fields)}"
            raise InputError("bad-task", f"`fields.{name}` is not a field of this env. {hint}")
        if spec.hidden and not may_hide:
            raise InputError("bad-task", f"`{name}` is in every state, and cannot be hidden.")
        said = {"about": spec.about, "unit": spec.unit, "labels": tuple(spec.labels), "hidden": spec.hidden}
        self.fields[name] = replace(self.fields[name], **{key: value for key, value in said.items() if value})  # type: ignore[arg-type]
