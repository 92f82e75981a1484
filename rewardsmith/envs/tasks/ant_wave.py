"""Measures of an Ant's wave: side-to-side swings of leg 1, in a row, while the task's field `posed` holds."""

from typing import Any

import numpy as np

REACH = 0.3  # rad that the hip must pass on each side; its limit is 0.52
SWINGS = 8
MAX_PAUSE = 1.0  # s between swings

MEMORY = {"side": 0.0, "pause": 0.0, "swings": 0.0, "best_swings": 0.0, "posed_steps": 0.0}


def waved(s: Any, prev: Any, mem: Any) -> np.ndarray:
    """Bring `mem` up to date and say whether the wave is complete."""
    side = np.where(np.abs(s.hip_1_qpos) >= REACH, np.sign(s.hip_1_qpos), mem.side)
    swung = side * mem.side < 0
    # Forgetting the side keeps out a swing that began with the foot down.
    mem.side = s.posed * side
    mem.pause = np.where(swung, 0.0, mem.pause + s.dt)
    mem.swings = (s.posed & (mem.pause < MAX_PAUSE)) * (mem.swings + swung)
    mem.best_swings = np.maximum(mem.best_swings, mem.swings)
    return mem.best_swings >= SWINGS


def wave_score(s: Any, prev: Any, mem: Any) -> np.ndarray:
    """From 0 to 1, never falling: 0.3 for the share of the episode in the pose, 0.7 for the longest run of swings."""
    waved(s, prev, mem)
    mem.posed_steps = mem.posed_steps + s.posed
    return 0.3 * mem.posed_steps / s.horizon + 0.7 * np.minimum(mem.best_swings / SWINGS, 1.0)
