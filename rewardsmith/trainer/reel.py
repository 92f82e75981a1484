"""The frames of one episode, and the video and contact sheet that are made of them."""

import math
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from ..core.errors import InputError
from ..envs.camera import RENDER_FAILED, Camera

FPS = 20
MOST_FRAMES = 240
# An episode plays at its true pace if that takes between these many seconds.
SHORTEST, LONGEST = 2.0, 20.0
SMALLEST_SIDE, LARGEST_SIDE = 256, 640
SHEET_FRAMES, SHEET_WIDTH = 8, 1280


class Reel(gym.Wrapper):
    """Keeps evenly spaced frames of the latest episode. Set `expected` to its likely length before the reset."""

    def __init__(self, camera: Camera) -> None:
        super().__init__(camera.env)
        self._camera = camera
        self.expected = 1
        self._frames: dict[int, Image.Image] = {}
        self._steps, self._stride = 0, 1

    def reset(self, **options: Any) -> Any:
        returned = self.env.reset(**options)
        wanted = min(self._seconds(self.expected) * FPS, MOST_FRAMES)
        self._stride = max(int(self.expected / wanted), math.ceil(self.expected / (MOST_FRAMES - 1)))
        self._frames, self._steps = {}, 0
        self._shoot()
        return returned

    def step(self, action: Any) -> Any:
        returned = self.env.step(action)
        self._steps += 1
        if self._steps > self._stride * (MOST_FRAMES - 1):
            self._stride *= 2
            self._frames = {step: frame for step, frame in self._frames.items() if step % self._stride == 0}
        if self._steps % self._stride == 0:
            self._shoot()
        return returned

    def save(self, video: Path, sheet: Path) -> float:
        """Write the episode that has just ended. Returns the video's seconds."""
        if self._steps not in self._frames:
            self._shoot()
        seconds = self._seconds(self._steps)
        write_video(list(self._frames.values()), seconds, video)
        contact_sheet(self._frames).save(sheet, quality=80)
        return seconds

    def close(self) -> None:
        self._camera.close()
        self.env.close()

    def _seconds(self, steps: int) -> float:
        return round(min(max(steps / self._camera.pace, SHORTEST), LONGEST), 3)

    def _shoot(self) -> None:
        frame = Image.fromarray(self._camera.frame())
        size = self._frames[0].size if self._frames else _fitted(*frame.size)
        how = Image.Resampling.NEAREST if size[0] > frame.width else Image.Resampling.BILINEAR
        self._frames[self._steps] = frame if frame.size == size else frame.resize(size, how)


def _fitted(width: int, height: int) -> tuple[int, int]:
    """A size that is easy to see and cheap to store. H.264 needs even sides."""
    side = max(width, height)
    scale = min(math.ceil(SMALLEST_SIDE / side), LARGEST_SIDE / side)
    return max(int(width * scale) // 2 * 2, 2), max(int(height * scale) // 2 * 2, 2)


def write_video(frames: list[Image.Image], seconds: float, path: Path) -> None:
    """H.264 in yuv420p, which every browser plays."""
    width, height = frames[0].size
    source = f"-f rawvideo -pix_fmt rgb24 -s {width}x{height} -framerate {len(frames)}000/{round(seconds * 1000)} -i -"
    # Frequent key frames keep scrubbing quick.
    target = "-c:v libx264 -preset veryfast -crf 28 -g 40 -pix_fmt yuv420p -threads 1 -movflags +faststart"
    command = [_ffmpeg(), "-y", "-loglevel", "error", *source.split(), *target.split(), str(path)]
    try:
        # A file, since `subprocess` feeds a pipe a few kilobytes at a time.
        with tempfile.TemporaryFile() as raw:
            raw.writelines(frame.tobytes() for frame in frames)
            raw.seek(0)
            subprocess.run(command, stdin=raw, capture_output=True, check=True)
    except (subprocess.CalledProcessError, OSError) as error:
        said = getattr(error, "stderr", b"").decode(errors="replace").strip()[-300:]
        raise InputError(RENDER_FAILED, f"ffmpeg failed: {said or error}") from None


def _ffmpeg() -> str:
    try:
        import imageio_ffmpeg  # type: ignore[import-untyped,import-not-found,unused-ignore]

        return imageio_ffmpeg.get_ffmpeg_exe()
    except (ImportError, RuntimeError):
        raise InputError(RENDER_FAILED, "There is no ffmpeg. Install it: pip install imageio-ffmpeg") from None


def contact_sheet(frames: dict[int, Image.Image]) -> Image.Image:
    """A few frames from the first to the last, in reading order, each marked with its step."""
    steps = list(frames)
    shown = [steps[at] for at in np.unique(np.linspace(0, len(steps) - 1, SHEET_FRAMES).round().astype(int))]
    wide, high = frames[0].size
    columns = 2 if wide > 2 * high else 4
    width = min(SHEET_WIDTH // columns, wide)
    height = max(high * width // wide, 1)
    sheet = Image.new("RGB", (columns * (width + 2) - 2, math.ceil(len(shown) / columns) * (height + 2) - 2), "white")
    pen, font = ImageDraw.Draw(sheet), ImageFont.load_default(14)
    for at, step in enumerate(shown):
        left, top = at % columns * (width + 2), at // columns * (height + 2)
        sheet.paste(frames[step].resize((width, height), Image.Resampling.LANCZOS), (left, top))
        pen.text((left + 5, top + 3), f"step {step}", "white", font, stroke_width=2, stroke_fill="black")
    return sheet
