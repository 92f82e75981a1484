"""Getting pictures out of a task's real Gymnasium env, however its factory is written."""

import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import gymnasium as gym
import numpy as np

from ..core.errors import InputError
from .loading import blame
from .spaces import Observations

# The codes of the errors for an env that draws nothing, and for one that fails to.
CANNOT_RENDER, RENDER_FAILED = "cannot-render", "render-failed"
_USUAL_PACE = 10.0


class Camera:
    """Makes one env to be filmed."""

    def __init__(self, make: Callable[..., gym.Env]) -> None:
        try:
            self.env = make(render_mode="rgb_array")
        except InputError:
            self.env = make()
        if self.env.render_mode != "rgb_array":
            # Most envs read their mode only when they render, so a factory need not pass it on.
            with suppress(AttributeError):
                self.env.unwrapped.render_mode = "rgb_array"
        self._view: Any = None
        self._draw: Callable[[], Any] = self.env.render
        self._renderer: Any = None
        # Where the policy sees pictures, changing their looks would change its play.
        if "mujoco" in sys.modules and not Observations(self.env.observation_space).images:
            self._set_up_mujoco()

    @property
    def pace(self) -> float:
        """Steps a second at which the env is meant to be watched."""
        dt = _positive(getattr(self.env.unwrapped, "dt", None))
        return _positive(self.env.metadata.get("render_fps")) or (1 / dt if dt else _USUAL_PACE)

    def frame(self) -> np.ndarray:
        """The env as it is now: (height, width, 3) bytes."""
        try:
            if self._view:
                self._view.aim()
            drawn = self._draw()
        except NotImplementedError:
            drawn = None
        except Exception as error:
            raise blame(RENDER_FAILED, "The env's render()", error) from None
        return _as_picture(drawn)

    def close(self) -> None:
        """Call this before closing the env."""
        if self._view:
            self._view.close()
        if self._renderer:
            self._renderer.close()

    def _set_up_mujoco(self) -> None:
        from .mujoco_reader import silence_warnings
        from .mujoco_view import MujocoView, new_renderer, renderer_of

        silence_warnings()
        bare = self.env.unwrapped
        renderer = renderer_of(bare)
        if type(bare).render is gym.Env.render and (own := new_renderer(bare)):
            renderer = self._renderer = own
            self._draw = lambda: own.render("rgb_array")
        if renderer and renderer.viewer is None:
            self._view = MujocoView(renderer)


def _positive(value: Any) -> float | None:
    return float(value) if isinstance(value, int | float | np.number) and 0 < value < np.inf else None


def _as_picture(drawn: Any) -> np.ndarray:
    picture = np.asarray(drawn)
    picture = picture[..., None] if picture.ndim == 2 else picture
    if picture.ndim != 3 or picture.shape[-1] not in (1, 3, 4) or not picture.size or picture.dtype.kind not in "biuf":
        raise InputError(CANNOT_RENDER, 'The env draws no picture with render_mode="rgb_array".')
    if picture.dtype.kind in "bf" and not picture.max() > 1:
        picture = picture * 255.0
    if picture.dtype != np.uint8:
        picture = np.clip(np.nan_to_num(picture), 0, 255).astype(np.uint8)
    # A copy, since an env may draw into the same array again.
    return picture.repeat(3, axis=-1) if picture.shape[-1] == 1 else picture[..., :3].copy()
