import csv
import html
import io
import re
import shutil
import subprocess
from urllib.parse import unquote

import pytest
from markdown_it import MarkdownIt

import rewardsmith
from rewardsmith.sweeps import report as page
from rewardsmith.sweeps.report import budget_charts, mean_progress

NAMES = ["=1+1", "@a|b", "-x_y_ *z*", "[a](b) <b>c</b>", r"\input{f} 5% & $#^~--", "1e5", '`"é 任务"`']


@pytest.fixture
def named(sweep):
    for name in NAMES:
        sweep.add(name, name, -0.5, -0.7, rated=False, rounds=1, usd=None)
    sweep.list("two\nlines", "ours")
    return rewardsmith.table(sweep.path)


def test_a_spreadsheet_gets_names_as_text_and_numbers_as_numbers(named):
    lines = list(csv.DictReader(io.StringIO(rewardsmith.format_table(named, "csv"))))
    assert [line["arm"] for line in lines[:7]] == [f"'{name}" if name[0] in "=@-1" else name for name in NAMES]
    assert (lines[0]["score"], lines[0]["success"], lines[0]["usd"]) == ("-6.0", "", "")
    assert {"kind": "cell", "status": "missing"}.items() <= [x for x in lines if x["cell"]][-1].items()


def test_markdown_shows_names_as_they_are(named):
    shown = MarkdownIt().enable("table").render(rewardsmith.format_table(named, "markdown"))
    assert {*NAMES, "two lines"} <= {html.unescape(cell) for cell in re.findall("<td>([^<]*)</td>", shown)}


def test_latex_escapes_names(named):
    source = rewardsmith.format_table(named, "latex")
    assert r"\textbackslash{}input\{f\} 5\% \& \$\#\textasciicircum{}" in source
    assert "$-$6" in source


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_latex_compiles_with_no_package(named, tmp_path):
    body = rewardsmith.format_table(named, "latex")
    (tmp_path / "t.tex").write_text(
        f"\\documentclass{{article}}\\begin{{document}}\n{body}\n\\end{{document}}", "utf-8"
    )
    done = subprocess.run(["pdflatex", "-interaction=nonstopmode", "t.tex"], cwd=tmp_path, capture_output=True)
    assert done.returncode == 0, done.stdout[-2000:]


def test_an_unknown_format_names_the_nearest(named):
    with pytest.raises(rewardsmith.InputError, match="latex"):
        rewardsmith.format_table(named, "latx")


def links(report):
    return [report.parent / unquote(link) for link in re.findall(r'href="(\./[^"]+)"', report.read_text("utf-8"))]


def test_the_report_keeps_names_as_text_and_links_to_each_runs_page(sweep, named, tmp_path):
    report = rewardsmith.report(sweep.path, out=tmp_path / "a #1.html")
    text = report.read_text("utf-8")
    assert "<b>c</b>" not in text
    assert all(name in html.unescape(text) for name in NAMES)
    assert [link.is_file() for link in links(report)] == [True] * 14


def test_a_large_sweep_links_to_folders(sweep, tmp_path, monkeypatch):
    monkeypatch.setattr(page, "MOST_PAGES", 1)
    folders = sweep.add("a", "ours", 0.5, 0.7)
    assert [link.resolve() for link in links(rewardsmith.report(sweep.path, out=tmp_path / "r.html"))] == folders


def test_a_sweep_that_has_not_begun_has_a_report(sweep, tmp_path):
    sweep.list("a", "ours")
    assert "0 of 1" in rewardsmith.report(sweep.path, out=tmp_path / "r.html").read_text("utf-8")


def test_the_chart_keeps_the_unconfirmed_curve_apart_from_the_confirmed_end(sweep):
    sweep.add("a", "ours", 0.5, 0.7)
    sweep.add("a", "native", 0.3)
    ours, native = budget_charts(rewardsmith.table(sweep.path))[0].series
    assert (ours.points, ours.steps, ours.end.value) == ([(1000, 0.45), (2000, 0.9)], 5000, 0.6)
    assert (native.points, native.steps, native.end.value) == ([], None, 0.3)
    assert mean_progress([[(10, 1.0)], [(10, 0.0), (30, 0.5)]]) == [(10, 0.5), (20, 0.75)]
