"""What each of a round's candidates is shown: its parents, the history and a person's remarks."""

import random
from collections.abc import Sequence
from dataclasses import replace

from ..data.metrics import measures, number
from ..designer.protocol import Brief, Parent, Past
from ..runs.candidate import Candidate
from ..runs.leaderboard import Standing
from ..task.settings import Task
from .parents import CHOOSERS, Field, first_move

HISTORY_ROUNDS = 4
MOST_HISTORY = 16


def first_brief(task: Task) -> Brief:
    return Brief("r1c1", 1, 0, first_move(task.parts, 0))


def plan_round(number: int, task: Task, earlier: Sequence[Candidate], standing: Standing) -> list[Brief]:
    # While nothing has been trained, the screen's complaint is the best evidence to work from.
    order = standing.ranked(earlier) + [c for c in reversed(earlier) if c.status == "screened-out"]
    favoured = [candidate for candidate in order if standing.judge_of(candidate)]
    field = Field(number, task.search.candidates, task.parts, order, favoured)
    remarks = tuple(
        remark.text + (f"\n\nPolicies are ranked by this rule: {remark.approved}." if remark.approved else "")
        for remark in standing.steering.standing_remarks
    )
    briefs = []
    for slot, choice in enumerate(CHOOSERS[task.parts.parents](field, random.Random(f"{task.search.seed} {number}"))):
        parents = tuple(_shown(parent, standing) for parent in choice.parents)
        brief = Brief(
            f"r{number}c{slot + 1}", number, slot, choice.move, parents, remarks=remarks, island=choice.island
        )
        briefs.append(_with_history(brief, field, earlier, standing))
    return briefs


def _with_history(brief: Brief, field: Field, earlier: Sequence[Candidate], standing: Standing) -> Brief:
    match field.parts.history:
        case "ledger":
            recent = [c for c in earlier if c.round >= brief.round - HISTORY_ROUNDS and c.status != "duplicate"]
            return replace(brief, history=tuple(map(_past, recent[-MOST_HISTORY:])))
        case "exchange":
            return replace(brief, turns=brief.parents)
        case "dialogue" if brief.parents:
            return replace(brief, turns=tuple(_shown(c, standing) for c in _lineage(brief.parents[0].id, earlier)))
        case "winners" if brief.parents:
            best_of = {c.round: c for c in reversed(field.order) if c.round < brief.round - 1}
            winners = [best_of[round] for round in sorted(best_of) if best_of[round].id != brief.parents[0].id]
            return replace(brief, winners=tuple(_shown(c, standing) for c in winners[-HISTORY_ROUNDS:]))
    return brief


def _lineage(id: str, earlier: Sequence[Candidate]) -> list[Candidate]:
    """The candidate and its first parents, oldest first."""
    by_id = {candidate.id: candidate for candidate in earlier}
    line = [by_id[id]]
    while line[-1].parents:
        line.append(by_id[line[-1].parents[0]])
    return line[::-1]


def _shown(candidate: Candidate, standing: Standing) -> Parent:
    """With its feedback, and what people have made of it since that was written."""
    notes = [
        f"By the rule that {rule}, it has {number(value)}."
        for rule, value in zip(standing.steering.rules, standing.values(candidate), strict=True)
        if value is not None
    ]
    beaten = dict.fromkeys(worse for better, worse in standing.steering.pairs("person") if better == candidate.id)
    notes += [f"A person who watched it preferred it to {', '.join(beaten)}."] if beaten else []
    feedback = "\n\n".join(filter(None, [*notes, candidate.feedback]))
    return Parent(candidate.id, candidate.code or "", feedback, candidate.idea)


def _past(candidate: Candidate) -> Past:
    if candidate.result and candidate.status in ("trained", "stopped"):
        cut = ", when it fell behind and was stopped" if candidate.status == "stopped" else ""
        seeds = f", on average over {len(candidate.by_seed)} seeds" if candidate.by_seed else ""
        verdict = f"{measures(candidate.result)} after {candidate.env_steps:,} steps{cut}{seeds}."
    else:
        verdict = f"{candidate.status}. " + " ".join(str(finding)[:700] for finding in candidate.findings[:1])
    return Past(candidate.id, candidate.idea, verdict)
