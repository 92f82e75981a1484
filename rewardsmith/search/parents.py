"""The ways of choosing parents, and the move that each candidate is to make from them."""

import math
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean

from ..runs.candidate import Candidate
from ..task.settings import Parts

OPENINGS = ("direct", "staged", "progress", "dense")
MOVES = ("restructure", "retune", "cross", "fresh")
ELITE = 3
# Fitness runs from 0 to 1, so the fittest is about 50 times as likely to be drawn as the least fit.
TEMPERATURE = 0.25
RESEED_EVERY = 2


@dataclass(frozen=True)
class Field:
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


def _none(field: Field, rng: random.Random) -> list[Choice]:
    return [Choice(first_move(field.parts, slot)) for slot in range(field.count)]


def _elite(field: Field, rng: random.Random) -> list[Choice]:
    """Each pass through the moves works on the next best of the elite."""
    elite = ([c for c in field.order if c.result] or field.order)[:ELITE]
    if not elite:
        return _none(field, rng)
    # The turn goes on from round to round, so that small rounds also get to every move.
    start = max(field.number - 2, 0) * field.count if field.count < len(MOVES) else 0
    choices = []
    for turn in range(start, start + field.count):
        move, first = MOVES[turn % len(MOVES)], (turn - start) // len(MOVES) % len(elite)
        if move == "cross" and len(elite) > 1:
            choices.append(Choice(move, [elite[0], elite[min(first + 1, len(elite) - 1)]]))
        else:
            choices.append(Choice("restructure" if move == "cross" else move, [elite[first]]))
    return choices


def _round_best(field: Field, rng: random.Random) -> list[Choice]:
    if not field.order:
        return _none(field, rng)
    return [Choice("improve", (field.favoured or field.latest_round)[:1])] * field.count


def _best_and_worst(field: Field, rng: random.Random) -> list[Choice]:
    latest = field.latest_round
    best = (field.favoured or latest)[:1]
    if not latest or latest[-1:] == best:
        return _round_best(field, rng)
    return [Choice("contrast", [*best, latest[-1]])] * field.count


def _islands(field: Field, rng: random.Random) -> list[Choice]:
    """Mutation or crossover at even odds. The island and the parents are drawn by the softmax of fitness."""
    if not field.order:
        return [Choice(first_move(field.parts, slot), island=slot % field.parts.islands) for slot in range(field.count)]
    fitness = {c.id: 1 - place / len(field.order) for place, c in enumerate(field.order)}
    islands = populate(field, fitness)

    def draw(members: Sequence[Candidate]) -> Candidate:
        return rng.choices(members, [math.exp(fitness[c.id] / TEMPERATURE) for c in members])[0]

    choices = []
    weights = [math.exp(fmean(fitness[c.id] for c in members) / TEMPERATURE) for members in islands.values()]
    for island in rng.choices(list(islands), weights, k=field.count):
        first = draw(islands[island])
        mates = [c for c in islands[island] if c is not first] or [c for c in field.order if c is not first]
        crossing = rng.random() < 0.5 and mates
        choices.append(Choice("cross", [first, draw(mates)], island) if crossing else Choice("mutate", [first], island))
    return choices


def populate(field: Field, fitness: dict[str, float]) -> dict[int, list[Candidate]]:
    """The islands so far. A child must reach its island's mean, and now and then the weakest island is reseeded."""
    islands: dict[int, list[Candidate]] = {}
    for number in range(field.number):
        means = {island: fmean(fitness[c.id] for c in members) for island, members in islands.items()}
        for child in (c for c in field.order if c.round == number):
            if child.extra or fitness[child.id] >= means.get(child.island or 0, 0.0):
                islands.setdefault(child.island or 0, []).append(child)
        if number and number % RESEED_EVERY == 0 and len(islands) > 1:
            champions = {island: max(members, key=lambda c: fitness[c.id]) for island, members in islands.items()}
            weakest, *_, strongest = sorted(champions, key=lambda island: fitness[champions[island].id])
            islands[weakest] = [champions[strongest]]
    return dict(sorted(islands.items()))


CHOOSERS: dict[str, Callable[[Field, random.Random], list[Choice]]] = {
    "elite": _elite,
    "round-best": _round_best,
    "best-and-worst": _best_and_worst,
    "islands": _islands,
    "none": _none,
}
