"""What a search would take, from a short timed probe and no model call."""

import math
import time
from dataclasses import dataclass, replace
from functools import partial
from statistics import fmean
from typing import Any

from ..critic.guide import likely_steps
from ..data.description import Description, holdout_episodes, selection_episodes
from ..designer.llm import first_messages
from ..files import short_hash
from ..llm.cost import Prices
from ..llm.provider import DEFAULT_URLS, Endpoint, Usage, render
from ..prompts import Templates
from ..rl.config import can_pause, trained_by, trainers_of, trains_together
from ..rl.hyperparameters import LATE_EVALUATION_SHARE
from ..rl.jobs import time_training
from ..task.settings import Task
from ..workers.job import Job
from .context import templates_of
from .guide import PolicyGuide, asks_for_guide, guide_refusal, has_success, take_guide, take_policy
from .guided import require_kept
from .jobs import JobClient
from .parents import first_brief
from .scheduler import as_raced, confirming_trainings, planned_rungs, planned_steps

# Assumed, since no model is asked. Prompts are dense with numbers, which take more tokens than prose.
CHARACTERS_PER_TOKEN = 3.0
REPLY_TOKENS = 1500
PARENT_TOKENS = 2000
# A candidate's own code, its checks and its analysis, beside training on a trivial reward.
_REWARD_OVERHEAD = 1.12


@dataclass(frozen=True)
class Totals:
    """If no candidate or guide is refused, repaired or tied. `wall_seconds` leaves out waiting for a model."""

    workers: int
    wall_seconds: float
    env_steps: int
    llm_calls: int
    input_tokens: int
    output_tokens: int
    usd: float | None


@dataclass(frozen=True)
class Estimate(Totals):
    model: str | None
    sim: str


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
        steps = share * task.train.steps
        evaluated = max(
            LATE_EVALUATION_SHARE * steps * can_pause(self.env.task), selection_episodes(task) * self._length
        )
        return (self.setup + steps * self.training + evaluated * self.evaluation) * _REWARD_OVERHEAD

    def confirming_seconds(self, task: Task, workers: int) -> float:
        return (self.confirming or self).seeds_seconds(task, confirming_trainings(task), workers)

    def seeds_seconds(self, task: Task, seeds: int, workers: int) -> float:
        return self._turns(seeds, workers) * (self.stage_seconds(task, 1.0) + self._holdout(task))

    def search_seconds(self, task: Task, workers: int) -> float:
        search = as_raced(task)
        each_round = sum(
            self._turns(count, workers) * self.stage_seconds(task, share) for count, share in planned_rungs(search)
        )
        each_round += self._turns(planned_rungs(search)[-1][0], workers) * self._holdout(task)
        each_round += self.seeds_seconds(task, search.retrials, workers) if search.retrials else 0.0
        tuning = self._turns(search.tune + 1, workers) * self.stage_seconds(task, search.tune_share)
        tuning = tuning + self.stage_seconds(task, 1.0) if search.tune else 0.0
        return search.rounds * each_round + tuning + self.confirming_seconds(task, workers)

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


def measure_pace(jobs: JobClient, task: Task, guide: str | PolicyGuide | None = None) -> Pace:
    """The user's `guide` is played as part of the start."""
    began = time.monotonic()
    env = jobs.probe_for_training(task)
    if guide is not None:
        played, errors, *_ = take_guide(jobs, guide) if isinstance(guide, str) else take_policy(jobs, guide)
        if errors:
            raise guide_refusal(errors)
        require_kept(played, env)
    pace, *others = (_pace_of(jobs, trained_by(env, trainer), began) for trainer in trainers_of(task))
    unsolved = guide is None and (task.train.guided or not has_success(jobs.bank.values()))
    return replace(pace, confirming=others[0] if others else None, unsolved=unsolved)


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
    return list(jobs.threads.map(partial(jobs.require, "Timing the training"), timings))


def estimate_search(
    jobs: JobClient, task: Task, more_trainings: int = 0, guide: str | PolicyGuide | None = None
) -> Estimate:
    pace = measure_pace(jobs, task, guide)
    estimate = estimate_at(pace, jobs.pool.size, templates_of(task))
    seconds = pace.seeds_seconds(pace.env.task, more_trainings, jobs.pool.size) if more_trainings else 0.0
    steps = estimate.env_steps + more_trainings * task.train.steps
    return replace(estimate, wall_seconds=round(estimate.wall_seconds + seconds, 1), env_steps=steps)


def estimate_at(pace: Pace, workers: int, templates: Templates) -> Estimate:
    """For the task of `pace.env`."""
    env, task, search = pace.env, pace.env.task, pace.env.task.search
    each = 1 + (task.parts.proposer == "two-step") + min(task.critic.reviews, 1) + search.read_failures
    calls = 0 if search.model == "builtin" else search.rounds * search.candidates * each
    first = render(first_messages(first_brief(task), env, templates))
    sent = round(calls * len(first) / CHARACTERS_PER_TOKEN) + max(calls - search.candidates, 0) * PARENT_TOKENS
    # One attempt, whose prompt is about as long as that for a reward.
    asks = pace.unsolved and asks_for_guide(task)
    calls, sent = calls + asks, sent + asks * round(len(first) / CHARACTERS_PER_TOKEN)
    estimate = Estimate(
        model=search.model,
        sim=task.train.sim,
        workers=workers,
        wall_seconds=round(pace.start_up + pace.search_seconds(task, workers) + asks * pace.guide_seconds(task), 1),
        env_steps=planned_steps(task, search.rounds),
        llm_calls=calls,
        input_tokens=sent,
        output_tokens=calls * REPLY_TOKENS,
        usd=0.0,
    )
    return replace(estimate, usd=_cost(task, estimate))


def _cost(task: Task, estimate: Estimate) -> float | None:
    provider, _, name = (task.search.model or "").partition("/")
    if provider not in DEFAULT_URLS:
        return 0.0
    # Priced call by call, as some models charge more for one long prompt.
    usage = Usage(estimate.input_tokens // estimate.llm_calls, REPLY_TOKENS)
    each = Prices(Endpoint(provider, name, DEFAULT_URLS[provider], key=""), task.llm).cost(usage)
    return None if each is None else each * estimate.llm_calls
