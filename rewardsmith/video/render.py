"""Getting frames out of a task's real Gymnasium env, with or without a display."""

import os
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import gymnasium as gym
import numpy as np

from ..envs.loading import blame
from ..envs.spaces import Observations
from ..errors import InputError

INSTALL_GL = "Install Mesa (apt-get install libegl1 libgl1-mesa-dri, or libosmesa6)"

_RENDER = "import mujoco as m; r = m.Renderer(m.MjModel.from_xml_string('<mujoco/>'), 8, 8); r.render(); r.close()"
_OFF = ("disable", "disabled", "off", "false", "0")
_SECONDS = 60
# The codes of the errors for an env that draws nothing, and for one that fails to.
CANNOT_RENDER, RENDER_FAILED = "cannot-render", "render-failed"
_USUAL_PACE = 10.0


def find_backend() -> str | None:
    """A value of MUJOCO_GL that works: the user's own if it does. None if there is none, or they turned GL off."""
    chosen = os.environ.get("MUJOCO_GL", "").strip().lower()
    usual = ("egl", "osmesa", "glfw") if sys.platform == "linux" else ("glfw",)
    backends = () if chosen in _OFF else dict.fromkeys(filter(None, (chosen, *usual)))
    return next(filter(_renders, backends), None)


class BackendOnImport:
    """An import hook that finds a backend just before MuJoCo is loaded, so that other envs do not wait for that."""

    def __init__(self) -> None:
        self.asked = self.failed = False

    def find_spec(self, name: str, *_: object) -> None:
        if name == "mujoco" and not self.asked:
            backend = find_backend()
            self.asked, self.failed = True, backend is None
            os.environ.update(_variables(backend))


def _variables(backend: str | None) -> dict[str, str]:
    """What must be set before MuJoCo is imported. It refuses a PYOPENGL_PLATFORM that names another backend."""
    return {"MUJOCO_GL": backend or "disable", "PYOPENGL_PLATFORM": backend if backend in ("egl", "osmesa") else ""}


def _renders(backend: str) -> bool:
    """Each backend gets a process of its own, since a failed one can take the process with it."""
    variables = {**os.environ, **_variables(backend)}
    try:
        command = [sys.executable, "-P", "-c", _RENDER]
        subprocess.run(command, env=variables, capture_output=True, timeout=_SECONDS, check=True)
    except (subprocess.SubprocessError, OSError):
        return False
    return True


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
        from ..envs.mujoco_fields import silence_warnings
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
