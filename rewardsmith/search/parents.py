"""Choosing each candidate's parents and its move, and writing its brief: parents, history and a person's remarks."""

import math
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from statistics import fmean

from ..analyzer.feedback import shows_success
from ..data.metrics import measures, number
from ..designer.protocol import Brief, Parent, Past
from ..files import read_text
from ..runs.folder import NATIVE, Candidate, RunFolder
from ..runs.layout import START_REWARD
from ..runs.leaderboard import Leaderboard
from ..task.method import AGENT
from ..task.settings import Parts, Task
from .jobs import for_a_model

OPENINGS = ("direct", "staged", "progress", "dense")
MOVES = ("restructure", "retune", "cross", "fresh")
ELITE = 3
# Fitness runs from 0 to 1, so the fittest is about 50 times as likely to be drawn as the least fit.
TEMPERATURE = 0.25
RESEED_EVERY = 2
HISTORY_ROUNDS = 4
MOST_HISTORY = 16


@dataclass(frozen=True)
class ParentPool:
    """What round `number` chooses from: `order` is best first, and `favoured` are those that a judge prefers."""

    number: int
    count: int
    parts: Parts
    order: Sequence[Candidate]
    favoured: Sequence[Candidate]

    @property
    def latest_round(self) -> list[Candidate]:
        """Those of the last round that has any, best first."""
        latest = max((candidate.round for candidate in self.order), default=0)
        return [candidate for candidate in self.order if candidate.round == latest]


@dataclass(frozen=True)
class Choice:
    move: str
    parents: Sequence[Candidate] = ()
    island: int | None = None


def first_move(parts: Parts, slot: int) -> str:
    return OPENINGS[slot % len(OPENINGS)] if parts.prompts == "guided" else "sample"


def _none(pool: ParentPool, rng: random.Random) -> list[Choice]:
    return [Choice(first_move(pool.parts, slot)) for slot in range(pool.count)]


def _elite(pool: ParentPool, rng: random.Random) -> list[Choice]:
    """Each pass through the moves works on the next best of the elite."""
    elite = ([c for c in pool.order if c.result] or pool.order)[:ELITE]
    if not elite:
        return _none(pool, rng)
    # The turn goes on from round to round, so that small rounds also get to every move.
    start = max(pool.number - 2, 0) * pool.count if pool.count < len(MOVES) else 0
    choices = []
    for turn in range(start, start + pool.count):
        move, first = MOVES[turn % len(MOVES)], (turn - start) // len(MOVES) % len(elite)
        if move == "cross" and len(elite) > 1:
            choices.append(Choice(move, [elite[0], elite[min(first + 1, len(elite) - 1)]]))
        else:
            choices.append(Choice("restructure" if move == "cross" else move, [elite[first]]))
    return choices


def _round_best(pool: ParentPool, rng: random.Random) -> list[Choice]:
    if not pool.order:
        return _none(pool, rng)
    return [Choice("improve", (pool.favoured or pool.latest_round)[:1])] * pool.count


def _best_and_worst(pool: ParentPool, rng: random.Random) -> list[Choice]:
    latest = pool.latest_round
    best = (pool.favoured or latest)[:1]
    if not latest or latest[-1:] == best:
        return _round_best(pool, rng)
    return [Choice("contrast", [*best, latest[-1]])] * pool.count


def _islands(pool: ParentPool, rng: random.Random) -> list[Choice]:
    """Mutation or crossover at even odds. The island and the parents are drawn by the softmax of fitness."""
    if not pool.order:
        return [Choice(first_move(pool.parts, slot), island=slot % pool.parts.islands) for slot in range(pool.count)]
    fitness = {c.id: 1 - place / len(pool.order) for place, c in enumerate(pool.order)}
    islands = populate(pool, fitness)

    def draw(members: Sequence[Candidate]) -> Candidate:
        return rng.choices(members, [math.exp(fitness[c.id] / TEMPERATURE) for c in members])[0]

    choices = []
    weights = [math.exp(fmean(fitness[c.id] for c in members) / TEMPERATURE) for members in islands.values()]
    for island in rng.choices(list(islands), weights, k=pool.count):
        first = draw(islands[island])
        mates = [c for c in islands[island] if c is not first] or [c for c in pool.order if c is not first]
        crossing = rng.random() < 0.5 and mates
        choices.append(Choice("cross", [first, draw(mates)], island) if crossing else Choice("mutate", [first], island))
    return choices


def populate(pool: ParentPool, fitness: dict[str, float]) -> dict[int, list[Candidate]]:
    """The islands so far. A child must reach its island's mean, and now and then the weakest island is reseeded."""
    islands: dict[int, list[Candidate]] = {}
    for round in range(pool.number):
        means = {island: fmean(fitness[c.id] for c in members) for island, members in islands.items()}
        for child in (c for c in pool.order if c.round == round):
            if child.extra or fitness[child.id] >= means.get(child.island or 0, 0.0):
                islands.setdefault(child.island or 0, []).append(child)
        if round and round % RESEED_EVERY == 0 and len(islands) > 1:
            champions = {island: max(members, key=lambda c: fitness[c.id]) for island, members in islands.items()}
            weakest, *_, strongest = sorted(champions, key=lambda island: fitness[champions[island].id])
            islands[weakest] = [champions[strongest]]
    return dict(sorted(islands.items()))


CHOOSERS: dict[str, Callable[[ParentPool, random.Random], list[Choice]]] = {
    "elite": _elite,
    "round-best": _round_best,
    "best-and-worst": _best_and_worst,
    "islands": _islands,
    "none": _none,
}


def first_brief(task: Task, success: str = "") -> Brief:
    move = "submitted" if task.search.model == AGENT else first_move(task.parts, 0)
    return Brief("r1c1", 1, 0, move, success=success)


def readable_code(run: RunFolder, code: str | None) -> str | None:
    """A candidate's code. For the env's own reward that is its port, if one was made."""
    if code != NATIVE:
        return code
    return read_text(path, "reward") if (path := run.path / START_REWARD).is_file() else None


def write_briefs(
    number: int, task: Task, earlier: Sequence[Candidate], leaderboard: Leaderboard, success: str = ""
) -> list[Brief]:
    """`success` tells a successful episode, to those whose parents' feedback does not."""
    # While nothing has been trained, the screen's complaint is the best evidence to work from.
    order = leaderboard.ranked(earlier) + [c for c in reversed(earlier) if c.status == "screened-out"]
    # Without a port, the env's own reward is no parent, and the history gives only its figures.
    order = [candidate for candidate in order if candidate.code != NATIVE]
    favoured = [candidate for candidate in order if leaderboard.judge_of(candidate)]
    pool = ParentPool(number, task.search.candidates, task.parts, order, favoured)
    remarks = tuple(
        remark.text + (f"\n\nPolicies are ranked by this rule: {remark.approved}." if remark.approved else "")
        for remark in leaderboard.steering.standing_remarks
    )
    briefs = []
    for slot, choice in enumerate(CHOOSERS[task.parts.parents](pool, random.Random(f"{task.search.seed} {number}"))):
        parents = tuple(_shown(parent, leaderboard) for parent in choice.parents)
        brief = Brief(
            f"r{number}c{slot + 1}",
            number,
            slot,
            choice.move,
            parents,
            remarks=remarks,
            island=choice.island,
            success=success,
        )
        if any(shows_success(parent.feedback) for parent in parents):
            brief = replace(brief, success="")
        briefs.append(_with_history(brief, pool, earlier, leaderboard))
    return briefs


def _with_history(brief: Brief, pool: ParentPool, earlier: Sequence[Candidate], leaderboard: Leaderboard) -> Brief:
    match pool.parts.history:
        case "ledger":
            recent = [c for c in earlier if c.round >= brief.round - HISTORY_ROUNDS and c.status != "duplicate"]
            return replace(brief, history=tuple(map(_past, recent[-MOST_HISTORY:])))
        case "exchange":
            return replace(brief, turns=brief.parents)
        case "dialogue" if brief.parents:
            return replace(brief, turns=tuple(_shown(c, leaderboard) for c in _lineage(brief.parents[0].id, earlier)))
        case "winners" if brief.parents:
            best_of = {c.round: c for c in reversed(pool.order) if c.round < brief.round - 1}
            winners = [best_of[round] for round in sorted(best_of) if best_of[round].id != brief.parents[0].id]
            return replace(brief, winners=tuple(_shown(c, leaderboard) for c in winners[-HISTORY_ROUNDS:]))
    return brief


def _lineage(id: str, earlier: Sequence[Candidate]) -> list[Candidate]:
    """The candidate and its first parents, oldest first."""
    by_id = {candidate.id: candidate for candidate in earlier}
    line = [by_id[id]]
    while line[-1].parents:
        line.append(by_id[line[-1].parents[0]])
    return line[::-1]


def _shown(candidate: Candidate, leaderboard: Leaderboard) -> Parent:
    """With its feedback, and what people have made of it since that was written."""
    notes = [
        f"By the rule that {rule}, it has {number(value)}."
        for rule in leaderboard.steering.rules
        if (value := leaderboard.value(candidate.stage, rule)) is not None
    ]
    beaten = [c.worse for c in leaderboard.choices if c.counts and (c.by, c.better) == ("person", candidate.id)]
    notes += [f"A person who watched it preferred it to {', '.join(beaten)}."] if beaten else []
    feedback = "\n\n".join(filter(None, [*notes, candidate.feedback]))
    return Parent(candidate.id, candidate.code or "", feedback, candidate.idea)


def _past(candidate: Candidate) -> Past:
    if candidate.result and candidate.status in ("trained", "stopped"):
        cut = ", when it fell behind and was stopped" if candidate.status == "stopped" else ""
        seeds = f", on average over {len(candidate.by_seed)} seeds" if candidate.by_seed else ""
        verdict = f"{measures(candidate.result)} after {candidate.env_steps:,} steps{cut}{seeds}."
    else:
        verdict = f"{candidate.status}. " + " ".join(
            str(for_a_model(finding))[:700] for finding in candidate.findings[:1]
        )
    return Past(candidate.id, candidate.idea, verdict)
