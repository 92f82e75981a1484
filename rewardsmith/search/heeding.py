"""Between rounds: acting on what people have said, and asking the one at the terminal."""

from collections.abc import Callable
from dataclasses import dataclass

from ..files import read_text
from ..runs.candidate import Candidate
from ..runs.layout import START_REWARD
from ..runs.leaderboard import Standing
from ..runs.steering import read_steering
from .bench import Bench
from .confirmation import refusal
from .ending import select
from .extras import take_in
from .filming import film
from .models import Models
from .retrials import retry_leaders
from .rounds import settled_candidates

START = "start"


@dataclass(frozen=True)
class Pause:
    """A round has ended. `choices` are its trained candidates and the earlier best; `ask` is `parts.selection`."""

    run: str
    round: int
    choices: list[str]
    ask: str
    measured: bool


# It steers with the API's functions, and says whether the search should go on.
Person = Callable[[Pause], bool]


def heed(bench: Bench, models: Models, person: Person | None) -> bool:
    """Bring the candidates and the winner up to date. False if the person wants no more rounds."""
    run = bench.run
    _catch_up(bench, models)
    number, order = run.state.rounds_done, Standing(run).ranked(settled_candidates(run))
    if person is None or run.state.rounds_shown >= number or not order:
        return True
    latest = [c for c in order if c.round == number and c.status == "trained"]
    choices = latest + [c for c in order if c.round < number][:1]
    film(bench, choices if bench.task.search.clips else [])
    run.save_state(rounds_shown=number)
    ids, task = [candidate.id for candidate in choices], bench.task
    going_on = person(Pause(str(run.path), number, ids, task.parts.selection, task.measure.defined))
    _catch_up(bench, models)
    return going_on


def _catch_up(bench: Bench, models: Models) -> None:
    run = bench.run
    given = {START: read_text(path, "reward")} if (path := run.path / START_REWARD).is_file() else {}
    given |= read_steering(run.path).added
    new = [id for id in given if id not in run.state.extras_done]
    take_in(bench, models, [Candidate(id, run.state.rounds_done, move="given", code=given[id]) for id in new])
    for start in (c for c in settled_candidates(run) if c.id == START and c.status == "refused"):
        raise refusal(start.findings)
    retry_leaders(bench)
    select(bench, settled_candidates(run))
