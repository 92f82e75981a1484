"""What a search would take, from a short timed probe and no model call."""

import math
import time
from dataclasses import dataclass, replace
from statistics import fmean

from ..core.description import holdout_episodes, selection_episodes
from ..core.task import Task
from ..designer.language import first_messages
from ..llm.endpoint import DEFAULT_URLS, Endpoint
from ..llm.model import render
from ..llm.prices import Prices
from ..llm.provider import Usage
from ..trainer.plan import EVALUATION_SHARE
from .briefs import first_brief
from .lab import Lab
from .models import templates_of
from .racing import stages

# Assumed, since no model is asked. Prompts are dense with numbers, which take more tokens than prose.
CHARACTERS_PER_TOKEN = 3.0
REPLY_TOKENS = 1500
PARENT_TOKENS = 2000
# A candidate's own code, its checks and its analysis, beside training on a trivial reward.
_REWARD_OVERHEAD = 1.12


@dataclass(frozen=True)
class Estimate:
    """If no candidate is refused, repaired or tied. `wall_seconds` leaves out waiting for a model."""

    model: str | None
    sim: str
    workers: int
    wall_seconds: float
    env_steps: int
    llm_calls: int
    input_tokens: int
    output_tokens: int
    usd: float | None


def estimate_search(lab: Lab, task: Task) -> Estimate:
    began = time.monotonic()
    env = lab.probe(task, warm=True)
    lab.require_trainable()
    paces = lab.time_training()
    start_up = time.monotonic() - began - max(pace["seconds"] for pace in paces)
    setup, training, evaluation = (fmean(pace[key] for pace in paces) for key in ("setup", "training", "evaluation"))
    task, search, workers = env.task, task.search, lab.pool.size
    # Trained episodes may be far shorter or far longer than random ones.
    length = math.sqrt(env.random.length * (task.horizon or 1))

    def stage_seconds(share: float) -> float:
        steps = share * task.train.steps
        evaluated = max(EVALUATION_SHARE * steps, selection_episodes(task) * length)
        return (setup + steps * training + evaluated * evaluation) * _REWARD_OVERHEAD

    each_round = sum(math.ceil(count / workers) * stage_seconds(share) for count, share in stages(search))
    one_seed = sum(stage_seconds(share) for _, share in stages(search)) + holdout_episodes(task) * length * evaluation
    confirming = one_seed * (math.ceil(search.confirm_seeds / workers) + max(search.confirm_seeds / workers, 1)) / 2
    trainings = search.rounds * sum(count * share for count, share in stages(search)) + search.confirm_seeds
    tuning = 0.0
    if search.tune:
        trainings += (search.tune + 1) * search.tune_share + 1
        tuning = math.ceil((search.tune + 1) / workers) * stage_seconds(search.tune_share) + stage_seconds(1.0)
    each = 1 + (task.parts.proposer == "two-step") + min(task.critic.reviews, 1) + search.read_failures
    calls = 0 if search.model == "builtin" else search.rounds * search.candidates * each
    first = render(first_messages(first_brief(task), env, templates_of(task)))
    sent = round(calls * len(first) / CHARACTERS_PER_TOKEN) + max(calls - search.candidates, 0) * PARENT_TOKENS
    estimate = Estimate(
        model=search.model,
        sim=task.train.sim,
        workers=workers,
        wall_seconds=round(start_up + search.rounds * each_round + tuning + confirming, 1),
        env_steps=round(trainings * task.train.steps),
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
