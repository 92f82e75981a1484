"""`table`, which compares the arms of a sweep. It runs no stored code."""

from pathlib import Path

from ..sweeps.formats import writer
from ..sweeps.table import Table, tabulate
from .inputs import StrPath


def table(sweep: StrPath) -> Table:
    """The figures of a sweep, finished or not. The same folder always gives the same figures."""
    return tabulate(Path(sweep))


def format_table(table: Table, format: str = "text") -> str:
    """A table as `text`, `markdown`, `csv`, `latex` or `json`."""
    return writer(format)(table)
