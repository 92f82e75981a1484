"""Getting frames out of a task's real Gymnasium env, with or without a display, and encoding them."""

import math
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from ..data.episodes import evenly
from ..envs.loading import blame
from ..envs.spaces import Observations
from ..errors import InputError

INSTALL_GL = "Install Mesa (apt-get install libegl1 libgl1-mesa-dri, or libosmesa6)"
# The codes of the errors for an env that draws nothing, and for one that fails to.
CANNOT_RENDER, _RENDER_FAILED = "cannot-render", "render-failed"
_FPS, MOST_FRAMES = 20, 240
# An episode plays at its true speed if that takes between these many seconds.
_SHORTEST, LONGEST = 2.0, 20.0
_DEFAULT_STEPS_PER_SECOND = 10.0
_SMALLEST_SIDE, _LARGEST_SIDE = 256, 640
_SHEET_FRAMES, _SHEET_WIDTH = 8, 1280
_TEST_GL = "import mujoco as m; r = m.Renderer(m.MjModel.from_xml_string('<mujoco/>'), 8, 8); r.render(); r.close()"
_GL_OFF = ("disable", "disabled", "off", "false", "0")


def find_backend() -> str | None:
    """A value of MUJOCO_GL that works: the user's own if it does. None if there is none, or they turned GL off."""
    chosen = os.environ.get("MUJOCO_GL", "").strip().lower()
    usual = {"linux": ("egl", "osmesa", "glfw"), "darwin": ("cgl", "glfw")}.get(sys.platform, ("glfw",))
    backends = () if chosen in _GL_OFF else dict.fromkeys(filter(None, (chosen, *usual)))
    return next(filter(_renders, backends), None)


class BackendOnImport:
    """An import hook that finds a backend just before MuJoCo is loaded, so that other envs do not wait for that."""

    def __init__(self) -> None:
        self.asked = self.failed = False

    def find_spec(self, name: str, *_: object) -> None:
        if name == "mujoco" and not self.asked:
            backend = find_backend()
            self.asked, self.failed = True, backend is None
            os.environ.update(_gl_variables(backend))


@cache
def go_headless() -> BackendOnImport:
    """Set this process up to draw without a display, before it loads any env."""
    os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
    # Not `dummy`, under which highway-env draws nothing.
    os.environ["SDL_VIDEODRIVER"] = "offscreen"
    os.environ["MPLBACKEND"] = "agg"
    # Mesa would start a thread for each core, in each worker.
    os.environ.setdefault("LP_NUM_THREADS", "0")
    sys.meta_path.insert(0, hook := BackendOnImport())
    return hook


def _gl_variables(backend: str | None) -> dict[str, str]:
    """What must be set before MuJoCo is imported. It refuses a PYOPENGL_PLATFORM that names another backend."""
    return {"MUJOCO_GL": backend or "disable", "PYOPENGL_PLATFORM": backend if backend in ("egl", "osmesa") else ""}


def _renders(backend: str) -> bool:
    """Each backend gets a process of its own, since a failed one can take the process with it."""
    variables = {**os.environ, **_gl_variables(backend)}
    try:
        command = [sys.executable, "-P", "-c", _TEST_GL]
        subprocess.run(command, env=variables, capture_output=True, timeout=60, check=True)
    except (subprocess.SubprocessError, OSError):
        return False
    return True


class Camera:
    """Makes one env that renders, and takes its frames."""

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
    def steps_per_second(self) -> float:
        """How fast the env is meant to be watched."""
        dt = _positive(getattr(self.env.unwrapped, "dt", None))
        return _positive(self.env.metadata.get("render_fps")) or (1 / dt if dt else _DEFAULT_STEPS_PER_SECOND)

    def frame(self) -> np.ndarray:
        """The env as it is now: (height, width, 3) bytes."""
        try:
            if self._view:
                self._view.aim()
            drawn = self._draw()
        except NotImplementedError:
            drawn = None
        except Exception as error:
            raise blame(_RENDER_FAILED, "The env's render()", error) from None
        return _as_rgb(drawn)

    def close(self) -> None:
        if self._view:
            self._view.close()
        if self._renderer:
            self._renderer.close()
        self.env.close()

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


def _as_rgb(drawn: Any) -> np.ndarray:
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


class FrameRecorder(gym.Wrapper):
    """Keeps evenly spaced frames of the latest episode. Set `expected_length` before the reset."""

    def __init__(self, camera: Camera) -> None:
        super().__init__(camera.env)
        self._camera = camera
        self.expected_length = 1
        self._frames: dict[int, Image.Image] = {}
        self._steps, self._stride = 0, 1

    def reset(self, **options: Any) -> Any:
        returned = self.env.reset(**options)
        wanted = min(self._seconds(self.expected_length) * _FPS, MOST_FRAMES)
        self._stride = max(int(self.expected_length / wanted), math.ceil(self.expected_length / (MOST_FRAMES - 1)))
        self._frames, self._steps = {}, 0
        self._capture()
        return returned

    def step(self, action: Any) -> Any:
        returned = self.env.step(action)
        self._steps += 1
        if self._steps > self._stride * (MOST_FRAMES - 1):
            self._stride *= 2
            self._frames = {step: frame for step, frame in self._frames.items() if step % self._stride == 0}
        if self._steps % self._stride == 0:
            self._capture()
        return returned

    def save(self, video: Path, sheet: Path) -> float:
        """Write the episode that has just ended. Returns the video's seconds."""
        if self._steps not in self._frames:
            self._capture()
        seconds = self._seconds(self._steps)
        _write_video(list(self._frames.values()), seconds, video)
        _contact_sheet(self._frames).save(sheet, quality=80)
        return seconds

    def close(self) -> None:
        self._camera.close()

    def _seconds(self, steps: int) -> float:
        return round(min(max(steps / self._camera.steps_per_second, _SHORTEST), LONGEST), 3)

    def _capture(self) -> None:
        frame = Image.fromarray(self._camera.frame())
        size = self._frames[0].size if self._frames else _video_size(*frame.size)
        how = Image.Resampling.NEAREST if size[0] > frame.width else Image.Resampling.BILINEAR
        self._frames[self._steps] = frame if frame.size == size else frame.resize(size, how)


def _video_size(width: int, height: int) -> tuple[int, int]:
    """A size that is easy to see and cheap to store. H.264 needs even sides."""
    side = max(width, height)
    scale = min(math.ceil(_SMALLEST_SIDE / side), _LARGEST_SIDE / side)
    return max(int(width * scale) // 2 * 2, 2), max(int(height * scale) // 2 * 2, 2)


def _write_video(frames: list[Image.Image], seconds: float, path: Path) -> None:
    """H.264 in yuv420p, which every browser plays."""
    width, height = frames[0].size
    source = f"-f rawvideo -pix_fmt rgb24 -s {width}x{height} -framerate {len(frames)}000/{round(seconds * 1000)} -i -"
    # Frequent key frames keep scrubbing quick.
    target = "-c:v libx264 -preset veryfast -crf 28 -g 40 -pix_fmt yuv420p -threads 1 -movflags +faststart"
    try:
        import imageio_ffmpeg  # type: ignore[import-untyped,unused-ignore]  # A `sandbox.python` may lack it.

        ffmpeg = imageio_ffmpeg.get_ffmpeg_exe()
    except (ImportError, RuntimeError):
        raise InputError(_RENDER_FAILED, "There is no ffmpeg. Install it: pip install imageio-ffmpeg") from None
    command = [ffmpeg, "-y", "-loglevel", "error", *source.split(), *target.split(), str(path)]
    try:
        # A file, since `subprocess` feeds a pipe a few kilobytes at a time.
        with tempfile.TemporaryFile() as raw:
            raw.writelines(frame.tobytes() for frame in frames)
            raw.seek(0)
            subprocess.run(command, stdin=raw, capture_output=True, check=True)
    except (subprocess.CalledProcessError, OSError) as error:
        said = getattr(error, "stderr", b"").decode(errors="replace").strip()[-300:]
        raise InputError(_RENDER_FAILED, f"ffmpeg failed: {said or error}") from None


def _contact_sheet(frames: dict[int, Image.Image]) -> Image.Image:
    """A few frames from the first to the last, in reading order, each marked with its step."""
    steps = list(frames)
    shown = [steps[at] for at in evenly(len(steps), _SHEET_FRAMES)]
    wide, high = frames[0].size
    columns = 2 if wide > 2 * high else 4
    width = min(_SHEET_WIDTH // columns, wide)
    height = max(high * width // wide, 1)
    sheet = Image.new("RGB", (columns * (width + 2) - 2, math.ceil(len(shown) / columns) * (height + 2) - 2), "white")
    pen, font = ImageDraw.Draw(sheet), ImageFont.load_default(14)
    for at, step in enumerate(shown):
        left, top = at % columns * (width + 2), at // columns * (height + 2)
        sheet.paste(frames[step].resize((width, height), Image.Resampling.LANCZOS), (left, top))
        pen.text((left + 5, top + 3), f"step {step}", "white", font, stroke_width=2, stroke_fill="black")
    return sheet
