"""Writing the report of a run or a sweep. It runs no stored code."""

from pathlib import Path

from ..core.errors import InputError, writing_to
from ..core.files import write_text
from ..pages.offline import report_page
from ..pages.replacing import require_replaceable
from ..sweeps.folder import INDEX
from .inputs import StrPath


def report(run: StrPath, *, out: StrPath) -> Path:
    """Write one offline HTML page about a run or a sweep, finished or not, to the file `out`.

    The pages of a sweep's runs go in a folder beside it. Only earlier reports are replaced.
    """
    path = Path(out).resolve()
    if path.is_dir():
        raise InputError("unwritable", f"{path} is a folder. Name a file, such as {path / 'report.html'}.")
    require_replaceable(path)
    if Path(run, INDEX).is_file():
        from ..sweeps.page import sweep_pages

        for file, page in sweep_pages(Path(run), path):
            _write(file, page)
    else:
        _write(path, report_page(Path(run)))
    return path


def _write(path: Path, page: str) -> None:
    with writing_to(path):
        write_text(path, page)
