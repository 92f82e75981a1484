"""From briefs to candidates that are fit to train: propose, criticise, repair, review, drop duplicates, screen."""

from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor, Future
from dataclasses import dataclass, replace

from ..critic.llm_review import review
from ..designer.context import template_values
from ..designer.protocol import Brief, Designer, Draft
from ..errors import Finding
from ..futures import after, mapped, ready
from ..reward.source import fingerprint
from ..runs.candidate import Candidate
from .bench import Bench
from .lab import Verdict
from .models import Models


@dataclass(frozen=True)
class _Attempt:
    """A draft and its verdict. `objection` is a reviewer's, once it has been `reviewed`."""

    brief: Brief
    draft: Draft
    verdict: Verdict
    repairs: int
    reviews: int
    reviewed: bool = False
    objection: Finding | None = None


def admit(
    bench: Bench, models: Models, designer: Designer, briefs: Sequence[Brief], earlier: Sequence[Candidate]
) -> Iterator[Candidate]:
    """Each brief's candidate as soon as it is settled, so that training overlaps the calls still out.

    Attempts are taken in the order of asking, never of arrival, so timing cannot decide which is the duplicate.
    """
    known = known_code(earlier)
    with models.threads(len(briefs)) as threads:
        waiting = deque(_examine(bench, brief, threads.submit(designer.propose, brief), 0, 0) for brief in briefs)
        while waiting:
            attempt = waiting.popleft().result()
            bench.warn(*attempt.draft.warnings)
            if following := _next_step(bench, models, designer, attempt, threads):
                waiting.append(following)
            else:
                candidate = _candidate(attempt.brief, attempt.draft)
                settle(candidate, attempt.verdict, known)
                bench.record(candidate)
                yield candidate


def _next_step(
    bench: Bench, models: Models, designer: Designer, attempt: _Attempt, threads: Executor
) -> Future[_Attempt] | None:
    brief, draft, errors, task = attempt.brief, attempt.draft, attempt.verdict.errors, bench.task
    if draft.final:
        return None
    if errors and attempt.repairs < task.search.repairs:
        bench.say(f"{brief.id} goes back for repair: {errors[0].message}")
        return _examine(
            bench, brief, threads.submit(designer.repair, brief, draft, errors), attempt.repairs + 1, attempt.reviews
        )
    if attempt.objection:
        bench.say(f"{brief.id} goes back after review")
        return _examine(
            bench,
            brief,
            threads.submit(designer.repair, brief, draft, [attempt.objection]),
            attempt.repairs,
            attempt.reviews,
        )
    if errors or attempt.reviewed or attempt.reviews >= task.critic.reviews:
        return None
    key, values = f"{brief.id}-review{attempt.reviews}", template_values(bench.lab.env)
    reviewing = threads.submit(
        review, models.calls, models.templates, values, key, draft.code or "", attempt.verdict.findings
    )
    return mapped(reviewing, lambda said: replace(attempt, reviews=attempt.reviews + 1, reviewed=True, objection=said))


def _examine(bench: Bench, brief: Brief, coming: Future[Draft], repairs: int, reviews: int) -> Future[_Attempt]:
    def criticise(done: Future[Draft]) -> Future[_Attempt]:
        draft = done.result()
        if draft.code is None or draft.problem:
            judging = ready(Verdict([draft.problem] if draft.problem else []))
        else:
            judging = bench.lab.criticise(draft.code, bench.run.candidate_folder(brief.id))
        return mapped(judging, lambda verdict: _Attempt(brief, draft, verdict, repairs, reviews))

    return after(coming, criticise)


def known_code(earlier: Sequence[Candidate]) -> dict[str, str]:
    """The id of each sound reward so far, by its fingerprint."""
    return {fingerprint(c.code): c.id for c in earlier if c.code and c.status not in ("refused", "duplicate")}


def settle(candidate: Candidate, verdict: Verdict, known: dict[str, str]) -> None:
    """Give it the verdict's findings, and its status if it is not to be trained."""
    candidate.findings = verdict.findings
    if verdict.errors:
        candidate.status = "refused"
    elif (twin := known.setdefault(fingerprint(candidate.code or ""), candidate.id)) != candidate.id:
        candidate.status, candidate.duplicate_of = "duplicate", twin
    elif verdict.screened_out:
        candidate.status = "screened-out"


def _candidate(brief: Brief, draft: Draft) -> Candidate:
    parents = [parent.id for parent in brief.parents]
    return Candidate(brief.id, brief.round, parents, brief.move, idea=draft.idea, code=draft.code, island=brief.island)
