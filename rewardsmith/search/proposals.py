"""From briefs to candidates that are fit to train: propose, criticise, repair, review, drop duplicates, screen."""

from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor, Future
from dataclasses import dataclass, replace

from ..critic.jobs import Critique, review
from ..data.metrics import Result
from ..designer.builtin import BuiltinDesigner, RankingDesigner, Signals, find_signals
from ..designer.fixed import FixedDesigner
from ..designer.llm import LanguageDesigner, template_values
from ..designer.protocol import Brief, Designer, Draft
from ..designer.tuner import TunerDesigner, ranges
from ..errors import Finding, InputError
from ..files import read_text
from ..reward.source import fingerprint
from ..runs.folder import Candidate
from ..runs.layout import START_REWARD
from ..task.method import AGENT
from ..waiting import result_of
from ..workers.job import Job
from .agent import AgentDesigner
from .context import Models, SearchContext
from .parents import first_brief


@dataclass(frozen=True)
class _Attempt:
    """A draft and its critique. `objection` is a reviewing model's, once it has been `reviewed`."""

    brief: Brief
    draft: Draft
    critique: Critique
    repairs: int = 0
    reviews: int = 0
    reviewed: bool = False
    objection: Finding | None = None


def propose(
    context: SearchContext, models: Models, designer: Designer, briefs: Sequence[Brief], earlier: Sequence[Candidate]
) -> Iterator[Candidate]:
    """Each brief's candidate as soon as it is ready, so that training overlaps the calls still out.

    Attempts are taken in the order of asking, never of arrival, so timing cannot decide which is the duplicate.
    """
    known = known_code(earlier)
    with models.threads(len(briefs)) as writers:
        waiting = deque(_criticise(context, brief, writers.submit(designer.propose, brief)) for brief in briefs)
        while waiting:
            attempt = result_of(waiting.popleft())
            context.warn(*attempt.draft.warnings)
            if following := _next_attempt(context, models, designer, attempt, writers):
                waiting.append(following)
                continue
            brief, draft = attempt.brief, attempt.draft
            parents = [parent.id for parent in brief.parents]
            candidate = Candidate(
                brief.id, brief.round, parents, brief.move, idea=draft.idea, code=draft.code, island=brief.island
            )
            apply_critique(candidate, attempt.critique, known)
            context.record(candidate)
            yield candidate


def known_code(earlier: Sequence[Candidate]) -> dict[str, str]:
    """The id of each sound reward so far, by its fingerprint."""
    return {fingerprint(c.code): c.id for c in earlier if c.code and c.status not in ("refused", "duplicate")}


def apply_critique(candidate: Candidate, critique: Critique, known: dict[str, str]) -> None:
    """Give it the findings, and its status if it is not to be trained."""
    candidate.findings = critique.findings
    if critique.errors:
        candidate.status = "refused"
    elif (twin := known.setdefault(fingerprint(candidate.code or ""), candidate.id)) != candidate.id:
        candidate.status, candidate.duplicate_of = "duplicate", twin
    elif critique.screened_out:
        candidate.status = "screened-out"


def _next_attempt(
    context: SearchContext, models: Models, designer: Designer, attempt: _Attempt, writers: Executor
) -> Future[_Attempt] | None:
    """A repair or a review, if one is due."""
    brief, draft, errors, task = attempt.brief, attempt.draft, attempt.critique.errors, context.task
    if draft.final:
        return None
    if errors and attempt.repairs < task.search.repairs:
        context.say(f"{brief.id} goes back for repair: {errors[0].message}")
        repairing = writers.submit(designer.repair, brief, draft, errors)
        return _criticise(context, brief, repairing, attempt.repairs + 1, attempt.reviews)
    if attempt.objection:
        context.say(f"{brief.id} goes back after review")
        repairing = writers.submit(designer.repair, brief, draft, [attempt.objection])
        return _criticise(context, brief, repairing, attempt.repairs, attempt.reviews)
    if errors or attempt.reviewed or attempt.reviews >= task.critic.reviews:
        return None
    return writers.submit(_review, context, models, attempt)


def _criticise(
    context: SearchContext, brief: Brief, writing: Future[Draft], repairs: int = 0, reviews: int = 0
) -> Future[_Attempt]:
    """In a thread of its own, so that the model does not wait for the critic."""

    def when_written() -> _Attempt:
        draft = result_of(writing)
        if draft.code is None or draft.problem:
            return _Attempt(brief, draft, Critique([draft.problem] if draft.problem else []), repairs, reviews)
        return _Attempt(brief, draft, context.jobs.criticise(draft.code, brief.id), repairs, reviews)

    return context.jobs.threads.submit(when_written)


def _review(context: SearchContext, models: Models, attempt: _Attempt) -> _Attempt:
    key, code = f"{attempt.brief.id}-review{attempt.reviews}", attempt.draft.code or ""
    values = template_values(context.jobs.env, [code])
    objection = review(models.calls, models.templates, values, key, code, attempt.critique.findings)
    return replace(attempt, reviews=attempt.reviews + 1, reviewed=True, objection=objection)


def make_designer(context: SearchContext, models: Models) -> Designer:
    proposer = context.task.parts.proposer
    if context.task.search.model == AGENT:
        return AgentDesigner(context.run)
    if proposer in ("sparse", "none"):
        return FixedDesigner(context.jobs.env)
    if proposer == "tuner":
        return _tuner(context)
    if proposer == "ranking":
        return RankingDesigner(context.jobs.env, _signals(context))
    if context.task.search.model == "builtin":
        return BuiltinDesigner(context.jobs.env, _signals(context))
    return LanguageDesigner(models.calls, context.jobs.env, models.templates)


def _signals(context: SearchContext) -> Signals:
    jobs = context.jobs
    return jobs.require("Rating the fields", Job(find_signals(jobs.env), jobs.paths.job("signals"), jobs.bank))


def _tuner(context: SearchContext) -> Designer:
    if (given := context.run.path / START_REWARD).is_file():
        source = read_text(given, "reward")
    else:
        context.say("No reward was given with --from, so the first one that `builtin` writes is tuned.")
        first = BuiltinDesigner(context.jobs.env, _signals(context)).propose(first_brief(context.task))
        source = first.code or ""
    if not ranges(source):
        raise InputError("no-constants", "The reward has nothing to tune. Name its weights at the top: `SPEED = 2.0`.")

    def tried() -> list[tuple[str, Result | None]]:
        return [(c.code, c.result) for c in context.run.settled_candidates() if c.code and c.status != "duplicate"]

    return TunerDesigner(source, tried, context.task.search.seed)
