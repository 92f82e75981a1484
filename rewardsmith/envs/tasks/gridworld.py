"""MiniGrid's DoorKey, observed as a short vector in place of its partial image."""

from typing import Any

import gymnasium as gym
import numpy as np

try:
    from minigrid.envs import DoorKeyEnv  # type: ignore[import-untyped,import-not-found,unused-ignore]
except ImportError as error:
    raise ImportError("This task needs MiniGrid. Install it with: pip install minigrid") from error

AHEAD = ("empty", "wall", "key", "door", "goal")


class DoorKey(DoorKeyEnv):
    """The rules, layouts and reward are MiniGrid's own.

    A policy without memory cannot tell where it has been from a partial view, so it is shown the key, the door and
    the goal wherever they are: cells forward and to the right, and the signs of both.
    """

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.observation_space = gym.spaces.Box(-self.width, self.width, (14 + len(AHEAD),), np.float32)

    def _gen_grid(self, width: int, height: int) -> None:
        super()._gen_grid(width, height)
        things: dict[str, Any] = {cell.type: cell for cell in self.grid.grid if cell is not None}
        self.key, self.door, self.goal = things["key"], things["door"], things["goal"]

    @property
    def key_pos(self) -> tuple[int, int]:
        return self.agent_pos if self.carrying else self.key.cur_pos

    @property
    def ahead(self) -> int:
        cell = self.grid.get(*self.front_pos)
        return AHEAD.index(cell.type) if cell else 0

    def gen_obs(self) -> np.ndarray:
        dx, dy = self.dir_vec
        offsets = np.array([self.key_pos, self.door.cur_pos, self.goal.cur_pos]) - self.agent_pos
        seen = (offsets @ [[dx, -dy], [dy, dx]]).ravel()
        flags = [self.carrying is not None, self.door.is_open]
        return np.concatenate([seen, np.sign(seen), flags, np.arange(len(AHEAD)) == self.ahead], dtype=np.float32)
