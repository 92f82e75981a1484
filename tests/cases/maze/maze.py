"""Two rooms on a grid: fetch the key, unlock the door and walk to the exit without stepping in lava."""

from collections import deque

import gymnasium as gym
import numpy as np

PLAN = [
    "##########",
    "#....#..~#",
    "#....#...#",
    "#....D...#",
    "#....#...#",
    "#~~..#~.E#",
    "##########",
]
MOVES = [(0, 0), (-1, 0), (1, 0), (0, -1), (0, 1)]  # wait, up, down, left, right
TILES = {(row, column): tile for row, line in enumerate(PLAN) for column, tile in enumerate(line)}
DOOR, EXIT = (3, 5), (5, 8)
STARTS = [(row, column) for row in (3, 4) for column in (2, 3, 4)]
KEYS = [(1, 1), (1, 2), (2, 1)]


def walks_to(goal):
    """The fewest moves from each cell to `goal`, around walls and lava and through the door."""
    moves, queue = {goal: 0}, deque([goal])
    while queue:
        row, column = here = queue.popleft()
        for down, right in MOVES:
            cell = (row + down, column + right)
            if cell not in moves and TILES[cell] != "#":
                moves[cell] = moves[here] + 1
                if TILES[cell] != "~":
                    queue.append(cell)
    return moves


WALKS = {goal: walks_to(goal) for goal in [*KEYS, EXIT]}


class Maze(gym.Env):
    """The key is picked up by stepping on it, and the door opens when its holder walks into it.

    The exit and the lava both end the episode. There is no time limit of its own.
    """

    def __init__(self):
        self.action_space = gym.spaces.Discrete(len(MOVES))
        self.observation_space = gym.spaces.Dict(
            cell=gym.spaces.Box(0, 9, (2,), np.int64),
            key_cell=gym.spaces.Box(0, 9, (2,), np.int64),
            has_key=gym.spaces.Discrete(2),
            door_open=gym.spaces.Discrete(2),
        )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cell = STARTS[self.np_random.integers(len(STARTS))]
        self.key = KEYS[self.np_random.integers(len(KEYS))]
        self.has_key = self.door_open = False
        return self._observe(), self._info(bumped=False)

    def step(self, action):
        down, right = MOVES[int(action)]
        ahead = (self.cell[0] + down, self.cell[1] + right)
        bumped = TILES[ahead] == "#" or (ahead == DOOR and not self.has_key)
        if not bumped:
            self.cell = ahead
        self.has_key |= self.cell == self.key
        self.door_open |= self.cell == DOOR
        ended = TILES[self.cell] in "~E"
        return self._observe(), float(self.cell == EXIT), ended, False, self._info(bumped)

    def _observe(self):
        return {
            "cell": np.array(self.cell),
            "key_cell": np.array(self.key),
            "has_key": int(self.has_key),
            "door_open": int(self.door_open),
        }

    def _info(self, bumped):
        to_exit = WALKS[EXIT]
        moves_left = to_exit[self.cell] if self.has_key else WALKS[self.key][self.cell] + to_exit[self.key]
        return {"moves_left": moves_left, "in_lava": TILES[self.cell] == "~", "bumped": bumped}


def make_env():
    return Maze()
