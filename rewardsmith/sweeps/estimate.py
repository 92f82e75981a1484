"""What the cells of a sweep would take, from one timed probe of each task."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ..errors import InputError
from ..prompts import Templates
from ..search.estimate import Estimate, Pace, estimate_at, measure_pace
from ..search.lab import open_lab
from ..search.models import templates_of
from ..search.progress import Listener, Meter, Silent
from ..task.settings import Task
from ..workers.pool import Workers
from .plan import Planned
from .runner import planned_steps


@dataclass(frozen=True)
class Forecast:
    """As a run's estimate, and with its assumptions. Cells that have begun count in full."""

    workers: int
    wall_seconds: float
    env_steps: int
    llm_calls: int
    input_tokens: int
    output_tokens: int
    usd: float | None


def forecast(todo: Sequence[Planned], workers: Workers, scratch: Path, listener: Listener) -> Forecast:
    reckoner = _Reckoner(workers, scratch, listener)
    paces = [reckoner.pace(each) for each in todo]
    busy = sum(_seconds(pace, each, 1) for pace, each in zip(paces, todo, strict=True))
    # However many workers there are, the rounds of a search follow one another.
    longest = max((_seconds(pace, each, workers.size) for pace, each in zip(paces, todo, strict=True)), default=0.0)
    searches = [reckoner.search(each) for each in todo if not each.cell.baseline]
    costs = [search.usd for search in searches]
    return Forecast(
        workers=workers.size,
        wall_seconds=round(reckoner.start_up + max(busy / workers.size, longest), 1),
        env_steps=sum(map(planned_steps, todo)),
        llm_calls=sum(search.llm_calls for search in searches),
        input_tokens=sum(search.input_tokens for search in searches),
        output_tokens=sum(search.output_tokens for search in searches),
        usd=None if None in costs else sum(cost or 0.0 for cost in costs),
    )


class _Reckoner:
    def __init__(self, workers: Workers, scratch: Path, listener: Listener) -> None:
        self._workers, self._scratch, self._listener = workers, scratch, listener
        self._paces: dict[tuple[str, ...], Pace] = {}
        self._searches: dict[tuple[str, str], Estimate] = {}
        self._templates: dict[str | None, Templates] = {}

    @property
    def start_up(self) -> float:
        return sum(pace.start_up for pace in self._paces.values())

    def pace(self, each: Planned) -> Pace:
        """Its task's pace, with the cell's own settings. Only another kind of training is timed anew."""
        task = each.task
        if (key := (each.cell.task, task.train.algo, task.train.device, task.train.sim)) not in self._paces:
            self._paces[key] = self._measure(each.cell.task, task)
        pace = self._paces[key]
        return replace(pace, env=replace(pace.env, task=replace(task, horizon=task.horizon or pace.env.task.horizon)))

    def search(self, each: Planned) -> Estimate:
        if (key := (each.cell.task, each.cell.arm)) not in self._searches:
            if (prompts := each.task.search.prompts) not in self._templates:
                self._templates[prompts] = templates_of(each.task)
            self._searches[key] = estimate_at(self.pace(each), 1, self._templates[prompts])
        return self._searches[key]

    def _measure(self, name: str, task: Task) -> Pace:
        self._listener.say(f"Timing {name}")
        try:
            with open_lab(task, self._scratch / str(len(self._paces)), Meter(Silent()), self._workers) as lab:
                return measure_pace(lab, task)
        except InputError as error:
            raise InputError(error.code, f"The task {name} cannot run. {error}") from None


def _seconds(pace: Pace, each: Planned, workers: int) -> float:
    return (pace.confirming_seconds if each.cell.baseline else pace.search_seconds)(pace.env.task, workers)
