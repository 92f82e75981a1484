"""The worker's job that plays a candidate's stored episodes again, for videos, contact sheets and series."""

import gc
import math
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from ..data import episodes as store
from ..data.episodes import Episode, rescore
from ..data.policy import NumpyPolicy
from ..envs.generic import GenericSim
from ..envs.loading import Loader
from ..envs.seeding import seed_globals
from ..envs.task_env import TaskEnv, play
from ..errors import InputError, RewardFault
from ..reward.program import Terms
from ..reward.sandbox import GuardedReward
from ..rl.evaluation import evaluate_policies
from ..runs.clips import KINDS, Kind
from ..runs.layout import EPISODES, POLICY
from ..task.settings import Task, replays
from ..workers.job import Context, job
from .render import CANNOT_RENDER, INSTALL_GL, RENDER_FAILED, BackendOnImport, Camera

FPS = 20
MOST_FRAMES = 240
# An episode plays at its true pace if that takes between these many seconds.
SHORTEST, LONGEST = 2.0, 20.0
SMALLEST_SIDE, LARGEST_SIDE = 256, 640
SHEET_FRAMES, SHEET_WIDTH = 8, 1280
MOST_SAMPLES = 300
MOST_FIELDS = 12
# One long vector must not crowd out the fields after it.
FIRST_ENTRIES = 3
_DULL = {"step", "horizon", "dt", "terminated", "truncated"}
# Adapters agree with the real env far more closely than this, until chaos takes over.
TOLERANCE = 1e-4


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


def series_of(episode: Episode, source: str | None, named: Sequence[str], beat: Callable[[], None]) -> dict[str, Any]:
    """The `steps`, `terms` and `fields` of a clip. `named` are the user's own fields."""
    steps = np.unique(np.linspace(1, len(episode), MOST_SAMPLES).round().astype(int))
    terms, reads = _paid(episode, source, beat)
    # A term is averaged since the sample before, or a bonus that is paid once would fall between two.
    starts = np.append(0, steps[:-1])
    means = {name: np.add.reduceat(values, starts) / (steps - starts) for name, values in terms.items()}
    fields = _scalars(episode, [*named, *reads, *episode.rows])
    return {
        "steps": steps.tolist(),
        "terms": {name: list(map(short, values)) for name, values in means.items()},
        "fields": {name: list(map(short, values[steps])) for name, values in fields.items()},
    }


def short(value: float | None) -> float | None:
    """Five significant digits. JSON has no NaN or infinity."""
    return float(f"{float(value):.5g}") if value is not None and math.isfinite(value) else None


def _paid(episode: Episode, source: str | None, beat: Callable[[], None]) -> tuple[Terms, list[str]]:
    """The reward's terms and the fields that it reads. A reward that breaks here still gets its video."""
    if source is None:
        return {}, []
    try:
        reward = GuardedReward(source, list(episode.rows))
        return rescore(reward, [episode], reward.reads, beat)[0], reward.reads
    except RewardFault:
        return {}, []


def _scalars(episode: Episode, names: Sequence[str]) -> dict[str, np.ndarray]:
    first: dict[str, np.ndarray] = {}
    later: dict[str, np.ndarray] = {}
    for name in (name for name in dict.fromkeys(names) if name in episode.rows and name not in _DULL):
        rows = episode.rows[name]
        if rows.ndim == 1:
            first[name] = rows
        for at in range(min(rows.shape[1], MOST_FIELDS) if rows.ndim == 2 else 0):
            (first if at < FIRST_ENTRIES else later)[f"{name}[{at}]"] = rows[:, at]
    return dict(list({**first, **later}.items())[:MOST_FIELDS])


class _Take(NamedTuple):
    """An episode as it was filmed. Its files in the job's folder are named `stem`."""

    episode: Episode
    stem: str | None = None
    seconds: float | None = None
    replayed: bool = True


class _Differs(Exception):
    """The env is not playing the stored episode."""


@job("driver")
def film(context: Context, task: Task, source: str, fault: str | None = None) -> dict[str, Any]:
    """Clips of the reward `source`. Given a `fault`, or on meeting one, only the stored episodes' series.

    `retry` says whether another try might give videos.
    """
    retry = fault is not None
    stored = _chosen(store.load(context.inputs[EPISODES]))
    takes = [_Take(episode) for episode in stored]
    with np.errstate(all="ignore"):
        if not replays(task):
            fault = f"{task.train.sim} cannot replay a stored episode, so there are no videos here. Use its own viewer."
        elif fault is None:
            gl = _go_headless()
            try:
                takes = _shoot(task, stored, context)
            except InputError as error:
                fault, retry = _explain(error, gl), error.code != CANNOT_RENDER
        # Episodes that were played afresh have outcomes of their own, and so an order of their own.
        takes.sort(key=lambda take: take.episode.outcome.merit, reverse=True)
        clips = [
            {**_label(kind, take, context), **series_of(take.episode, source, list(task.fields), context.beat)}
            for kind, take in zip(_kinds(len(takes)), takes, strict=True)
        ]
    # A simulator that the env's copies share may keep what this one left in it.
    context.retire = task.train.sim == "processes"
    return {"clips": clips, "why_no_video": fault, "retry": retry}


def _chosen(ranked: Sequence[Episode]) -> list[Episode]:
    return [ranked[at] for at in sorted({0, len(ranked) // 2, len(ranked) - 1})]


def _kinds(count: int) -> Sequence[Kind]:
    return KINDS if count == len(KINDS) else KINDS[::2][:count]


@cache
def _go_headless() -> BackendOnImport:
    """Set this process up to draw without a display, before it loads any env."""
    os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
    # Not `dummy`, under which highway-env draws nothing.
    os.environ["SDL_VIDEODRIVER"] = "offscreen"
    os.environ["MPLBACKEND"] = "agg"
    # Mesa would start a thread for each core, in each worker.
    os.environ.setdefault("LP_NUM_THREADS", "0")
    sys.meta_path.insert(0, hook := BackendOnImport())
    return hook


def _explain(error: InputError, gl: BackendOnImport) -> str:
    if error.code != CANNOT_RENDER and gl.failed:
        return f"MuJoCo found no working OpenGL, or MUJOCO_GL turns it off. {INSTALL_GL}."
    return " ".join(error.message.split())


def _shoot(task: Task, stored: Sequence[Episode], context: Context) -> list[_Take]:
    # An earlier env's GL objects must not be collected while this one's context is current.
    gc.collect()
    loader = Loader(task)
    reel = Reel(Camera(loader.env_factory()))
    takes = []
    with closing(GenericSim.of(task, loader, [reel])) as sim:
        task_env = TaskEnv(task, sim, loader)
        for number, episode in enumerate(stored):
            reel.expected = len(episode)
            seed_globals(episode.seed)
            played = replayed = _replay(task_env, episode, context)
            if played is None:
                policy = NumpyPolicy.load(context.inputs[POLICY]), [episode.seed]
                played = evaluate_policies(task_env, [policy], task_env.num_envs, context.beat)[0][0]
            seconds = reel.save(context.out / f"{number}.mp4", context.out / f"{number}.jpg")
            takes.append(_Take(played, str(number), seconds, replayed is not None))
    return takes


def _replay(task_env: TaskEnv, stored: Episode, context: Context) -> Episode | None:
    """What the stored seed and actions give, if that is the stored episode."""
    actions = stored.rows["action"].reshape(len(stored) + 1, -1).astype(task_env.actions.idle.dtype)

    def player(_: np.ndarray, steps: np.ndarray, __: np.ndarray) -> np.ndarray:
        if steps[0] == len(stored) or (steps[0] == 1 and not _agree(vars(task_env.state), stored, slice(1, 2))):
            raise _Differs
        return actions[steps + 1]

    try:
        played = play(task_env, [stored.seed], player, stored.source, context.beat)[0]
    except _Differs:
        return None
    same = played.outcome.ending == stored.outcome.ending and _agree(played.rows, stored, slice(None))
    return played if same else None


def _agree(rows: dict[str, np.ndarray], stored: Episode, span: slice) -> bool:
    """Whether `rows` are this `span` of the stored episode."""
    pairs = ((rows[name], stored.rows[name][span]) for name in rows.keys() & stored.rows.keys())
    return all(a.shape == b.shape and np.allclose(a, b, TOLERANCE, TOLERANCE, equal_nan=True) for a, b in pairs)


def _label(kind: Kind, take: _Take, context: Context) -> dict[str, Any]:
    """The figures of the episode that was filmed, and its files under their final names."""

    def named(suffix: str) -> str | None:
        return take.stem and (context.out / f"{take.stem}{suffix}").rename(context.out / f"{kind}{suffix}").name

    outcome = take.episode.outcome
    return {
        "kind": kind,
        "video": named(".mp4"),
        "sheet": named(".jpg"),
        "seconds": take.seconds,
        "length": outcome.length,
        "success": outcome.success,
        "score": short(outcome.score),
        "ending": outcome.ending,
        "replayed": take.replayed,
    }
