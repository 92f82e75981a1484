"""Writing a table as text, Markdown, LaTeX, CSV or JSON. A name stays a name in each."""

import json
import re
import unicodedata
from collections.abc import Callable
from dataclasses import asdict

from ..core.errors import InputError, suggest
from .sheets import KEY, UNKNOWN, Sheet, sheets
from .spreadsheet import as_csv
from .table import Table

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
_ROWS_A_PAGE = 40


def as_text(table: Table) -> str:
    notes = "\n".join([KEY, *(f"Note: {_line(caveat.message)}" for caveat in table.caveats)])
    return "\n\n".join([*map(_text_sheet, sheets(table)), notes])


def as_markdown(table: Table) -> str:
    notes = "\n".join(f"- Note: {_markdown(caveat.message)}" for caveat in table.caveats)
    return "\n\n".join(filter(None, [*map(_markdown_sheet, sheets(table)), _markdown(KEY), notes]))


def as_latex(table: Table) -> str:
    """For `\\input`. It needs no package."""
    notes = [KEY, *(f"Note: {caveat.message}" for caveat in table.caveats)]
    return "\n\n".join([*map(_latex_sheet, sheets(table)), *(f"\\noindent {_latex(note)}" for note in notes)])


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


def _text_sheet(sheet: Sheet) -> str:
    rows = [[*map(_line, row)] for row in (sheet.head, *sheet.rows)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join([sheet.title, *("  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)])


def _markdown_sheet(sheet: Sheet) -> str:
    rows = [sheet.head, ["---"] * len(sheet.head), *([*map(_markdown, row)] for row in sheet.rows)]
    return "\n".join([f"**{sheet.title}**", "", *(f"| {' | '.join(row)} |" for row in rows)])


def _latex_sheet(sheet: Sheet) -> str:
    def line(row: list[str]) -> str:
        figures = [re.sub(r"-(?=\d)", "$-$", _latex(t)) if t != UNKNOWN else "--" for t in row[sheet.names :]]
        return " & ".join([*map(_latex, row[: sheet.names]), *figures]) + r" \\"

    columns = "l" * (len(sheet.head) - 1) + (r"p{0.4\linewidth}" if sheet.names == len(sheet.head) else "l")
    lines = [rf"\noindent\textbf{{{sheet.title}}}\par\nopagebreak"]
    for start in range(0, len(sheet.rows), _ROWS_A_PAGE):
        body = [r"\hline", line(sheet.head), r"\hline", *map(line, sheet.rows[start : start + _ROWS_A_PAGE]), r"\hline"]
        lines += [rf"\noindent\begin{{tabular}}{{{columns}}}", *body, r"\end{tabular}\par\bigskip"]
    return "\n".join(lines)


def _line(text: str) -> str:
    """On one line, with nothing that would command a terminal or reorder what follows."""
    return "".join(sign if sign.isprintable() else "\N{REPLACEMENT CHARACTER}" for sign in " ".join(text.split()))


def _markdown(text: str) -> str:
    return _MARKDOWN.sub(r"\\\g<0>", _line(text))


def _latex(text: str) -> str:
    def escaped(sign: str) -> str:
        return _LATEX.get(sign, sign) if sign.isascii() or _LATIN.match(sign) else f"{{[}}U+{ord(sign):04X}{{]}}"

    return re.sub(r"-\{\}(?=\w)", "-", "".join(map(escaped, unicodedata.normalize("NFC", _line(text)))))
