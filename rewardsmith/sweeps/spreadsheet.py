"""A table as one CSV grid, whose column `kind` says what each line is about."""

import csv
import io
import re
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from ..runs.summary import Peak
from .statistics import Estimate
from .table import Cost, Table

_COSTS = list(Cost.__dataclass_fields__)
_COLUMNS = [
    *("kind", "task", "arm", "over", "cell", "status", "cells", "runs", "tasks"),
    *(name + end for name in ("success", "score", "normalised", "probability") for end in ("", "_low", "_high")),
    *_COSTS,
    "note",
    *("seeds", "peak_success", "peak_score", "peak_steps"),
]
# Last, so that the others are in the same places with or without them.
_FAIL_COLUMNS = ["fail_rate", "fail_rate_low", "fail_rate_high", "peak_fail_rate"]
# What a spreadsheet would take for a formula, or for a number or a date.
_NOT_TEXT = re.compile(r"\s*[=+\-@\uff1d\uff0b\uff0d\uff20]|\s*\.?\d[\d.,:/eE+\-%\s]*$")


def as_csv(table: Table) -> str:
    """Numbers are bare and exact, and what is unknown is empty."""
    out = io.StringIO()
    columns = _COLUMNS + _FAIL_COLUMNS * table.can_fail
    writer = csv.DictWriter(out, columns, extrasaction="ignore", lineterminator="\n")
    writer.writeheader()
    writer.writerows({column: _inert(value) for column, value in line.items()} for line in _lines(table))
    return out.getvalue().removesuffix("\n")


def _lines(table: Table) -> Iterator[dict[str, Any]]:
    for row in table.rows:
        names = {"kind": "task", "task": row.task, "arm": row.arm, "cells": row.cells, "runs": row.runs}
        figures = _figure("success", row.success) | _figure("score", row.score) | {"normalised": row.normalised}
        figures |= _figure("fail_rate", row.fail_rate) | _peak(row.peak) | {"seeds": row.seeds}
        yield names | figures | asdict(row.spent)
    for arm in table.overall:
        for name in ("success", "fail_rate", "normalised"):
            if tasks := getattr(arm, f"{name}_tasks"):
                names = {"kind": "iqm", "arm": arm.arm, "tasks": len(tasks), "seeds": arm.seeds}
                yield names | _figure(name, getattr(arm, name))
        yield {"kind": "spent", "arm": arm.arm} | asdict(arm.spent)
    for pair in table.improvements:
        names = {"kind": "improvement", "arm": pair.arm, "over": pair.over, "tasks": len(pair.tasks)}
        yield names | _figure("probability", pair.probability)
    for each in table.cells:
        names = {"kind": "cell", "task": each.cell.task, "arm": each.cell.arm, "cell": each.cell.name}
        state = {
            "status": each.status,
            "success": each.success,
            "fail_rate": each.fail_rate,
            "score": each.score,
            "seeds": each.seeds,
            "note": each.source or each.message,
        }
        yield names | state | _peak(each.peak) | {name: getattr(each.spent, name, None) for name in _COSTS}
    for caveat in table.caveats:
        yield {"kind": "caveat", "status": caveat.code, "note": caveat.message}


def _figure(name: str, estimate: Estimate | None) -> dict[str, Any]:
    if estimate is None:
        return {}
    low, high = estimate.interval or (None, None)
    return {name: estimate.value, f"{name}_low": low, f"{name}_high": high}


def _peak(peak: Peak | None) -> dict[str, Any]:
    return {f"peak_{name}": getattr(peak, name, None) for name in ("success", "fail_rate", "score", "steps")}


def _inert(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    # Where the separator is a semicolon or a tab, a spreadsheet starts a new cell after one.
    text = re.sub(r";(?=\s*[=+\-@])", ";'", re.sub(r"[\t\r\n]", " ", value))
    return f"'{text}" if _NOT_TEXT.match(text) else text
