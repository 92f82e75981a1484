"""The charts of trainings, and of a whole search."""

from collections.abc import Mapping, Sequence

from ..core.records import Record
from ..runs.candidate import Candidate
from .charts import LineChart, Points, Range, line_chart

RANGES: dict[str, Range | None] = {"success": (0.0, 1.0), "score": None}


def measure_charts(records: Mapping[str, Record]) -> list[LineChart]:
    """Each measure over the training episodes, with a line for each training."""

    def points(record: Record, measure: str) -> Points:
        return [(point.step, getattr(point.result, measure)) for point in record.curve if point.result]

    charts = (
        line_chart(title, {name: points(r, measure) for name, r in records.items()}, y_range=RANGES.get(measure))
        for measure, title in (("success", "Success"), ("score", "Score"), ("length", "Episode length"))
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
    """The highest figure that each round reached. Empty until there are two rounds to compare."""
    charts = []
    for measure, bounds in RANGES.items():
        highest: dict[int, float] = {}
        for c in candidates:
            if c.result and (value := getattr(c.result, measure)) is not None:
                highest[c.round] = max(value, highest.get(c.round, value))
        if len(highest) > 1:
            charts.append(line_chart(f"Highest {measure} in each round", {"": [*highest.items()]}, "round", bounds))
    return [chart for chart in charts if chart]
