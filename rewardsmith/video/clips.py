"""Making candidates' clips: a job plays their stored episodes again, for videos, contact sheets and time series.

Filming has workers of its own, so that GL never enters one that trains.
"""

import gc
import hashlib
import math
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..data.episodes import Episode, load, rescore
from ..data.policy import NumpyPolicy
from ..envs.generic import GenericSim
from ..envs.loading import Loader
from ..envs.play import play
from ..envs.seeding import seed_globals
from ..envs.task_env import TaskEnv
from ..errors import InputError, RewardFault, RewardsmithError
from ..reward.sandbox import GuardedReward
from ..rl.evaluation import evaluate_policies
from ..runs.clips import KINDS, Clip, Kind, read_clips
from ..runs.folder import Candidate
from ..runs.layout import EPISODES, POLICY, RESULT, Layout
from ..task.settings import Task, replays
from ..waiting import result_of
from ..workers.job import Context, Job, JobFailed, Profile, job
from ..workers.pool import Pool
from ..workers.results import Scratch, store, stored
from .render import CANNOT_RENDER, INSTALL_GL, Camera, FrameRecorder, go_headless

MOST_SAMPLES, _MOST_FIELDS = 300, 12
# So many entries of each vector are plotted first, so that a long one does not crowd out the fields after it.
_FIRST_ENTRIES = 3
_NOT_PLOTTED = {"step", "horizon", "dt", "terminated", "truncated"}
# Adapters agree with the real env far more closely than this, until chaos takes over.
_TOLERANCE = 1e-4


def make_clips(paths: Layout, task: Task, candidates: Sequence[Candidate], say: Callable[[str], None]) -> list[str]:
    """Store the clips that are missing, and return a line for each kind of fault. `task` must have been probed.

    It takes no lock: each file is made in a scratch folder, and then moved to its place.
    """
    marks = {c.id: _mark(paths, c) for c in candidates}
    due = {c.id: c for c in candidates if marks[c.id] and not _is_done(paths, c.id, marks[c.id])}
    if not due:
        return []
    say(f"Filming {', '.join(due)}")
    faults = []
    with ExitStack() as stack:
        try:
            scratch = Scratch(paths.scratch)
        except InputError as error:
            return [f"No clips were made. {error.message}"]
        stack.callback(scratch.remove)
        threads = stack.enter_context(ThreadPoolExecutor(len(due)))
        workers = stack.enter_context(Pool(task.search.workers, Profile.of(task), scratch.path))
        made = {id: scratch.path / "clips" / id for id in due}
        filming = {id: threads.submit(_film, workers, paths, task, c, made[id]) for id, c in due.items()}
        for id in due:
            try:
                result = result_of(filming[id])
                _publish({**result, "made_from": marks[id]}, made[id], paths.clips(id))
            except (JobFailed, RewardsmithError, OSError) as error:
                faults.append(f"{id} could not be filmed. {_gist(error)}")
                continue
            if result["retry"]:
                why = result["why_no_video"].rstrip(".")
                faults.append(f"Videos could not be made. {why}. `rewardsmith clips RUN` tries again.")
    return list(dict.fromkeys(faults))


def _mark(paths: Layout, candidate: Candidate) -> str | None:
    """A digest of what the clips are made from. None if the candidate has no stored episodes."""
    if candidate.stage is None:
        return None
    try:
        with (paths.root / candidate.stage / EPISODES).open("rb") as file:
            digest = hashlib.file_digest(file, "sha256")
    except OSError:
        return None
    digest.update((candidate.code or "").encode())
    return digest.hexdigest()[:16]


def _is_done(paths: Layout, id: str, mark: str | None) -> bool:
    with suppress(InputError):
        result, found = stored(paths.clips(id)), read_clips(paths.root, id)
        if result and found and result.get("made_from") == mark and not result.get("retry"):
            return bool(found.why_no_video) or all(clip.video and clip.sheet for clip in found.clips)
    return False


def _film(workers: Pool, paths: Layout, task: Task, candidate: Candidate, into: Path) -> dict[str, Any]:
    """A renderer can take its worker with it. The series need no env, so a second job still gives those."""
    source = candidate.code or ""
    inputs = {name: paths.root / (candidate.stage or "") / name for name in (EPISODES, POLICY)}
    try:
        return result_of(workers.submit(Job(record_clips(task, source), into, inputs)))
    except (JobFailed, RewardsmithError) as error:
        call = record_clips(task, source, f"Rendering failed. {_gist(error)}")
        return result_of(workers.submit(Job(call, into, inputs)))


def _publish(result: dict[str, Any], made: Path, folder: Path) -> None:
    (made / RESULT).unlink()
    # Into a folder that exists, files move one by one, which two processes may do at once.
    folder.mkdir(parents=True, exist_ok=True)
    store(result, made, folder)


def _gist(error: BaseException) -> str:
    """One line, with nothing in it that differs between two cases of the same crash."""
    lines = str(error).partition(" Its last output:")[0].strip().splitlines()
    return lines[-1] if lines else type(error).__name__


@dataclass(frozen=True)
class RecordedClip(Clip):
    """Unless `replayed`, the env did not repeat the stored episode, and the policy played its seed again."""

    replayed: bool


@dataclass(frozen=True)
class RecordedClips:
    """`retry` says whether another try might give videos."""

    clips: list[RecordedClip]
    why_no_video: str | None
    retry: bool


class _Differs(Exception):
    """The env is not playing the stored episode."""


class _Recording(NamedTuple):
    """An episode as it was played. If it has a video, its files in the job's folder are named `stem`."""

    episode: Episode
    stem: str | None = None
    seconds: float | None = None
    replayed: bool = True


@job("sim")
def record_clips(context: Context, task: Task, source: str, fault: str | None = None) -> RecordedClips:
    """The best, a typical and the worst episode of the reward `source`. After a `fault`, only their time series."""
    retry = fault is not None
    ranked = load(context.inputs[EPISODES])
    stored = [ranked[at] for at in sorted({0, len(ranked) // 2, len(ranked) - 1})]
    recordings = [_Recording(episode) for episode in stored]
    if not replays(task):
        fault = f"{task.train.sim} cannot replay a stored episode, so there are no videos here. Use its own viewer."
    elif fault is None:
        gl = go_headless()
        try:
            recordings = _record(task, stored, context)
        except InputError as error:
            fault, retry = " ".join(error.message.split()), error.code != CANNOT_RENDER
            if retry and gl.failed:
                fault = f"MuJoCo found no working OpenGL, or MUJOCO_GL turns it off. {INSTALL_GL}."
    # Episodes that were played afresh have outcomes of their own, and so an order of their own.
    recordings.sort(key=lambda recording: recording.episode.merit, reverse=True)
    kinds = KINDS if len(recordings) == len(KINDS) else KINDS[::2]
    clips = [_clip(kind, each, source, task, context) for kind, each in zip(kinds, recordings, strict=False)]
    # A simulator that the env's copies share may keep what this one left in it.
    context.retire = task.train.sim == "processes"
    return RecordedClips(clips, fault, retry)


def _record(task: Task, stored: Sequence[Episode], context: Context) -> list[_Recording]:
    # An earlier env's GL objects must not be collected while this one's context is current.
    gc.collect()
    loader = Loader(task)
    recorder = FrameRecorder(Camera(loader.env_factory()))
    recordings = []
    with closing(GenericSim.of(task, loader, [recorder])) as sim:
        task_env = TaskEnv(task, sim, loader)
        for number, episode in enumerate(stored):
            recorder.expected_length = len(episode)
            seed_globals(episode.seed)
            played = replayed = _replay(task_env, episode)
            if played is None and not context.inputs[POLICY].is_file():
                why = (
                    "The env did not repeat a stored episode from its seed, and its trainer left no policy.npz to play."
                )
                raise InputError(CANNOT_RENDER, why)
            if played is None:
                policy = NumpyPolicy.load(context.inputs[POLICY]), [episode.seed]
                played = evaluate_policies(task_env, [policy], task_env.num_envs)[0][0]
            seconds = recorder.save(context.out / f"{number}.mp4", context.out / f"{number}.jpg")
            recordings.append(_Recording(played, str(number), seconds, replayed is not None))
    return recordings


def _replay(task_env: TaskEnv, stored: Episode) -> Episode | None:
    """What the stored seed and actions give, if that is the stored episode."""
    actions = stored.rows["action"].reshape(len(stored) + 1, -1).astype(task_env.actions.idle.dtype)

    def player(_: np.ndarray, steps: np.ndarray, __: np.ndarray) -> np.ndarray:
        if steps[0] == len(stored) or (steps[0] == 1 and not _agree(vars(task_env.state), stored, slice(1, 2))):
            raise _Differs
        return actions[steps + 1]

    try:
        played = play(task_env, [stored.seed], player, stored.source)[0]
    except _Differs:
        return None
    same = played.outcome.ending == stored.outcome.ending and _agree(played.rows, stored, slice(None))
    return played if same else None


def _agree(rows: dict[str, np.ndarray], stored: Episode, span: slice) -> bool:
    """Whether `rows` are this `span` of the stored episode."""
    pairs = ((rows[name], stored.rows[name][span]) for name in rows.keys() & stored.rows.keys())
    return all(a.shape == b.shape and np.allclose(a, b, _TOLERANCE, _TOLERANCE, equal_nan=True) for a, b in pairs)


def _clip(kind: Kind, recording: _Recording, source: str, task: Task, context: Context) -> RecordedClip:
    """It gives the recording's files their final names."""

    def renamed(suffix: str) -> str | None:
        out, stem = context.out, recording.stem
        return stem and (out / f"{stem}{suffix}").rename(out / f"{kind}{suffix}").name

    outcome = recording.episode.outcome
    return RecordedClip(
        kind=kind,
        video=renamed(".mp4"),
        sheet=renamed(".jpg"),
        seconds=recording.seconds,
        length=outcome.length,
        success=outcome.success,
        score=_rounded(outcome.score),
        ending=outcome.ending,
        replayed=recording.replayed,
        **time_series(recording.episode, source, list(task.fields)),
    )


def time_series(episode: Episode, source: str, named: Sequence[str]) -> dict[str, Any]:
    """The `steps`, `terms` and `fields` of a clip. `named` are the user's own fields."""
    steps = np.unique(np.linspace(1, len(episode), MOST_SAMPLES).round().astype(int))
    try:
        reward = GuardedReward(source, list(episode.rows))
        terms, reads = rescore(reward, [episode], reward.reads)[0], reward.reads
    except RewardFault:  # A reward that breaks here still gets its video.
        terms, reads = {}, []
    # A term is averaged since the sample before, or a bonus that is paid once would fall between two.
    starts = np.append(0, steps[:-1])
    means = {name: np.add.reduceat(values, starts) / (steps - starts) for name, values in terms.items()}
    fields = _scalars(episode, [*named, *reads, *episode.rows])
    return {
        "steps": steps.tolist(),
        "terms": {name: list(map(_rounded, values)) for name, values in means.items()},
        "fields": {name: list(map(_rounded, values[steps])) for name, values in fields.items()},
    }


def _rounded(value: float | None) -> float | None:
    """Five significant digits. JSON has no NaN or infinity."""
    return float(f"{float(value):.5g}") if value is not None and math.isfinite(value) else None


def _scalars(episode: Episode, names: Sequence[str]) -> dict[str, np.ndarray]:
    """The first of the fields `names` that can be plotted, with a vector split into its entries."""
    first: dict[str, np.ndarray] = {}
    later: dict[str, np.ndarray] = {}
    for name in (name for name in dict.fromkeys(names) if name in episode.rows and name not in _NOT_PLOTTED):
        rows = episode.rows[name]
        if rows.ndim == 1:
            first[name] = rows
        for at in range(min(rows.shape[1], _MOST_FIELDS) if rows.ndim == 2 else 0):
            (first if at < _FIRST_ENTRIES else later)[f"{name}[{at}]"] = rows[:, at]
    return dict(list({**first, **later}.items())[:_MOST_FIELDS])
