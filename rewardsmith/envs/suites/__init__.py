"""Simulators that make whole batches of their own envs, named as `SUITE:ID`. There is no Gymnasium env for these."""

import importlib

from ...core.references import suite_of
from ...core.task import Task
from ..sim import Sim


def open_suite(task: Task, num_envs: int) -> Sim:
    module = importlib.import_module(f".{suite_of(task)}", __name__)
    return module.open_sim(task, task.env.partition(":")[2].strip(), num_envs)
