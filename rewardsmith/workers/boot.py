"""The script that a worker process starts with. So does a process that a job spawns with multiprocessing."""

import importlib
import importlib.util
import json
import sys
from pathlib import Path


def load_package() -> None:
    """By its location, so that the worker runs the very copy that started it, whatever is on the path."""
    spec = importlib.util.spec_from_file_location("rewardsmith", Path(__file__).parents[1] / "__init__.py")
    assert spec is not None and spec.loader is not None
    sys.modules[spec.name] = package = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(package)


def main() -> None:
    setup = json.loads(sys.argv.pop())
    sys.path[:] = [*(sys.path if setup["foreign"] else ()), *setup["path"]]
    load_package()
    importlib.import_module("rewardsmith.workers.serve").serve(setup)


if __name__ == "__main__":
    main()
elif __name__ == "__mp_main__":
    load_package()
