"""Turn a goal in words and an RL environment into a reward function, a policy and evidence.

The names in `__all__` are the public API. They load on first use, which keeps the command line quick.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .api.agent import confirm, submit
    from .api.check import check, prompt
    from .api.doctor import doctor
    from .api.dry_run import estimate
    from .api.feedback import add, feedback, prefer, require, withdraw, withdraw_preference
    from .api.init import init
    from .api.port import port
    from .api.results import export, format_table, methods, report, show, table, tasks
    from .api.run import resume, run, train
    from .api.sweep import estimate_sweep, sweep
    from .api.video import clips, judge, review
    from .errors import InputError, RewardError, RewardsmithError

__all__ = [
    "InputError",
    "RewardError",
    "RewardsmithError",
    "add",
    "check",
    "clips",
    "confirm",
    "doctor",
    "estimate",
    "estimate_sweep",
    "export",
    "feedback",
    "format_table",
    "init",
    "judge",
    "methods",
    "port",
    "prefer",
    "prompt",
    "report",
    "require",
    "resume",
    "review",
    "run",
    "show",
    "submit",
    "sweep",
    "table",
    "tasks",
    "train",
    "withdraw",
    "withdraw_preference",
]

_HOMES = {
    "api.doctor": ("doctor",),
    "api.video": ("clips", "judge", "review"),
    "api.init": ("init",),
    "api.check": ("check", "prompt"),
    "api.dry_run": ("estimate",),
    "api.port": ("port",),
    "api.results": ("export", "format_table", "methods", "report", "show", "table", "tasks"),
    "api.run": ("resume", "run", "train"),
    "api.feedback": ("add", "feedback", "prefer", "require", "withdraw", "withdraw_preference"),
    "api.agent": ("confirm", "submit"),
    "api.sweep": ("estimate_sweep", "sweep"),
    "errors": ("InputError", "RewardError", "RewardsmithError"),
}


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f".{module}", __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
