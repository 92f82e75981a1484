"""Results as fragments of HTML, which a notebook shows in place of their `repr`."""

from collections.abc import Iterable
from pathlib import Path

from ..runs.clips import read_clips
from ..runs.summary import summarise_run
from .render import render_macro
from .report import BASELINE_TITLES, data_url, open_run, reporting_damage, verdict

_TEMPLATE = "notebook.html.j2"


def run_html(path: Path) -> str:
    """The verdict, the figures, a typical episode of the winner, its reward and the candidates."""
    with reporting_damage(path):
        folder = open_run(path)
        run, searched = summarise_run(folder), not folder.header.get("train")
        filmed = read_clips(folder.path, run.best.id) if run.best else None
        clips = sorted(filmed.clips if filmed else [], key=lambda clip: clip.kind != "typical")
        video = next((data_url(filmed.folder / clip.video) for clip in clips if filmed and clip.video), None)
        baselines = [(BASELINE_TITLES[name], result) for name, result in run.baselines.items()]
    return render_macro(_TEMPLATE, "search", run, verdict(run, searched), searched, baselines, filmed, video)


def tables_html(sections: Iterable[tuple[str, list[str], list[list[str]]]], notes: Iterable[str]) -> str:
    """Each section is a title, the heads of its columns, and rows."""
    return render_macro(_TEMPLATE, "tables", sections, notes)
