"""The job behind `init`: what an env offers to a task file, as far as some seconds of play show."""

import time
from collections import Counter
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import count
from typing import Any

import numpy as np

from ..data.description import Limit, SourceRange, Survey
from ..envs.generic import GenericSim
from ..envs.loading import Loader
from ..envs.make import complete_task, make_task_env
from ..envs.spaces import Actions
from ..envs.task_env import TaskEnv
from ..envs.vector_probe import is_vector
from ..errors import InputError
from ..status import heartbeat
from ..task.settings import EpisodeRules, Measure, Task, suite_of
from ..workers.job import Context, job
from .sources import Recording, suite_sources

# Of CPU time, so that a busy machine sees as much. An env that mostly waits gets twice as long by the clock.
SECONDS = 10.0
_SLOW_CPU_SECONDS, _SLOW_SECONDS = 0.0007, 0.02
_GUESSED_HORIZON = 200
_FEWEST_STEPS, _MOST_STEPS, _LONGEST_EPISODE = 400, 12_000, 4000
# Episodes of one step, which show what a reset draws.
_STARTS = 12
# For each kind of play, the chance at each step of a new random action, and whether that is then held.
_KINDS = {"random": (1.0, False), "idle": (0.0, False), "gentle": (0.1, False), "held": (0.05, True)}
# A longer episode would show that terminations at one step are no time limit, so many are played.
_ENOUGH_TRUNCATIONS, _ENOUGH_TERMINATIONS, _MOST_LOST = 3, 24, 20
# An odd count, which few other axes have.
_SUITE_ENVS, _SUITE_STEPS = 11, 40


@job("sim")
def survey(context: Context, task: Task, seconds: float = SECONDS) -> Survey:
    """The horizon, the fields that need no naming, and each number in `info` and on the env, by its expression."""
    task = replace(task, fields={}, measure=Measure(), rules={}, episode=EpisodeRules()).updated("train", observe=[])
    if suite_of(task) or is_vector(task):
        return _survey_batch(task, seconds)
    with closing(play := _Play(task, seconds)):
        play.run()
    horizon, limit = play.time_limit()
    # Whether copies disturb one another is for the probe to test. Here there is only one.
    task = complete_task(replace(task, horizon=horizon), test_copies=False)
    with make_task_env(task, 1) as task_env:
        task_env.reset([0])
        found = _described(task_env, limit, play.recording.sources())
    cpu, wall = (play.stepping / max(play.steps, 1)).tolist()
    slow = cpu > _SLOW_CPU_SECONDS or wall > _SLOW_SECONDS
    return replace(found, mujoco=list(task_env.sim.fields), slow=slow, step_seconds=wall)


def _survey_batch(task: Task, seconds: float) -> Survey:
    limit: Limit = "truncated"
    try:
        task = complete_task(task)
    except InputError as error:
        if error.code != "no-horizon":
            raise
        task, limit = complete_task(replace(task, horizon=_GUESSED_HORIZON)), "none"
    with make_task_env(task, _SUITE_ENVS) as task_env:
        task_env.reset(range(task_env.num_envs))
        return _described(task_env, limit, suite_sources(task_env, _SUITE_STEPS, seconds))


def _described(task_env: TaskEnv, limit: Limit, sources: dict[str, SourceRange]) -> Survey:
    return Survey(
        sim=task_env.task.train.sim,
        horizon=task_env.horizon,
        limit=limit,
        observation_space=str(task_env.sim.observation_space),
        action_space=str(task_env.sim.action_space),
        images=bool(task_env.images),
        masked=task_env.task.probed.masked,
        fields={field.name: list(field.shape) for field in task_env.fields},
        sources=sources,
    )


def _clocks() -> np.ndarray:
    return np.array([time.process_time(), time.monotonic()])


@dataclass(frozen=True)
class _End:
    """How an episode of one `kind` of play stopped. With neither flag, it was left unfinished."""

    kind: str
    length: int
    terminated: bool = False
    truncated: bool = False


class _Play:
    """Plays episodes of several kinds in the real env, until they show its time limit or the time is up."""

    def __init__(self, task: Task, seconds: float) -> None:
        env = Loader(task).env_factory()()
        self._sim, self._seconds = GenericSim([env], tolerant=True), seconds
        self._actions, self._rng = Actions(self._sim.action_space), np.random.default_rng(0)
        self._declared = task.horizon or self._sim.time_limit
        self._ends: list[_End] = []
        self._seeds, self._lost, self._cut_short = count(), 0, False
        self.recording, self.steps, self.stepping = Recording(env.unwrapped), 0, np.zeros(2)
        self._began = _clocks()

    def close(self) -> None:
        self._sim.close()

    def run(self) -> None:
        for start in range(_STARTS):
            if start < 2 or self._spent() < self._seconds / 5:
                self._episode("random", 1)
        while not self._is_enough():
            kind = list(_KINDS)[len(self._ends) % len(_KINDS)]
            if end := self._episode(kind, min(self._declared or _MOST_STEPS, _LONGEST_EPISODE)):
                self._ends.append(end)
            self._cut_short = self._spent() > self._seconds

    def _spent(self) -> float:
        cpu, wall = _clocks() - self._began
        return float(max(cpu, wall / 2))

    def time_limit(self) -> tuple[int, Limit]:
        longest = max((end.length for end in self._ends), default=0)
        if self._terminates_on_time():
            # An episode of one step has nothing to bootstrap from.
            return longest, "terminated" if longest > 1 else "truncated"
        if self._truncates_on_time():
            return longest, "truncated"
        if self._declared:
            return self._declared, "truncated"
        if self._cut_short and self._truncates_on_time(fewest=1):
            return longest, "likely"
        return _GUESSED_HORIZON, "unseen" if self._cut_short else "none"

    def _longest(self) -> list[_End]:
        longest = max((end.length for end in self._ends), default=0)
        return [end for end in self._ends if end.length == longest]

    def _truncates_on_time(self, fewest: int = _ENOUGH_TRUNCATIONS) -> bool:
        """An env may also truncate on leaving its bounds, so most truncations must be at one step, the last."""
        cut = [end for end in self._longest() if end.truncated]
        usual = 2 * len(cut) > sum(end.truncated for end in self._ends)
        return len(cut) >= fewest and usual and (not self._declared or len({end.kind for end in cut}) > 1)

    def _terminates_on_time(self) -> bool:
        """Whether no episode passes one step, and most kinds of play mostly terminate just there."""
        longest, played = self._longest(), Counter(end.kind for end in self._ends if end.terminated or end.truncated)
        there = Counter(end.kind for end in longest if end.terminated)
        agreeing = [kind for kind in there if 2 * there[kind] >= played[kind]]
        return all(end.terminated for end in longest) and len(agreeing) >= max(min(len(played), 3), 2)

    def _is_enough(self) -> bool:
        if self._cut_short or self.steps >= _MOST_STEPS or self._lost >= _MOST_LOST:
            return True
        longest = self._longest()
        if self.steps < _FEWEST_STEPS or not longest:
            return False
        if all(end.terminated for end in longest):
            # Where episodes end early, a longer one shows nothing that a declared limit does not.
            return len(self._ends) >= _ENOUGH_TERMINATIONS and bool(self._declared or self._terminates_on_time())
        return longest[0].length in (self._declared, _LONGEST_EPISODE) or self._truncates_on_time()

    def _episode(self, kind: str, most_steps: int) -> _End | None:
        """None if the env raised or diverged. The probe reports that if it is frequent."""
        sim, (chance, holds) = self._sim, _KINDS[kind]
        sim.reset(np.arange(1), [next(self._seeds)])
        self.recording.restart()
        action: Any = None
        for length in count(1):
            if self._rng.random() < chance or (holds and action is None):
                action = self._actions.sample(self._rng, 1, sim.masks)
            elif not holds:
                action = self._actions.idle[None]
            if (stepped := self._step(action)) is None:
                self._lost += 1
                return None
            end = _End(kind, length, bool(stepped.terminated[0]), bool(stepped.truncated[0]))
            over = end.terminated or end.truncated or length >= most_steps or self._spent() > self._seconds
            looks = self.steps <= _FEWEST_STEPS or not self.steps % 10 or over
            self.recording.add(float(stepped.native_reward[0]), sim.returned[0][1] if looks else None)
            if over:
                break
        return end

    def _step(self, action: np.ndarray) -> Any:
        began = _clocks()
        try:
            stepped = self._sim.step(action)
        except InputError as error:
            if error.code != "diverged":
                raise
            return None
        self.steps, self.stepping = self.steps + 1, self.stepping + _clocks() - began
        heartbeat(self.steps)
        return None if stepped.reading.lost else stepped
