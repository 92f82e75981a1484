"""Describing an env from what was played in it."""

import ast
from collections.abc import Sequence
from importlib.util import decode_source

import numpy as np

from ..core.description import FieldRange
from ..core.episodes import Episode
from ..core.excerpt import excerpt
from ..core.fields import Field
from ..core.references import is_reference, replays, split_reference
from ..core.secrets import redacted
from ..core.task import Task
from ..envs.loading import Loader
from ..envs.world import World


def field_range(field: Field, episodes: Sequence[Episode]) -> FieldRange:
    width = field.shape[-1] if field.shape else 1
    values = np.concatenate([episode.rows[field.name] for episode in episodes]).astype(float).reshape(-1, width or 1)
    finite = np.isfinite(values)
    ends = values.min(axis=0, where=finite, initial=np.inf), values.max(axis=0, where=finite, initial=-np.inf)
    lows, highs = ([float(value) if np.isfinite(value) else None for value in end] for end in ends)
    return FieldRange(field, lows, highs)


def visible_measures(task: Task) -> dict[str, str | None]:
    """The code of each measure; None where it is hidden or would give away a hidden field."""
    hidden = {name for name, spec in task.fields.items() if spec.hidden}
    shown: dict[str, str | None] = {}
    for name in ("success", "fail", "score"):
        if code := getattr(task.measure, name):
            if is_reference(code):
                file, function = split_reference(code)
                code = excerpt(decode_source(redacted(file, Loader(task).path(file).read_bytes())), function)
                tree = ast.parse(code or "")
            else:
                tree = ast.parse(f"({code}\n)")
            private = any(isinstance(node, ast.Attribute) and node.attr in hidden for node in ast.walk(tree))
            shown[name] = None if task.measure.hidden or private else code
    return shown


def seeding_warnings(world: World, idle: Sequence[Episode]) -> list[str]:
    starts = []
    for _ in range(3):
        world.reset(list(range(world.num_envs)))
        starts.append(world.obs)
    if replays(world.task) and not all(np.array_equal(starts[0], start) for start in starts):
        cause = "The env ignores its seed, or remembers earlier episodes: equal seeds gave different starts"
        return [f"{cause}, so results may not repeat exactly."]
    first = idle[0].rows
    if len(idle) > 1 and all(np.array_equal(first[name], e.rows[name]) for e in idle for name in first):
        return ["Every seed gave the same episode, so all evaluation episodes may be alike and intervals too narrow."]
    return []
