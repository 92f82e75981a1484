"""The worker's side of clips: a candidate's stored episodes, played again in the real env."""

import gc
import os
import sys
from collections.abc import Sequence
from contextlib import closing
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from ..core import episodes as store
from ..core.episodes import Episode
from ..core.errors import InputError
from ..core.policy import Network
from ..core.references import replays
from ..core.task import Task
from ..envs.camera import CANNOT_RENDER, Camera
from ..envs.generators import seed_globals
from ..envs.generic import GenericSim
from ..envs.gl import INSTALL_GL, BackendOnImport
from ..envs.loading import Loader
from ..envs.play import play
from ..envs.world import World
from ..runs.clips import KINDS, Kind
from ..runs.layout import EPISODES, POLICY
from ..workers.job import Context, job
from .evaluation import evaluate
from .reel import Reel
from .series import series_of, short

# Adapters agree with the real env far more closely than this, until chaos takes over.
TOLERANCE = 1e-4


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
        world = World(task, sim, loader)
        for number, episode in enumerate(stored):
            reel.expected = len(episode)
            seed_globals(episode.seed)
            played = replayed = _replay(world, episode, context)
            if played is None:
                played = evaluate(world, Network.load(context.inputs[POLICY]), [episode.seed], context.beat)[0]
            seconds = reel.save(context.out / f"{number}.mp4", context.out / f"{number}.jpg")
            takes.append(_Take(played, str(number), seconds, replayed is not None))
    return takes


def _replay(world: World, stored: Episode, context: Context) -> Episode | None:
    """What the stored seed and actions give, if that is the stored episode."""
    actions = stored.rows["action"].reshape(len(stored) + 1, -1).astype(world.actions.idle.dtype)

    def player(_: np.ndarray, steps: np.ndarray, __: np.ndarray) -> np.ndarray:
        if steps[0] == len(stored) or (steps[0] == 1 and not _agree(vars(world.state), stored, slice(1, 2))):
            raise _Differs
        return actions[steps + 1]

    try:
        played = play(world, [stored.seed], player, stored.source, context.beat)[0]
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
