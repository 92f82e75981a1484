"""Choosing parents, and deciding what each of a round's candidates should try."""

from collections.abc import Sequence

from ..core.results import rank
from ..core.wording import measures
from ..designer.protocol import Brief, Parent, Past
from ..runs.candidate import Candidate

OPENINGS = ("direct", "staged", "progress", "dense")
MOVES = ("restructure", "retune", "cross", "fresh")
HISTORY_ROUNDS = 4
MOST_HISTORY = 16


def ranked(candidates: Sequence[Candidate]) -> list[Candidate]:
    """Those that have a result, best first. A fully trained one comes before any that lost a race."""
    by_id = {candidate.id: candidate for candidate in candidates}
    # Of rewards that tie exactly, the one that learnt soonest is the least likely to owe it to its seed.
    candidates = sorted(candidates, key=lambda candidate: -candidate.success_in_training)
    groups = (
        {c.id: c.result for c in candidates if c.result and c.status == status} for status in ("trained", "stopped")
    )
    return [by_id[id] for results in groups for id in rank(results)]


def plan_round(number: int, count: int, earlier: Sequence[Candidate]) -> list[Brief]:
    # While nothing has been trained, the screen's complaint is the best evidence to work from.
    elite = ranked(earlier)[:3] or [c for c in reversed(earlier) if c.status == "screened-out"][:3]
    history = tuple(_past(candidate) for candidate in _recent(earlier, number))
    briefs = []
    for slot in range(count):
        # The turn goes on from round to round, so that small rounds also get to every move.
        turn = slot + (max(number - 2, 0) * count if count < len(MOVES) else 0)
        move, parents = _choose(turn, elite) if elite else (OPENINGS[slot % len(OPENINGS)], [])
        shown = tuple(Parent(parent.id, parent.code or "", parent.feedback) for parent in parents)
        briefs.append(Brief(f"r{number}c{slot + 1}", number, slot, move, shown, history))
    return briefs


def _choose(turn: int, elite: list[Candidate]) -> tuple[str, list[Candidate]]:
    """Each pass through the moves works on the next best of the elite."""
    move, first = MOVES[turn % len(MOVES)], turn // len(MOVES) % len(elite)
    if move != "cross":
        return move, [elite[first]]
    return ("cross", [elite[0], elite[min(first + 1, len(elite) - 1)]]) if len(elite) > 1 else ("restructure", elite)


def _recent(earlier: Sequence[Candidate], number: int) -> list[Candidate]:
    return [c for c in earlier if c.round >= number - HISTORY_ROUNDS and c.status != "duplicate"][-MOST_HISTORY:]


def _past(candidate: Candidate) -> Past:
    if candidate.result and candidate.status in ("trained", "stopped"):
        cut = ", when it fell behind and was stopped" if candidate.status == "stopped" else ""
        verdict = f"{measures(candidate.result)} after {candidate.env_steps:,} steps{cut}."
    else:
        verdict = f"{candidate.status}. " + " ".join(str(finding)[:700] for finding in candidate.findings[:1])
    return Past(candidate.id, candidate.idea, verdict)
