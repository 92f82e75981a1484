"""How fast this machine trains on a task, how long a search would take at that pace, and what fits in `--minutes`."""

import bisect
import math
import time
from dataclasses import dataclass, replace
from functools import partial
from statistics import fmean
from typing import Any

from ..critic.guide import likely_steps
from ..data.description import Description, holdout_episodes, selection_episodes
from ..files import short_hash
from ..rl.config import can_pause, settings_for, trained_by, trainers_of, trains_together
from ..rl.hyperparameters import LATE_EVALUATION_SHARE
from ..rl.jobs import time_training
from ..task.settings import Task
from ..waiting import side_by_side
from ..workers.job import Job
from .budget import Case, as_planned, confirming_trainings, planned_rungs
from .jobs import JobClient

# A candidate's own code, its checks and its analysis, beside training on a trivial reward.
_REWARD_OVERHEAD = 1.12
# The budgets that `--minutes` can become.
_BUDGETS = [digits * 10**power for power in range(2, 9) for digits in range(10, 100)]


@dataclass(frozen=True)
class Pace:
    """Measured wall seconds: to start and probe, to set a stage up, and to train and evaluate for one step.

    In a population, each member after the first adds the share `each_more` to that time. `confirming` is the pace
    of `search.confirm_with`. The task is `unsolved` if it has no guide, and needs one: it is guided, or exploration
    found no success.
    """

    env: Description
    start_up: float
    setup: float
    training: float
    evaluation: float
    each_more: float | None = None
    confirming: "Pace | None" = None
    unsolved: bool = False

    def stage_seconds(self, task: Task, share: float) -> float:
        steps = share * task.train.budget
        evaluated = max(
            LATE_EVALUATION_SHARE * steps * can_pause(self.env.task), selection_episodes(task) * self._length
        )
        return (self.setup + steps * self.training + evaluated * self.evaluation) * _REWARD_OVERHEAD

    def seeds_seconds(self, task: Task, seeds: int, workers: int) -> float:
        return self._turns(seeds, workers) * (self.stage_seconds(task, 1.0) + self._holdout(task))

    def search_seconds(self, task: Task, workers: int, more_trainings: int = 0, case: Case = "likely") -> float:
        confirming = as_planned(replace(task, train=settings_for(task, trainers_of(task)[-1])), case)
        search = (task := as_planned(task, case)).search
        each_round = sum(
            self._turns(count, workers) * self.stage_seconds(task, share) for count, share in planned_rungs(search)
        )
        each_round += self._turns(planned_rungs(search)[-1][0], workers) * self._holdout(task)
        each_round += self.seeds_seconds(task, search.retrials, workers) if search.retrials else 0.0
        tuning = self._turns(search.tune + 1, workers) * self.stage_seconds(task, search.tune_share)
        tuning = tuning + self.stage_seconds(task, 1.0) if search.tune else 0.0
        more = self.seeds_seconds(task, more_trainings, workers) if more_trainings else 0.0
        confirmation = (self.confirming or self).seeds_seconds(confirming, confirming_trainings(confirming), workers)
        return search.rounds * each_round + tuning + more + confirmation

    def guide_seconds(self, task: Task) -> float:
        return (self.setup + likely_steps(task) * self.evaluation) * _REWARD_OVERHEAD

    def _holdout(self, task: Task) -> float:
        return holdout_episodes(task) * self._length * self.evaluation

    def _turns(self, count: int, workers: int) -> float:
        """How many times as long as one training `count` of them take."""
        return math.ceil(count / workers) if self.each_more is None else 1 + self.each_more * (count - 1)

    @property
    def _length(self) -> float:
        # Trained episodes may be far shorter or far longer than random ones.
        return math.sqrt(self.env.random.length * (self.env.task.horizon or 1))


def time_trainers(jobs: JobClient, env: Description, began: float) -> Pace:
    """All since `began` but the timing itself counts as the start."""
    pace, *others = (_pace_of(jobs, trained_by(env, trainer), began) for trainer in trainers_of(env.task))
    return replace(pace, confirming=others[0] if others else None)


def steps_for_minutes(jobs: JobClient, given: Task, more_trainings: int) -> int:
    """The cap at which the search would take `search.minutes` if no training ended sooner.

    A small budget is learned from more often, which makes its steps slower, so it is timed again.
    """
    env, task = jobs.env, jobs.env.task
    steps = _fitting_steps(time_trainers(jobs, env, time.monotonic()), task, jobs.pool.size, more_trainings)
    if steps < task.train.usual_steps and can_pause(task):
        pace = time_trainers(jobs, replace(env, task=task.updated("train", max_steps=steps)), time.monotonic())
        steps = _fitting_steps(pace, task, jobs.pool.size, more_trainings)
    return min(steps, given.train.max_steps or steps)


def _fitting_steps(pace: Pace, task: Task, workers: int, more_trainings: int) -> int:
    def minutes(steps: int) -> float:
        return pace.search_seconds(task.updated("train", steps=steps), workers, more_trainings) / 60

    return _BUDGETS[max(bisect.bisect(_BUDGETS, task.search.minutes or 0.0, key=minutes) - 1, 0)]


def _pace_of(jobs: JobClient, env: Description, began: float) -> Pace:
    together = trains_together(env.task)
    paces = _time_training(jobs, env, 1 if together else jobs.pool.size, 1)
    start_up = time.monotonic() - began - max(pace["seconds"] for pace in paces)
    setup, training, evaluation = (fmean(pace[key] for pace in paces) for key in ("setup", "training", "evaluation"))
    pace = Pace(env, start_up, setup, training, evaluation)
    if not together:
        return pace
    members = max(env.task.search.candidates, 2)
    (crowded,) = _time_training(jobs, env, 1, members)
    return replace(pace, each_more=max(crowded["training"] / pace.training - 1, 0.0) / (members - 1))


def _time_training(jobs: JobClient, env: Description, workers: int, members: int) -> list[dict[str, Any]]:
    """The pace of each of `workers` while all are busy."""
    name = f"pace-{short_hash(env.task.train.trainer, 6)}-{members}"
    timings = [Job(time_training(env, members), jobs.paths.job(f"{name}-{n}")) for n in range(workers)]
    return list(side_by_side(jobs.threads, partial(jobs.require, "Timing the training"), timings))
