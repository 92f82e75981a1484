"""Which fields a task has on a simulator, and what each means."""

from ..core.errors import InputError
from ..core.fields import Field
from ..core.task import Task
from .sim import Sim
from .spaces import Actions, Observations

# A larger part of an observation is taken for an image: the policy sees it, rewards do not.
MAX_FIELD_SIZE = 4096

ALWAYS = (
    Field("action", "the action as applied, after clipping; zero at reset"),
    Field("step", "steps since reset; 1 in `s` after the first step"),
    Field("horizon", "the most steps that an episode lasts"),
    Field("dt", "seconds per step, or 1 where the env has no clock"),
    Field("terminated", "this step ended the episode, for any reason but time"),
    Field("truncated", "this step reached the time limit"),
)
SUCCESS = Field("success", "the task's success test at this step")


class Catalogue:
    """`fields` in the order that people read them. `observed` maps a field to its part of the observation."""

    def __init__(self, task: Task, sim: Sim, actions: Actions, observations: Observations) -> None:
        always = {field.name: field for field in (*ALWAYS, *([SUCCESS] if task.measure.success else []))}
        always["action"] = Field("action", always["action"].about, labels=actions.labels)
        own = {
            name: Field(name, spec.about, unit=spec.unit, labels=tuple(spec.labels), hidden=spec.hidden)
            if spec.expr
            else sim.fields[name]
            for name, spec in task.fields.items()
        }
        flat = any(not leaf.path for leaf in observations.leaves.values())
        for name, spec in task.fields.items():
            if name in (*always, SUCCESS.name) or (spec.expr and name in sim.fields) or (flat and name == "obs"):
                raise InputError("bad-task", f"The field name `{name}` is taken. Give yours another name.")
        taken = {*always, *own, *sim.fields, SUCCESS.name}
        self.observed: dict[str, str] = {}
        seen = {}
        for key, leaf in observations.leaves.items():
            name = key
            while name in taken or (name != key and name in observations.leaves):
                name = f"obs_{name}"
            if leaf.size <= MAX_FIELD_SIZE:
                taken.add(name)
                self.observed[name] = key
                seen[name] = Field(name, "from the env's observation" if leaf.path else "the env's observation")
        self.fields: dict[str, Field] = {**own, **seen, **always, **sim.fields}
