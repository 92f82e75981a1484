"""Writing a sweep's table as text, Markdown, LaTeX, CSV or JSON. Users' names are escaped for each."""

import csv
import io
import json
import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

from ..data.metrics import counted, number
from ..errors import InputError, suggest
from ..runs.figures import TITLES, columns, figure, value_of
from ..runs.summary import Peak
from ..stats.aggregate import Estimate
from .cells import CellResult
from .table import Cost, Row, Table

UNKNOWN = "-"
LEGEND = (
    "Figures are confirmed on fresh seeds, with 95% intervals over the repeats in brackets. "
    "Seeds counts the trainings behind a row, and a peak is of their best checkpoints. "
    "Normalised is (arm - sparse) / |native - sparse|. A dash is unknown."
)
_MESSAGE_LENGTH = 200
_COST_COLUMNS = list(Cost.__dataclass_fields__)
_CSV_COLUMNS = [
    *("kind", "task", "arm", "over", "cell", "status", "cells", "runs", "tasks"),
    *(name + end for name in ("success", "score", "normalised", "probability") for end in ("", "_low", "_high")),
    *_COST_COLUMNS,
    "note",
    *("seeds", "peak_success", "peak_score", "peak_steps"),
]
# Last, so that the others are in the same places with or without them.
_FAIL_COLUMNS = ["fail_rate", "fail_rate_low", "fail_rate_high", "peak_fail_rate"]
_GUIDED_COLUMNS = ["guided", "guide_success", "guide_score", "sparse_success", "sparse_score"]
_NOT_TEXT = re.compile(r"\s*[=+\-@\uff1d\uff0b\uff0d\uff20]|\s*\.?\d[\d.,:/eE+\-%\s]*$")
# Between letters, an underscore means nothing to Markdown. Some viewers make links of bare addresses.
_MARKDOWN = re.compile(r"[\\`*\[\]<>|&~$#@]|(?<![^\W_])_|_(?![^\W_])|:(?=\S)|(?<=www)\.")
_LATEX = {
    **{sign: f"\\{sign}" for sign in "&%$#_{}"},
    # These would be read as an argument of the \\ before them, or would join the next sign in a ligature.
    **{sign: f"{{{sign}}}" for sign in "[]*"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "`": r"\textasciigrave{}",
    "-": "-{}",
}
# The letters beyond ASCII that pdfLaTeX sets with no package.
_LATIN = re.compile(r"(?![ÐðÞþ])[À-ÿ]")
# A tabular cannot break, and would run off the page.
_ROWS_PER_PAGE = 40
_rate = partial(figure, measure="success")


@dataclass(frozen=True)
class Section:
    """One of the tables that are printed. Its first `names` columns hold names or prose, and the rest figures."""

    title: str
    head: list[str]
    rows: list[list[str]]
    names: int


def sections(table: Table) -> list[Section]:
    """Those that have rows."""
    pairs = [[each.arm, each.over, *_over(each.probability, each.tasks)] for each in table.improvements]
    costs = [[each.arm, *_cost(each.spent)] for each in table.overall]
    unconfirmed = [[each.cell.name, each.status, note(each)] for each in table.cells if each.source != "confirmation"]
    every = [
        _by_task(table),
        _guided(table),
        _variants(table),
        _overall(table),
        Section("Probability of improvement", ["Arm", "Over", "Probability", "Tasks"], pairs, 2),
        Section("Spent in all", ["Arm", "Env steps", "CPU s", "Tokens in", "Tokens out", "USD"], costs, 1),
        Section("Cells with no confirmed winner", ["Cell", "Status", "Note"], unconfirmed, 3),
    ]
    return [section for section in every if section.rows]


def note(result: CellResult) -> str:
    """Why a cell has no confirmed winner."""
    if result.source:
        return "" if result.source == "confirmation" else f"Counted at the figure of {result.source}."
    text = " ".join(result.message.split())
    return text if len(text) <= _MESSAGE_LENGTH else f"{text[:_MESSAGE_LENGTH]}..."


def label(result: CellResult) -> str:
    """A cell's result in a few words, such as `-16.3, fail rate 0.97 (3 seeds)`."""
    if not (result.source and result.measure):
        return ""
    said = figure(getattr(result, result.measure), result.measure)
    said += f", fail rate {_rate(result.fail_rate)}" if result.can_fail else ""
    return f"{said} ({counted(result.seeds, 'seed')})" if result.seeds else said


def _by_task(table: Table) -> Section:
    fails, peaks = table.can_fail, any(row.peak for row in table.rows)
    head = ["Task", "Arm", "Runs", "Success", *["Fail rate"] * fails, "Score", *table.rules]
    head += ["Normalised", "Seeds", *["Peak"] * peaks]
    rows = []
    for r in table.rows:
        figures = [_estimate(r.success), *[_estimate(r.fail_rate)] * fails, _estimate(r.score, number)]
        figures += [_estimate(r.rules.get(name), number) for name in table.rules]
        rows.append([r.task, r.arm, _runs(r), *figures, _rate(r.normalised), str(r.seeds), *[_peak(r)] * peaks])
    return Section("By task", head, rows, 2)


def _guided(table: Table) -> Section:
    rows = []
    for row in table.rows:
        if row.guided and row.measure:
            own = getattr(row, row.measure)
            values = own and own.value, value_of(row.guide, row.measure), value_of(row.sparse, row.measure)
            rows.append([row.task, row.arm, row.measure, *(figure(value, row.measure) for value in values)])
    return Section("Guided", ["Task", "Arm", "Measure", "Guided", "The guide itself", "Sparse, guided"], rows, 3)


def _variants(table: Table) -> Section:
    varied = [(row, name, variant) for row in table.rows for name, variant in row.variants.items()]
    names = columns(variant for *_, variant in varied)
    rows = [
        [row.task, row.arm, name, *(figure(value_of(v, each), each) for each in names), "yes" if v.breaks else "no"]
        for row, name, v in varied
    ]
    titles = [TITLES[name].capitalize() if name in TITLES else name for name in names]
    return Section("Variants", ["Task", "Arm", "Variant", *titles, "Breaks"], rows, 3)


def _peak(row: Row) -> str:
    if not (row.peak and row.measure):
        return UNKNOWN
    fails = "" if row.peak.fail_rate is None else f", fail rate {_rate(row.peak.fail_rate)}"
    return f"{row.measure} {figure(getattr(row.peak, row.measure), row.measure)}{fails}"


def _overall(table: Table) -> Section:
    fails = table.can_fail
    head = ["Arm", "Success", "Tasks", *["Fail rate", "Tasks"] * fails, "Normalised", "Tasks", "Seeds"]
    rows = []
    for o in table.overall:
        rates = _over(o.success, o.success_tasks) + _over(o.fail_rate, o.fail_rate_tasks) * fails
        rows.append([o.arm, *rates, *_over(o.normalised, o.normalised_tasks), str(o.seeds)])
    return Section("Interquartile mean over tasks", head, rows, 1)


def _runs(row: Row) -> str:
    count = str(row.runs) if row.runs == row.cells else f"{row.runs} of {row.cells}"
    others = ", ".join(f"{n} {status}" for status, n in row.statuses.items() if status != "finished")
    return f"{count} ({others})" if others else count


def _over(estimate: Estimate | None, tasks: Sequence[str]) -> list[str]:
    return [_estimate(estimate), str(len(tasks))]


def _cost(cost: Cost) -> list[str]:
    counts = (cost.env_steps, cost.cpu_seconds, cost.input_tokens, cost.output_tokens)
    dollars = number(cost.usd) if 0 < (cost.usd or 0) < 0.01 else _rate(cost.usd)
    return [*(UNKNOWN if count is None else f"{count:,.0f}" for count in counts), dollars]


def _estimate(estimate: Estimate | None, show: Callable[[float], str] = _rate) -> str:
    if estimate is None:
        return UNKNOWN
    ends = estimate.interval
    return show(estimate.value) + (f" ({show(ends[0])} to {show(ends[1])})" if ends else "")


def as_text(table: Table) -> str:
    notes = "\n".join([LEGEND, *(f"Note: {_one_line(caveat.message)}" for caveat in table.caveats)])
    return "\n\n".join([*map(_text_section, sections(table)), notes])


def _text_section(section: Section) -> str:
    rows = [[*map(_one_line, row)] for row in (section.head, *section.rows)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join([section.title, *("  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)])


def _one_line(text: str) -> str:
    """On one line, with nothing that would command a terminal or reorder what follows."""
    return "".join(sign if sign.isprintable() else "\N{REPLACEMENT CHARACTER}" for sign in " ".join(text.split()))


def as_markdown(table: Table) -> str:
    notes = "\n".join(f"- Note: {_markdown(caveat.message)}" for caveat in table.caveats)
    return "\n\n".join(filter(None, [*map(_markdown_section, sections(table)), _markdown(LEGEND), notes]))


def _markdown_section(section: Section) -> str:
    head, *body = ([*map(_markdown, row)] for row in (section.head, *section.rows))
    rows = [head, ["---"] * len(head), *body]
    return "\n".join([f"**{section.title}**", "", *(f"| {' | '.join(row)} |" for row in rows)])


def _markdown(text: str) -> str:
    return _MARKDOWN.sub(r"\\\g<0>", _one_line(text))


def as_latex(table: Table) -> str:
    """For `\\input`. It needs no package."""
    notes = [LEGEND, *(f"Note: {caveat.message}" for caveat in table.caveats)]
    return "\n\n".join([*map(_latex_section, sections(table)), *(f"\\noindent {_latex(note)}" for note in notes)])


def _latex_section(section: Section) -> str:
    def line(row: list[str]) -> str:
        figures = [re.sub(r"-(?=\d)", "$-$", _latex(t)) if t != UNKNOWN else "--" for t in row[section.names :]]
        return " & ".join([*map(_latex, row[: section.names]), *figures]) + r" \\"

    layout = "l" * (len(section.head) - 1) + (r"p{0.4\linewidth}" if section.names == len(section.head) else "l")
    lines = [rf"\noindent\textbf{{{section.title}}}\par\nopagebreak"]
    for start in range(0, len(section.rows), _ROWS_PER_PAGE):
        body = [
            r"\hline",
            line(section.head),
            r"\hline",
            *map(line, section.rows[start : start + _ROWS_PER_PAGE]),
            r"\hline",
        ]
        lines += [rf"\noindent\begin{{tabular}}{{{layout}}}", *body, r"\end{tabular}\par\bigskip"]
    return "\n".join(lines)


def _latex(text: str) -> str:
    def escaped(sign: str) -> str:
        return _LATEX.get(sign, sign) if sign.isascii() or _LATIN.match(sign) else f"{{[}}U+{ord(sign):04X}{{]}}"

    return re.sub(r"-\{\}(?=\w)", "-", "".join(map(escaped, unicodedata.normalize("NFC", _one_line(text)))))


def as_csv(table: Table) -> str:
    """Numbers are bare and exact, and what is unknown is empty."""
    out = io.StringIO()
    names = _CSV_COLUMNS + _FAIL_COLUMNS * table.can_fail
    names += [f"rule_{name}{end}" for name in table.rules for end in ("", "_low", "_high")]
    names += ["variant"] * any(row.variants for row in table.rows)
    names += _GUIDED_COLUMNS * any(row.guided for row in table.rows)
    writer = csv.DictWriter(out, names, extrasaction="ignore", lineterminator="\n")
    writer.writeheader()
    writer.writerows({column: _csv_safe(value) for column, value in line.items()} for line in _csv_rows(table))
    return out.getvalue().removesuffix("\n")


def _csv_rows(table: Table) -> Iterator[dict[str, Any]]:
    for row in table.rows:
        names = {"kind": "task", "task": row.task, "arm": row.arm, "cells": row.cells, "runs": row.runs}
        figures = (
            _estimate_columns("success", row.success)
            | _estimate_columns("score", row.score)
            | {"normalised": row.normalised}
        )
        figures |= _estimate_columns("fail_rate", row.fail_rate) | _peak_columns(row.peak) | {"seeds": row.seeds}
        for name, estimate in row.rules.items():
            figures |= _estimate_columns(f"rule_{name}", estimate)
        yield names | figures | asdict(row.spent) | _guided_columns(row.guided, row)
        for name, variant in row.variants.items():
            said = {"kind": "variant", "variant": name, "note": "breaks" * variant.breaks}
            yield (
                names | said | {measure: getattr(variant, measure) for measure in TITLES} | _rule_columns(variant.rules)
            )
    for arm in table.overall:
        for name in ("success", "fail_rate", "normalised"):
            if tasks := getattr(arm, f"{name}_tasks"):
                names = {"kind": "iqm", "arm": arm.arm, "tasks": len(tasks), "seeds": arm.seeds}
                yield names | _estimate_columns(name, getattr(arm, name))
        yield {"kind": "spent", "arm": arm.arm} | asdict(arm.spent)
    for pair in table.improvements:
        names = {"kind": "improvement", "arm": pair.arm, "over": pair.over, "tasks": len(pair.tasks)}
        yield names | _estimate_columns("probability", pair.probability)
    for each in table.cells:
        names = {"kind": "cell", "task": each.cell.task, "arm": each.cell.arm, "cell": each.cell.name}
        state = {
            "status": each.status,
            "success": each.success,
            "fail_rate": each.fail_rate,
            "score": each.score,
            "seeds": each.seeds,
            "note": each.source or each.message,
            **_rule_columns(each.rules),
            **_guided_columns(each.cell.guided, each),
        }
        yield (
            names | state | _peak_columns(each.peak) | {name: getattr(each.spent, name, None) for name in _COST_COLUMNS}
        )
    for caveat in table.caveats:
        yield {"kind": "caveat", "status": caveat.code, "note": caveat.message}


def _estimate_columns(name: str, estimate: Estimate | None) -> dict[str, Any]:
    if estimate is None:
        return {}
    low, high = estimate.interval or (None, None)
    return {name: estimate.value, f"{name}_low": low, f"{name}_high": high}


def _rule_columns(rules: dict[str, float | None]) -> dict[str, Any]:
    return {f"rule_{name}": value for name, value in rules.items()}


def _guided_columns(guided: bool, result: Row | CellResult) -> dict[str, Any]:
    values = [value_of(each, name) for each in (result.guide, result.sparse) for name in ("success", "score")]
    return dict(zip(_GUIDED_COLUMNS, [int(guided), *values], strict=True))


def _peak_columns(peak: Peak | None) -> dict[str, Any]:
    return {f"peak_{name}": getattr(peak, name, None) for name in ("success", "fail_rate", "score", "steps")}


def _csv_safe(value: Any) -> Any:
    """Text that a spreadsheet will not take for a formula, a number or a date."""
    if not isinstance(value, str):
        return value
    # Where the separator is a semicolon or a tab, a spreadsheet starts a new cell after one.
    text = re.sub(r";(?=\s*[=+\-@])", ";'", re.sub(r"[\t\r\n]", " ", value))
    return f"'{text}" if _NOT_TEXT.match(text) else text


def as_json(table: Table) -> str:
    return json.dumps(asdict(table), indent=1)


FORMATS: dict[str, Callable[[Table], str]] = {
    "text": as_text,
    "markdown": as_markdown,
    "csv": as_csv,
    "latex": as_latex,
    "json": as_json,
}


def writer(format: str) -> Callable[[Table], str]:
    if format not in FORMATS:
        raise InputError("bad-flag", f"There is no format `{format}`. {suggest(format, FORMATS)}")
    return FORMATS[format]
