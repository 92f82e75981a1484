"""What a search would take, from a short timed probe and no model call."""

import time
from dataclasses import dataclass, replace

from ..designer.llm import first_messages
from ..llm.cost import Prices
from ..llm.endpoint import DEFAULT_URLS, Endpoint
from ..llm.provider import Usage, render
from ..prompts import Templates
from ..rl.config import settings_for
from ..task.method import WITHOUT_CALLS, asks_a_model, needs_a_guide
from ..task.settings import Task
from .budget import Case, as_planned, planned_steps
from .context import templates_of
from .guide import PolicyGuide, asks_for_guide, guide_refusal, has_success, take_guide, take_policy
from .guided import require_kept
from .jobs import JobClient
from .labeller import labelling_estimate
from .pace import Pace, steps_for_minutes, time_trainers
from .parents import first_brief

# Assumed, since no model is asked. Prompts are dense with numbers, which take more tokens than prose.
CHARACTERS_PER_TOKEN = 3.0
REPLY_TOKENS = 1500
PARENT_TOKENS = 2000
# A few timed seconds on a trivial reward may be off by this factor either way.
_TIMING_ERROR = 1.5


@dataclass(frozen=True)
class Totals:
    """What is likely, if no candidate or guide is refused, repaired or tied. No time counts waiting for a model."""

    workers: int
    wall_seconds: float
    env_steps: int
    llm_calls: int
    input_tokens: int
    output_tokens: int
    usd: float | None


@dataclass(frozen=True)
class Estimate(Totals):
    """`wall_range` is from the soonest that every training can end to the latest. Each has at most `max_steps`."""

    wall_range: list[float]
    max_steps: int
    model: str | None
    sim: str


def measure_pace(jobs: JobClient, task: Task, guide: str | PolicyGuide | None = None) -> Pace:
    """The user's `guide` is played as part of the start."""
    began = time.monotonic()
    env = jobs.probe_for_training(task)
    if guide is not None:
        played, errors, *_ = take_guide(jobs, guide) if isinstance(guide, str) else take_policy(jobs, guide)
        if errors:
            raise guide_refusal(errors)
        require_kept(played, env)
    unsolved = guide is None and (bool(needs_a_guide(task)) or not has_success(jobs.bank.values()))
    return replace(time_trainers(jobs, env, began), unsolved=unsolved)


def estimate_search(
    jobs: JobClient, task: Task, more_trainings: int = 0, guide: str | PolicyGuide | None = None
) -> Estimate:
    pace = measure_pace(jobs, task, guide)
    env = jobs.cap_steps(task, steps_for_minutes(jobs, task, more_trainings)) if task.search.minutes else jobs.env
    return estimate_at(replace(pace, env=env), jobs.pool.size, templates_of(task), more_trainings)


def estimate_at(pace: Pace, workers: int, templates: Templates, more_trainings: int = 0) -> Estimate:
    """For the task of `pace.env`."""
    env, task, search = pace.env, pace.env.task, pace.env.task.search
    each = 1 + (task.parts.proposer == "two-step") + min(task.critic.reviews, 1) + search.read_failures
    calls = search.rounds * search.candidates * each * (asks_a_model(task) and search.model not in WITHOUT_CALLS)
    first = render(first_messages(first_brief(task), env, templates))
    sent = round(calls * len(first) / CHARACTERS_PER_TOKEN) + max(calls - search.candidates, 0) * PARENT_TOKENS
    # One attempt, whose prompt is about as long as that for a reward.
    asks = pace.unsolved and asks_for_guide(task)
    calls, sent = calls + asks, sent + asks * round(len(first) / CHARACTERS_PER_TOKEN)
    trainings = search.rounds * (search.candidates + (search.retrials or 0)) + search.seed_counts[0] + more_trainings
    label_calls, label_tokens = labelling_estimate(task.parts, trainings, round(len(first) / CHARACTERS_PER_TOKEN))
    calls, sent = calls + label_calls, sent + label_tokens
    before = pace.start_up + asks * pace.guide_seconds(task)
    cases: tuple[Case, ...] = ("least", "likely", "most")
    least, likely, most = (before + pace.search_seconds(task, workers, more_trainings, case) for case in cases)
    estimate = Estimate(
        model=search.model,
        sim=task.train.sim,
        workers=workers,
        wall_seconds=round(likely, 1),
        wall_range=[round(least / _TIMING_ERROR, 1), round(most * _TIMING_ERROR, 1)],
        max_steps=settings_for(task).budget,
        env_steps=planned_steps(task, search.rounds) + more_trainings * as_planned(task).train.budget,
        llm_calls=calls,
        input_tokens=sent,
        output_tokens=calls * REPLY_TOKENS,
        usd=0.0,
    )
    return replace(estimate, usd=_cost(task, estimate))


def _cost(task: Task, estimate: Estimate) -> float | None:
    provider, _, name = (task.search.model or "").partition("/")
    if provider not in DEFAULT_URLS or not estimate.llm_calls:
        return 0.0
    # Priced call by call, as some models charge more for one long prompt.
    usage = Usage(estimate.input_tokens // estimate.llm_calls, REPLY_TOKENS)
    each = Prices(Endpoint(provider, name, DEFAULT_URLS[provider], key=""), task.llm).cost(usage)
    return None if each is None else each * estimate.llm_calls
