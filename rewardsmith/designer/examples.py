"""Rewards for other tasks, to show a model as examples."""

import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from ..core.files import read_text
from ..core.task import Task
from ..core.taskfile import read_toml
from ..envs.bundled import bundled_tasks

FOLDER = Path(__file__).parent.parent / "prompts" / "examples"
# Goals that share this much of their words are taken for one task.
SAME_GOAL = 0.5


@dataclass(frozen=True)
class Example:
    goal: str
    code: str


def examples_for(task: Task) -> list[Example]:
    """The `parts.examples` most alike in their goals, but none that might be the task itself in other words."""
    if not task.parts.examples:
        return []
    others = [
        Example(other["goal"].strip(), code)
        for other, code in _bundled()
        if not _same_env(task, other) and _overlap(task.goal, other["goal"]) < SAME_GOAL
    ]
    return sorted(others, key=lambda example: -_overlap(task.goal, example.goal))[: task.parts.examples]


@cache
def _bundled() -> list[tuple[dict[str, Any], str]]:
    paths, tasks = sorted(FOLDER.glob("*.py")), bundled_tasks()
    return [(read_toml(tasks[path.stem], "task file"), read_text(path, "example")) for path in paths]


def _same_env(task: Task, other: dict[str, Any]) -> bool:
    ours, theirs = (re.sub(r"-v\d+$", "", Path(env).name) for env in (task.env, other["env"]))
    return ours == theirs


def _overlap(first: str, second: str) -> float:
    a, b = (set(re.findall(r"[^\W\d]{4,}", goal.lower())) for goal in (first, second))
    return len(a & b) / max(min(len(a), len(b)), 1)
