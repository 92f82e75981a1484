"""The command that starts a task file."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import rewardsmith

from . import options as o
from .output import emit, show_progress


def init(
    env: Annotated[
        str,
        Argument(metavar="ENV", help="An env as for --env, or a bundled task to copy; with --model, also a task file."),
    ],
    out: Annotated[Path, Option(metavar="FILE", help="The task file to write.")] = Path("task.toml"),
    goal: o.Goal = None,
    model: Annotated[str | None, Option(help="Have this model draft fields, measures and rules.")] = None,
    source: o.Source = None,
    kwargs: Annotated[list[str] | None, Option("--kwarg", metavar="KEY=VALUE", help="Passed to the env.")] = None,
    python: Annotated[Path | None, Option(metavar="PATH", help="The interpreter for its workers.")] = None,
    as_json: o.Json = False,
) -> None:
    """Write a commented task file from what is found in an env."""
    given = o.key_values(kwargs)
    with show_progress() as listener:
        path = rewardsmith.init(
            env, out=out, goal=goal, model=model, source=source, env_kwargs=given, python=python, listener=listener
        )
    todo = "Read the model's drafts, and use this file if you approve" if model else "Choose its fields and measures"
    todo = "Edit it as you like" if env in rewardsmith.tasks() else todo
    emit({"task": str(path)}, f"Wrote {path}. {todo}; `rewardsmith check` tries it.", as_json)
