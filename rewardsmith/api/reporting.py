"""Writing a run's report. It runs no stored code, and reads nothing outside the run."""

from pathlib import Path

from ..core.errors import InputError
from ..core.files import write_text
from ..pages.offline import report_page
from .inputs import StrPath


def report(run: StrPath, *, out: StrPath) -> Path:
    """Write one offline HTML page about a run, finished or not, to the file `out`."""
    page, path = report_page(Path(run)), Path(out).resolve()
    if path.is_dir():
        raise InputError("unwritable", f"{path} is a folder. Name a file, such as {path / 'report.html'}.")
    try:
        write_text(path, page)
    except OSError as error:
        raise InputError("unwritable", f"Cannot write {path}: {error.strerror}. Choose another --out.") from None
    return path
