"""Turn a goal in words and an RL environment into a reward function, a policy and evidence.

The names in `__all__` are the public API. They load on first use, which keeps the command line quick.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .api.doctor import doctor
    from .api.filming import clips
    from .api.inspecting import check, estimate, prompt
    from .api.judging import judge
    from .api.reading import export, methods, show, tasks
    from .api.reporting import report
    from .api.reviewing import review
    from .api.running import resume, run, train
    from .api.starting import init
    from .api.steering import add, feedback, prefer, require, withdraw
    from .api.sweeping import estimate_sweep, sweep
    from .api.tabling import format_table, table
    from .core.errors import InputError, RewardError, RewardsmithError

__all__ = [
    "InputError",
    "RewardError",
    "RewardsmithError",
    "add",
    "check",
    "clips",
    "doctor",
    "estimate",
    "estimate_sweep",
    "export",
    "feedback",
    "format_table",
    "init",
    "judge",
    "methods",
    "prefer",
    "prompt",
    "report",
    "require",
    "resume",
    "review",
    "run",
    "show",
    "sweep",
    "table",
    "tasks",
    "train",
    "withdraw",
]

_HOMES = {
    "api.doctor": ("doctor",),
    "api.filming": ("clips",),
    "api.judging": ("judge",),
    "api.starting": ("init",),
    "api.inspecting": ("check", "estimate", "prompt"),
    "api.reading": ("export", "methods", "show", "tasks"),
    "api.reporting": ("report",),
    "api.reviewing": ("review",),
    "api.running": ("resume", "run", "train"),
    "api.steering": ("add", "feedback", "prefer", "require", "withdraw"),
    "api.sweeping": ("estimate_sweep", "sweep"),
    "api.tabling": ("format_table", "table"),
    "core.errors": ("InputError", "RewardError", "RewardsmithError"),
}


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f".{module}", __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
