"""From briefs to candidates that are fit to train: propose, criticise, repair, drop duplicates."""

from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future

from ..core.futures import after, mapped, ready
from ..core.source import fingerprint
from ..designer.protocol import Brief, Designer, Draft
from ..runs.candidate import Candidate
from .bench import Bench
from .lab import Verdict


def admit(
    bench: Bench, designer: Designer, briefs: Sequence[Brief], earlier: Sequence[Candidate]
) -> Iterator[Candidate]:
    """Each brief's candidate as soon as it is settled, so that training overlaps the calls still out.

    Verdicts are taken in the order of asking, never of arrival, so timing cannot decide which is the duplicate.
    """
    known = {fingerprint(c.code): c.id for c in earlier if c.code and c.status not in ("refused", "duplicate")}
    waiting = deque(
        (brief, _examine(bench, brief, draft)) for brief, draft in zip(briefs, designer.propose(briefs), strict=True)
    )
    while waiting:
        brief, examined = waiting.popleft()
        draft, verdict = examined.result()
        bench.warn(*draft.warnings)
        if verdict.errors and not draft.final and draft.attempt < bench.task.search.repairs:
            bench.say(f"{brief.id} goes back for repair: {verdict.errors[0].message}")
            waiting.append((brief, _examine(bench, brief, designer.repair(brief, draft, verdict.errors))))
            continue
        parents = [parent.id for parent in brief.parents]
        candidate = Candidate(brief.id, brief.round, parents, brief.move, idea=draft.idea, code=draft.code)
        candidate.findings = verdict.findings
        if verdict.errors:
            candidate.status = "refused"
        elif (twin := known.setdefault(fingerprint(draft.code or ""), brief.id)) != brief.id:
            candidate.status, candidate.duplicate_of = "duplicate", twin
        bench.record(candidate)
        yield candidate


def _examine(bench: Bench, brief: Brief, coming: Future[Draft]) -> Future[tuple[Draft, Verdict]]:
    def criticise(done: Future[Draft]) -> Future[tuple[Draft, Verdict]]:
        draft = done.result()
        if draft.code is None:
            return ready((draft, Verdict([draft.problem] if draft.problem else [])))
        verdict = bench.lab.criticise(draft.code, bench.run.candidate_folder(brief.id))
        return mapped(verdict, lambda found: (draft, found))

    return after(coming, criticise)
