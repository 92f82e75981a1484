"""What the critic and guided training share in playing a guide: loading it for an env's actions, and its noise."""

from collections.abc import Collection

import numpy as np

from ..reward.guide import ActionSpec, Guide
from .spaces import Actions

# The noise's standard deviation as a share of half an entry's range, and the chance that a discrete entry is redrawn.
NOISE, REDRAWN = 0.3, 0.15


def load_guide(source: str, fields: Collection[str], actions: Actions) -> Guide:
    return Guide(source, fields, ActionSpec(actions.shape, actions.low, actions.high, actions.is_integer))


def with_noise(actions: Actions, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Applied rows, disturbed and within their bounds."""
    redrawn = np.where(rng.random(rows.shape) < REDRAWN, actions.sample(rng, len(rows)), rows)
    disturbed = rows + NOISE * actions.half * rng.normal(size=rows.shape)
    return actions.clip(np.where(actions.is_integer, redrawn, disturbed))
