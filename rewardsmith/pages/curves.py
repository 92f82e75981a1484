"""The charts of trainings, and of a whole search."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from ..core.records import Record
from ..core.results import Result, rank
from ..runs.candidate import Candidate
from .charts import LineChart, Points, Range, line_chart
from .figures import TITLES

RANGES: dict[str, Range | None] = {"success": (0.0, 1.0), "fail_rate": (0.0, 1.0), "score": None}


def measure_charts(records: Mapping[str, Record]) -> list[LineChart]:
    """Each measure over the training episodes, with a line for each training."""

    def points(record: Record, measure: str) -> Points:
        return [(point.step, getattr(point.result, measure)) for point in record.curve if point.result]

    titles = {measure: title.capitalize() for measure, title in TITLES.items()} | {"length": "Episode length"}
    charts = (
        line_chart(title, {name: points(r, measure) for name, r in records.items()}, y_range=RANGES.get(measure))
        for measure, title in titles.items()
    )
    return [chart for chart in charts if chart]


def term_charts(records: Mapping[str, Record]) -> list[LineChart]:
    """A chart for each term, since their sizes often differ a hundredfold."""

    def points(record: Record, term: str) -> Points:
        return [(point.step, point.terms[term].mean) for point in record.curve if term in point.terms]

    terms = dict.fromkeys(term for record in records.values() for point in record.curve for term in point.terms)
    charts = (line_chart(term, {name: points(r, term) for name, r in records.items()}) for term in terms)
    return [chart for chart in charts if chart]


def round_charts(candidates: Sequence[Candidate]) -> list[LineChart]:
    """The figures of each round's leader by the measures. Empty until there are two rounds to compare."""
    rounds: dict[int, dict[str, Result]] = defaultdict(dict)
    for c in candidates:
        if c.result:
            rounds[c.round][c.id] = c.result
    leaders = {round: results[rank(results)[0]] for round, results in rounds.items()}
    charts = []
    for measure, title in TITLES.items():
        points = [(round, value) for round, r in leaders.items() if (value := getattr(r, measure)) is not None]
        if len(points) > 1:
            charts.append(
                line_chart(f"{title.capitalize()} of each round's best", {"": points}, "round", RANGES[measure])
            )
    return [chart for chart in charts if chart]
