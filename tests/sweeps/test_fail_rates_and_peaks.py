import csv
import io
import json
import re
from dataclasses import asdict

import pytest

import rewardsmith
from rewardsmith.data.metrics import Result
from rewardsmith.files import write_json
from rewardsmith.runs.folder import Candidate


def caveats(sweep):
    return {caveat.code: caveat.message for caveat in rewardsmith.table(sweep.path).caveats}


def written(sweep, format):
    return rewardsmith.format_table(rewardsmith.table(sweep.path), format)


@pytest.fixture
def cheated(sweep):
    """With no test of success, `reckless` scores higher by failing."""
    sweep.add("a", "careful", 0.5, 0.6, rated=False, fails=0.02)
    sweep.add("a", "reckless", 0.8, 0.9, rated=False, fails=0.97)
    return sweep


@pytest.mark.parametrize("format", ["text", "markdown", "latex"])
def test_a_score_has_its_fail_rate_beside_it(cheated, format):
    assert re.search(r"reckless.* 0\.97 \(.* 8\.5 \(", written(cheated, format))
    assert "Compared by fail rate and then score" in written(cheated, format)


def test_programs_get_the_fail_rate_and_the_seeds(cheated):
    lines = [line for line in csv.DictReader(io.StringIO(written(cheated, "csv"))) if line["arm"] == "reckless"]
    found = {line["kind"]: (float(line["fail_rate"]), line["seeds"]) for line in lines if line["fail_rate"]}
    assert found == {"task": (0.97, "6"), "iqm": (pytest.approx(0.97), "6"), "cell": (0.97, "3")}
    table = json.loads(written(cheated, "json"))
    assert (table["rows"][1]["fail_rate"]["value"], table["cells"][2]["fail_rate"]) == (0.97, 0.97)


def test_the_report_gives_the_fail_rate_in_its_chart_its_tables_and_each_run(cheated, tmp_path):
    page = rewardsmith.report(cheated.path, out=tmp_path / "r.html").read_text("utf-8")
    assert "reckless: fail rate 0.97 (6 seeds)" in page and "<th>Fail rate</th>" in page
    assert ">9, fail rate 0.97 (3 seeds)</a>" in page


@pytest.mark.parametrize("format", ["text", "markdown", "latex", "csv"])
def test_a_sweep_without_fail_has_no_such_column(sweep, format):
    sweep.add("a", "ours", 0.5, 0.6, peak=0.5)
    assert not re.search("(?i)fail.rate", written(sweep, format))


@pytest.mark.parametrize(
    ("fails", "rated", "chance"),
    [(0.97, False, 1), (0.03, False, 0), (0.97, True, 0)],
    ids=["a clearly lower fail rate wins", "within noise, score decides", "success decides"],
)
def test_arms_are_compared_as_the_task_ranks(sweep, fails, rated, chance):
    sweep.add("a", "careful", 0.5, 0.6, rated=rated, fails=0.02)
    sweep.add("a", "other", 0.8, 0.9, rated=rated, fails=fails)
    [pair] = rewardsmith.table(sweep.path).improvements
    assert (pair.arm, pair.probability.value) == ("careful", chance)


def test_the_curve_follows_the_leader_and_not_the_highest_score(sweep):
    [folder] = sweep.add("a", "ours", 0.5, rated=False, fails=0.0, rounds=1)
    cheat = Candidate("r1c2", 1, status="trained", result=Result(100, score=99.0, fail_rate=0.97))
    write_json(folder / "candidates/r1c2/candidate.json", asdict(cheat))
    assert rewardsmith.table(sweep.path).cells[0].progress == [(1000, 9.0)]


def test_a_fail_rate_that_an_older_cell_did_not_keep_is_unknown_and_flagged(cheated):
    state = cheated.path / "cells/c3/state.json"
    state.write_text(state.read_text().replace("0.97", "null"))
    assert rewardsmith.table(cheated.path).rows[1].fail_rate is None
    assert "'reckless' on a" in caveats(cheated)["unknown-fail-rate"]


def test_a_peak_stands_beside_its_row_and_a_lost_one_is_named(sweep):
    sweep.add("a", "ours", 0.5, peak=0.5)
    assert "lost-peak" not in caveats(sweep)
    sweep.add("a", "ours", 0.1, peak=0.9)
    assert re.search(r"ours +2 +0\.30 .* 6 +success 0\.70", written(sweep, "text"))
    assert re.fullmatch("Training peaked earlier and then lost it.*: c1.", caveats(sweep)["lost-peak"])


def test_older_cells_do_not_compare_with_newer_ones(sweep):
    sweep.add("a", "old", 0.5)
    assert "mixed-checkpoints" not in caveats(sweep)
    sweep.add("a", "new", 0.5, peak=0.5)
    sweep.add("a", "new", None, status="no-signal")
    said = caveats(sweep)["mixed-checkpoints"]
    assert re.search("best checkpoint of the whole training.* do not compare.*: c0.$", said)


def test_a_file_of_the_users_among_the_runs_pages_stops_the_report_before_anything_is_written(sweep, tmp_path):
    sweep.add("a", "ours", 0.5, 0.7)
    out, first, second = (tmp_path / name for name in ("r.html", "r-runs/c0.html", "r-runs/c1.html"))
    for _ in range(2):
        rewardsmith.report(sweep.path, out=out)
    out.unlink()
    first.unlink()
    second.write_text("<!doctype html><title>Mine</title>")
    with pytest.raises(rewardsmith.InputError, match=r"c1\.html exists and is not a report"):
        rewardsmith.report(sweep.path, out=out)
    assert (out.exists(), first.exists(), second.read_text()) == (False, False, "<!doctype html><title>Mine</title>")
