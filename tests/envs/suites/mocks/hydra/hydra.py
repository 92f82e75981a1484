"""As much of Hydra as the Isaac Gym bridge calls, for configs that are written as JSON."""

import json
from contextlib import contextmanager
from functools import reduce
from pathlib import Path

_folders = []


@contextmanager
def initialize_config_dir(config_dir, version_base):
    _folders.append(Path(config_dir))
    yield


def compose(config_name, overrides):
    config = json.loads((_folders[-1] / f"{config_name}.yaml").read_text())
    for path, _, value in (override.partition("=") for override in overrides):
        *tables, key = path.split(".")
        table = reduce(dict.__getitem__, tables, config)
        if path == "task":
            table[key] = json.loads((_folders[-1] / "task" / f"{value}.yaml").read_text())
        else:
            table[key] = type(table[key])(value.strip('"'))
    return config
