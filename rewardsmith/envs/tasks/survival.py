"""Craftax-Classic as a Gymnasium env, observed as a short vector. `Game` also steps many worlds at once."""

import os
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

import gymnasium as gym
import numpy as np

# XLA ignores the usual cap on threads, and reads its own when it starts.
if "OMP_NUM_THREADS" in os.environ:
    os.environ.setdefault("PJRT_NPROC", os.environ["OMP_NUM_THREADS"])

try:
    import jax  # type: ignore[import-untyped,import-not-found,unused-ignore]
    from craftax.craftax_classic import (  # type: ignore[import-untyped,import-not-found,unused-ignore]
        constants,
        game_logic,
        world_gen,
    )
except ImportError as error:
    raise ImportError("This task needs Craftax. Install it with: pip install craftax") from error

# Compiling takes ten seconds for each batch size, so every batch is cut or padded to this one.
WIDTH = 16
# Craftax's blocks in its own order, then the creatures that can stand on them.
TILES = (*(block.name.lower() for block in constants.BlockType), "zombie", "cow", "skeleton", "arrow")
SOUGHT = ("tree", "cow", "diamond", "lava", "water", "zombie", "skeleton")
ITEMS: tuple[str, ...] = ("wood", "stone", "coal", "iron", "diamond", "sapling")
ITEMS += tuple(f"{stuff}_{tool}" for tool in ("pickaxe", "sword") for stuff in ("wood", "stone", "iron"))
PATH, STONE, LAVA, DIAMOND = map(TILES.index, ("path", "stone", "lava", "diamond"))
# Left, right, up and down, as (row, column).
MOVES = np.array([[0, -1], [0, 1], [-1, 0], [1, 0]])
# Each of the 7 by 9 tiles in view, as an offset from the player.
VIEW = np.mgrid[-3:4, -4:5].reshape(2, -1).T
OBS_SIZE = 5 * len(TILES) + 5 * len(SOUGHT) + len(ITEMS) + 10
COLOURS = np.array(
    [list(bytes.fromhex(code)) for code in (
        "000000", "000000", "5aa33c", "3a6fd8", "777777", "1d5420", "8a5a2b", "b0a890", "222222", "c98f6b", "8ff5f5",
        "a8702d", "553333", "e6d690", "ff5500", "9bd66a", "e04070", "7a2fa0", "f0c0c0", "e8e8e8", "ffff00", "ff00ff",
    )],
    np.uint8,
)  # fmt: skip


def _compiled() -> tuple[Any, Any]:
    """Craftax's world generator and batched step. This file may be loaded many times, so they are kept outside it."""
    kept = vars(sys.modules.setdefault("_craftax_classic_compiled", ModuleType("_craftax_classic_compiled")))
    if "functions" not in kept:
        from craftax.craftax_classic.envs import (  # type: ignore[import-untyped,import-not-found,unused-ignore]
            craftax_state,
        )

        params, static = craftax_state.EnvParams(), craftax_state.StaticEnvParams()

        def step(state: Any, action: Any) -> tuple[Any, Any, Any]:
            # Each state carries a fresh key, so a world's luck does not depend on its place in a batch.
            state, reward = game_logic.craftax_step(state.state_rng, state, action, params, static)
            return state, reward, game_logic.is_game_over(state, params)

        kept["functions"] = jax.jit(lambda key: world_gen.generate_world(key, params, static)), jax.jit(jax.vmap(step))
    return kept["functions"]


class Game:
    """The rules, over Craftax's `EnvState` as NumPy arrays with the worlds on the first axis."""

    def __init__(self, mining: bool) -> None:
        self._mining = mining
        self._generate, self._step = _compiled()

    def start(self, rng: np.random.Generator) -> Any:
        """A batch of one new world."""
        while True:
            key = rng.integers(2**32, size=2, dtype=np.uint32)
            state = jax.tree.map(lambda leaf: np.array(leaf)[None], self._generate(key))
            if not self._mining or _go_underground(state, rng):
                return state

    def step(self, states: Any, actions: np.ndarray) -> tuple[Any, np.ndarray, np.ndarray]:
        """The next states, Craftax's own rewards, and which games are over."""
        count, parts = len(actions), []
        for first in range(0, count, WIDTH):
            rows = slice(first, first + WIDTH) if first + WIDTH <= count else np.arange(first, first + WIDTH) % count
            chunk = jax.tree.map(lambda leaf, rows=rows: leaf[rows], (states, actions.astype(np.int32)))
            parts.append(self._step(*chunk))
        return jax.tree.map(lambda *leaves: np.concatenate([np.asarray(leaf) for leaf in leaves])[:count], *parts)

    def read(self, states: Any) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """The observations, and an `info` whose every entry has a row for each world."""
        position, facing, view = states.player_position, states.player_direction - 1, _view(states)
        worlds = np.arange(len(view))
        beside = view[:, 3 + MOVES[:, 0], 4 + MOVES[:, 1]]
        info = {
            "position": position,
            "facing": facing,
            "view": view,
            "beside": beside,
            "ahead": beside[worlds, facing],
            "inventory": np.stack([getattr(states.inventory, item) for item in ITEMS], axis=-1),
            "vitals": np.stack(
                [states.player_health, states.player_food, states.player_drink, states.player_energy], -1
            ),
            "asleep": states.is_sleeping,
            "in_lava": states.map[worlds, position[:, 0], position[:, 1]] == LAVA,
            "ate_cow": states.achievements[:, constants.Achievement.EAT_COW.value],
        }
        seen = []
        for name in SOUGHT:
            found = view.reshape(len(view), -1) == TILES.index(name)
            visible = info[f"{name}_visible"] = found.any(axis=-1)
            nearest = VIEW[np.where(found, np.abs(VIEW).sum(axis=-1), np.inf).argmin(axis=-1)]
            offset = info[f"{name}_offset"] = nearest * visible[:, None]
            seen += [visible, offset, np.sign(offset)]
        cows = states.cows
        is_nearest = cows.mask & (cows.position == (position + info["cow_offset"])[:, None]).all(axis=-1)
        info["cow_health"] = (cows.health * is_nearest).max(axis=-1) * info["cow_visible"]
        info["diamond_distance"] = _diamond_distance(states)
        tiles = np.column_stack([beside, info["ahead"]])[..., None] == np.arange(len(TILES))
        own = [facing[:, None] == np.arange(4), info["inventory"], info["vitals"], info["asleep"], states.light_level]
        parts = [part.reshape(len(view), -1) for part in (tiles, *seen, *own)]
        return np.concatenate(parts, axis=1, dtype=np.float32), info


class Survival(gym.Env):
    """With `mining`, the player starts underground with pickaxes. `cache` is a folder for compiled code."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 8}  # noqa: RUF012

    def __init__(self, mining: bool = False, cache: str | None = None, render_mode: str | None = None) -> None:
        if cache and not jax.config.jax_compilation_cache_dir:  # type: ignore[attr-defined,unused-ignore]
            jax.config.update("jax_compilation_cache_dir", str(Path(cache).expanduser()))
        self.jax_batch, self.render_mode = Game(mining), render_mode
        self.action_space = gym.spaces.Discrete(len(constants.Action))
        self.observation_space = gym.spaces.Box(-4, 9, (OBS_SIZE,), np.float32)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self.state = self.jax_batch.start(self.np_random)
        return self._look()

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        self.state, reward, over = self.jax_batch.step(self.state, np.array([action]))
        obs, info = self._look()
        return obs, float(reward[0]), bool(over[0]), False, info

    def render(self) -> Any:
        """The view in flat colours. Craftax's own renderer takes a minute to start, and writes into its package."""
        tiles = _view(self.state)[0]
        tiles[3, 4] = len(TILES)
        return COLOURS[tiles].repeat(32, axis=0).repeat(32, axis=1)

    def _look(self) -> tuple[np.ndarray, dict[str, Any]]:
        obs, info = self.jax_batch.read(self.state)
        return obs[0], {name: rows[0] for name, rows in info.items()}


def _view(states: Any) -> np.ndarray:
    """The tiles round each player, (N, 7, 9). A creature hides the block that it stands on."""
    cells = states.player_position[:, None] + VIEW
    inside = np.clip(cells, 0, states.map.shape[-1] - 1)
    blocks = states.map[np.arange(len(cells))[:, None], inside[..., 0], inside[..., 1]]
    view = np.where((cells == inside).all(axis=-1), blocks, TILES.index("out_of_bounds")).reshape(-1, 7, 9)
    for name in ("arrow", "zombie", "skeleton", "cow"):
        mobs = getattr(states, f"{name}s")
        offset = mobs.position - states.player_position[:, None]
        worlds, which = np.nonzero(mobs.mask & (np.abs(offset) <= (3, 4)).all(axis=-1))
        view[worlds, 3 + offset[worlds, which, 0], 4 + offset[worlds, which, 1]] = TILES.index(name)
    return view


def _diamond_distance(states: Any) -> np.ndarray:
    """|rows| + |columns| to the nearest diamond anywhere; twice the map's side if none is left."""
    worlds, *cells = np.unravel_index(np.flatnonzero(states.map == DIAMOND), states.map.shape)
    nearest = np.full(len(states.map), 2 * states.map.shape[-1])
    np.minimum.at(nearest, worlds, np.abs(np.column_stack(cells) - states.player_position[worlds]).sum(axis=-1))
    return nearest


def _go_underground(state: Any, rng: np.random.Generator) -> bool:
    """Move the player into rock 5 to 8 tiles from the nearest diamond and 2 to 4 from lava, if the world has any."""
    rock = np.argwhere(state.map[0] == STONE)
    for block, least, most in ((DIAMOND, 5, 8), (LAVA, 2, 4)):
        apart = np.abs(rock[:, None] - np.argwhere(state.map[0] == block)).sum(axis=-1).min(axis=-1, initial=most + 1)
        rock = rock[(least <= apart) & (apart <= most)]
    if not len(rock):
        return False
    row, column = state.player_position[0] = rng.choice(rock)
    state.map[0, row, column] = PATH
    # Each kind of block asks for its own pickaxe; a better one does not do.
    for stuff in ("wood", "stone", "iron"):
        getattr(state.inventory, f"{stuff}_pickaxe")[0] = 1
    return True
