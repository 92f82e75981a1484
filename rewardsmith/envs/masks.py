"""Action masks: reading an env's, and keeping actions within them.

A mask has a flag for each option of each discrete action, end to end, as sb3-contrib lays it out.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any

import gymnasium as gym
import numpy as np

from ..errors import InputError
from .loading import blame
from .spaces import Actions


class MaskReader:
    """An env's mask is its `action_masks()`, or else `action_mask` in `info` or in the observation."""

    def __init__(self, env: gym.Env, actions: Actions) -> None:
        self._actions, self._space = actions, env.action_space
        self._method: Callable[[], Any] | None = None
        if env.has_wrapper_attr("action_masks") and callable(method := env.get_wrapper_attr("action_masks")):
            self._method = method

    def read(self, obs: Any, info: Any) -> np.ndarray | None:
        """None where the env gives no mask."""
        if self._method:
            try:
                mask = self._method()
            except Exception as error:
                raise blame("env-error", "The env's action_masks()", error) from None
        else:
            tables = (table for table in (info, obs) if isinstance(table, Mapping))
            mask = next((table["action_mask"] for table in tables if "action_mask" in table), None)
        return None if mask is None else self._flat(mask)

    def _flat(self, mask: Any) -> np.ndarray:
        with suppress(AttributeError, LookupError, TypeError, ValueError):
            flat = np.concatenate(list(_parts(mask, self._space)))
            if flat.shape == (self._actions.outputs,) and ((flat == 0) | (flat == 1)).all():
                return flat.astype(bool)
        wanted = f"{self._actions.outputs} flags, one for each option, true or 1 where it is legal"
        raise InputError("bad-mask", f"The env's action mask is {mask!r:.80}, but should be {wanted}.")


def _parts(mask: Any, space: Any) -> Iterator[np.ndarray]:
    """A mask may be nested as its `space` is. A Dict space has its own order of keys."""
    if isinstance(mask, Mapping):
        for key, part in space.spaces.items():
            yield from _parts(mask[key], part)
    elif isinstance(mask, tuple | list) and not np.isscalar(mask[0]):
        for at, part in enumerate(mask):
            yield from _parts(part, space[at] if isinstance(space, gym.spaces.Tuple) else None)
    else:
        yield np.ravel(mask)


def made_legal(actions: Actions, rows: np.ndarray, masks: np.ndarray, live: np.ndarray | None = None) -> np.ndarray:
    """The applied `rows`, with a legal option in place of each illegal one. It depends on the row and its mask alone.

    Policies choose among legal options. This is for play that was scripted ahead, such as doing nothing.
    """
    starts = np.cumsum([0, *actions.choices])
    chosen = (rows - actions.low).astype(int)
    illegal = ~np.take_along_axis(masks, chosen + starts[:-1], axis=1)
    illegal &= True if live is None else live[:, None]
    if not illegal.any():
        return rows
    for env, entry in np.argwhere(illegal):
        legal = np.flatnonzero(masks[env, starts[entry] : starts[entry + 1]])
        if not len(legal):
            part = f" for entry {entry} of the action" if len(actions.choices) > 1 else ""
            problem = f"The env's action mask leaves no legal action{part}, although the episode has not ended."
            raise InputError(
                "bad-mask", f"{problem} End the episode there, or keep one action, such as waiting, legal."
            )
        chosen[env, entry] = legal[chosen[env, entry] % len(legal)]
    return actions.decode(chosen)
