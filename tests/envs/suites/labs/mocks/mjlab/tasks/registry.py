from copy import deepcopy

from toy_lab import config

_REGISTRY = {"Toy": config()}


def register_mjlab_task(task_id, env_cfg):
    if task_id in _REGISTRY:
        raise ValueError(f"Task '{task_id}' is already registered")
    _REGISTRY[task_id] = env_cfg


def list_tasks():
    return sorted(_REGISTRY)


def load_env_cfg(task_name):
    return deepcopy(_REGISTRY[task_name])
