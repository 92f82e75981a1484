"""Simulators that make whole batches of their own envs, named as `SUITE:ID`. There is no Gymnasium env for these.

A suite is a name in `core.references.SUITES` and a module here of that name, with two functions:

- `open_sim(task, id, num_envs) -> Sim` builds the suite's env. Most end in `Hosted(attach(task, env))`.
  `making` has the steps that they share: importing the package, finding the id and applying `env_kwargs`.
- `attach(task, env) -> HookedSim` takes over an env that exists. An export's `install(env)` calls it on the env of
  the suite's own training script.

`hooked.HookedSim` says what a subclass supplies, and `scene` names the fields of a rigid body or a robot. An export
carries this folder, so its modules import only one another and what `exporter.package` lists, and import their
simulator inside functions. Callers keep one simulator open at a time, and expect no episode to replay from its seed.
"""

import importlib
from types import ModuleType

from ...errors import EnvLoadError, InputError
from ...task.settings import Task, suite_of
from ..loading import blame
from ..sim import Sim
from ..status import at_work


def suite_module(task: Task) -> ModuleType:
    return importlib.import_module(f".{suite_of(task)}", __name__)


def open_suite(task: Task, num_envs: int) -> Sim:
    suite, _, id = task.env.strip().partition(":")
    if task.train.sim not in ("auto", suite):
        raise InputError("bad-task", f"`{task.env}` runs only on {suite}, not on `{task.train.sim}`. Leave `sim` out.")
    with at_work():
        try:
            return suite_module(task).open_sim(task, id.strip(), num_envs)
        except Exception as error:
            raise blame("env-error", f"Making the env `{task.env}`", error, kind=EnvLoadError) from None
