"""MiniGrid's KeyCorridor, observed as a vector in place of its partial image."""

from typing import Any

import gymnasium as gym
import numpy as np

try:
    from minigrid.envs import KeyCorridorEnv  # type: ignore[import-untyped,import-not-found,unused-ignore]
except ImportError as error:
    raise ImportError("This task needs MiniGrid. Install it with: pip install minigrid") from error

CONTENTS = ("empty", "wall", "key", "ball", "open door", "shut door", "locked door")


class KeyCorridor(KeyCorridorEnv):
    """The rules, layouts and reward are MiniGrid's own.

    A policy without memory cannot tell where it has been from a partial view, so it is shown the key, the locked door
    and the ball wherever they are: cells forward and to the right, and the signs of both. It also sees its own cell and
    heading, what is ahead, and which cells are walls and which are doors that are not open.
    """

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        size = 20 + len(CONTENTS) + 2 * (self.width - 2) * (self.height - 2)
        limit = max(self.width, self.height)
        self.observation_space = gym.spaces.Box(-limit, limit, (size,), np.float32)

    def _gen_grid(self, width: int, height: int) -> None:
        super()._gen_grid(width, height)
        things: list[Any] = [cell for cell in self.grid.grid if cell is not None]
        self.key = next(thing for thing in things if thing.type == "key")
        self.doors = [thing for thing in things if thing.type == "door"]
        self.door = next(door for door in self.doors if door.is_locked)

    def place_of(self, thing: Any) -> Any:
        return self.agent_pos if self.carrying is thing else thing.cur_pos

    def contents(self, x: int, y: int) -> int:
        cell: Any = self.grid.get(x, y)
        if cell and cell.type == "door":
            return CONTENTS.index("open door" if cell.is_open else "locked door" if cell.is_locked else "shut door")
        return CONTENTS.index(cell.type) if cell else 0

    @property
    def ahead(self) -> int:
        return self.contents(*self.front_pos)

    @property
    def doors_open(self) -> int:
        return sum(door.is_open for door in self.doors)

    def gen_obs(self) -> np.ndarray:
        dx, dy = self.dir_vec
        offsets = np.array([self.place_of(self.key), self.door.cur_pos, self.place_of(self.obj)]) - self.agent_pos
        seen = (offsets @ [[dx, -dy], [dy, dx]]).ravel()
        flags = [self.carrying is self.key, self.door.is_locked]
        pose = [*self.agent_pos, *(np.arange(4) == self.agent_dir)]
        cells = np.array([self.contents(x, y) for x in range(1, self.width - 1) for y in range(1, self.height - 1)])
        layout = [cells == CONTENTS.index("wall"), cells >= CONTENTS.index("shut door")]
        ahead = np.arange(len(CONTENTS)) == self.ahead
        return np.concatenate([seen, np.sign(seen), flags, pose, ahead, *layout], dtype=np.float32)
