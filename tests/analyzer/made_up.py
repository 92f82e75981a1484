"""Episodes and descriptions of envs, made from plain arrays."""

import numpy as np

from rewardsmith.data.description import Description, FieldRange
from rewardsmith.data.episodes import Episode, Outcome
from rewardsmith.data.metrics import Result
from rewardsmith.task.field import Field
from rewardsmith.task.settings import Measure, Task

XYZ = ("x", "y", "z")


def ramp(steps, *knots):
    """Straight lines through (step, value) pairs."""
    at, values = zip(*knots, strict=True)
    values = np.array(values, float)
    if values.ndim == 1:
        return np.interp(np.arange(steps + 1), at, values)
    return np.stack([np.interp(np.arange(steps + 1), at, column) for column in values.T], axis=1)


def episode(source="policy", terminated=False, failed=None, seed=0, score=0.0, **rows):
    rows = {name: np.asarray(values) for name, values in rows.items()}
    steps = len(next(iter(rows.values()))) - 1
    rows = {"step": np.arange(steps + 1), "success": np.zeros(steps + 1, bool), **rows}
    won = bool(rows["success"].any())
    outcome = Outcome(steps, won, bool(rows["success"][-1]), failed, score, 0.0, terminated)
    return Episode(source, seed, outcome, rows, np.zeros(steps))


def described(*episodes, labels=None, discrete=False, **task):
    fields = []
    for name, first in episodes[0].rows.items():
        shape = first.shape[1:]
        rows = np.concatenate([e.rows[name] for e in episodes]).astype(float).reshape(-1, shape[-1] if shape else 1)
        rows = np.nan_to_num(rows, posinf=0, neginf=0)
        named = (labels or {}).get(name, XYZ if shape == (3,) else ())
        field = Field(name, shape=shape, dtype=first.dtype.name, labels=named)
        fields.append(FieldRange(field, rows.min(axis=0).tolist(), rows.max(axis=0).tolist()))
    settings = {"horizon": max(map(len, episodes)), "measure": Measure(success="s.success"), **task}
    poor = Result(32, success=0.0)
    return Description(Task("Do it.", "env.py:make", **settings), fields, "Box", discrete, False, {}, poor, poor, [])


def pick_and_place(block=(0.1, 0.6), goal=(-0.1, 0.8, 0.2), upto=4, slow=1, source="guide", seed=0):
    """It reaches by step 30, closes by 45, lifts by 65 and arrives by 90, or does only the first `upto` of these."""
    rest, above = (*block, 0.02), (*block, 0.17)
    times = [0, *(slow * step for step in (30, 45, 65, 90))][: upto + 1]
    hand = ramp(200, *zip(times, [(0.0, 0.5, 0.2), rest, rest, above, goal], strict=False))
    held = ramp(200, *zip(times, [rest, rest, rest, above, goal], strict=False))
    gripper = ramp(200, *zip(times, [1.0, 1.0, 0.45, 0.45, 0.45], strict=False))
    target = np.tile(goal, (201, 1))
    return episode(
        source,
        seed=seed,
        hand_pos=hand,
        gripper=gripper,
        object_pos=held,
        goal_pos=target,
        table=np.ones(201),
        obs=np.column_stack([hand, gripper, held, np.vstack([hand[:1], hand[:-1]]), target]),
        success=np.linalg.norm(held - target, axis=1) < 1e-6,
    )
