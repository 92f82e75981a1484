import json

import pytest

import rewardsmith
from rewardsmith.sweeps.cells import record_error


def said(table, code):
    return " ".join(caveat.message for caveat in table.caveats if caveat.code == code)


def test_a_sweep_gives_the_figures_worked_out_by_hand(sweep):
    for task, figures in {"a": (0.7, 0.8, 0.9), "b": (0.1, 0.4, 1.0)}.items():
        sweep.add(task, "native", 0.5, 0.6, 0.7)
        sweep.add(task, "sparse", 0.1, 0.2, 0.3)
        sweep.add(task, "ours", *figures)
    table = rewardsmith.table(sweep.path)
    row, overall = table.rows[2], table.overall[2]
    assert (row.success.value, row.score.value, row.normalised) == pytest.approx((0.8, 8, 1.5))
    assert (overall.success.value, overall.normalised.value) == pytest.approx((0.7, 1.25))
    assert 0 <= overall.success.interval[0] < 0.7 < overall.success.interval[1] <= 1
    pair = next(each for each in table.improvements if (each.arm, each.over) == ("ours", "native"))
    assert pair.probability.value == pytest.approx((8.5 / 9 + 3 / 9) / 2)
    spent = {"env_steps": 15_000, "cpu_seconds": 30, "input_tokens": 210, "output_tokens": 90, "usd": 0.75}
    assert vars(row.spent) == spent
    assert table.caveats == []
    assert rewardsmith.table(sweep.path) == table


def test_a_search_with_no_signal_counts_against_its_arm(sweep):
    sweep.add("a", "ours", 1.0)
    sweep.add("a", "ours", 0.04, None, status="no-signal")
    table = rewardsmith.table(sweep.path)
    assert [cell.source for cell in table.cells] == ["confirmation", "failed confirmation", "random play"]
    assert table.rows[0].success.value == pytest.approx((1 + 0.04 + 0.1) / 3)
    assert "1 at the figure of random play" in said(table, "no-signal")


def test_cells_without_a_result_are_shown_and_not_counted(sweep):
    sweep.add("a", "ours", 0.8)
    sweep.add("a", "ours", 0.1, status="waiting")
    sweep.add("a", "ours", None, status="failed")
    sweep.add("a", "ours", None)
    sweep.list("a", "ours")
    record_error(sweep.path, sweep.list("a", "ours"), "No such env.")
    table = rewardsmith.table(sweep.path)
    assert table.rows[0].statuses == {"finished": 1, "waiting": 1, "failed": 2, "unconfirmed": 1, "missing": 1}
    assert (table.rows[0].runs, table.rows[0].success.value, table.rows[0].success.interval) == (1, 0.8, None)
    assert "5 of 6 cells" in said(table, "incomplete")
    assert "No such env." in rewardsmith.format_table(table)


@pytest.mark.parametrize(
    ("file", "damage"),
    [
        ("run.json", lambda text: text[:40]),
        ("state.json", lambda _: "[1]"),
        ("state.json", lambda text: text.replace("0.5", "NaN")),
        ("state.json", lambda text: text.replace("0.5", '"half"')),
        ("state.json", lambda text: text.replace("0.5", "7")),
        ("candidates/r1c1/candidate.json", lambda _: "{}"),
        ("candidates/r1c1/stage-1/result.json", lambda _: "null"),
    ],
)
def test_a_damaged_cell_is_named_and_the_rest_are_tabled(sweep, file, damage):
    path = sweep.add("a", "ours", 0.8, 0.5)[1] / file
    path.write_text(damage(path.read_text()))
    table = rewardsmith.table(sweep.path)
    assert [cell.status for cell in table.cells] == ["finished", "damaged"]
    assert "c1" in table.cells[1].message
    assert (table.rows[0].success.value, table.rows[0].spent.usd) == (0.8, None)


def test_an_unknown_cost_is_not_zero(sweep):
    sweep.add("a", "ours", 0.8)
    sweep.add("a", "ours", 0.8, usd=None)
    table = rewardsmith.table(sweep.path)
    assert (table.overall[0].spent.usd, table.overall[0].spent.input_tokens) == (None, 140)


def test_scores_are_not_mixed_with_success_and_unequal_tasks_are_flagged(sweep):
    sweep.add("rated", "ours", 0.2, 0.4)
    sweep.add("scored", "ours", 5, 7, rated=False)
    sweep.add("rated", "theirs", 0.1, 0.1)
    sweep.list("scored", "theirs")
    table = rewardsmith.table(sweep.path)
    assert (table.overall[0].success.value, table.overall[0].success_tasks) == (pytest.approx(0.3), ["rated"])
    assert table.improvements[0].tasks == ["rated"]
    assert "'theirs' lacks scored" in said(table, "unequal-tasks")
    assert "scored" in said(table, "score-only")


def test_unequal_budgets_are_flagged(sweep):
    sweep.add("a", "short", 0.5, rounds=2)
    sweep.add("a", "long", 0.5, rounds=4)
    message = said(rewardsmith.table(sweep.path), "unequal-budgets")
    assert message.endswith("search steps spent: 'long' had more than 'short' on a (4,000 against 2,000).")
    sweep.add("a", "native", 0.5, steps=1050)
    assert "each training: 'native' had more than 'short'" in said(rewardsmith.table(sweep.path), "unequal-budgets")


def test_an_arm_is_normalised_by_the_baselines_of_its_own_settings(sweep):
    for steps, native in ((1000, 0.0), (2000, 0.4)):
        varied = {"train.steps": steps}
        sweep.add("a", f"native {steps}", native, varied=varied)
        sweep.add("a", f"sparse {steps}", 0.0, varied=varied)
        sweep.add("a", f"ours {steps}", 0.8, varied=varied | {"search.keep": 0.5})
    table = rewardsmith.table(sweep.path)
    assert [row.normalised for row in table.rows if not row.baseline] == [None, pytest.approx(2)]
    assert "native and sparse tie" in said(table, "baselines")


def test_many_arms_are_compared_with_the_first_only(sweep):
    for arm in range(17):
        sweep.add("a", f"arm {arm}", 0.5, rounds=1)
    table = rewardsmith.table(sweep.path)
    assert [each.arm for each in table.improvements] == ["arm 0"] * 16
    assert said(table, "many-arms")


def test_the_command_prints_json_and_refuses_what_is_no_sweep(sweep, cli, tmp_path):
    sweep.add("a", "ours", 0.5, 0.7)
    assert cli("table", sweep.path, "--json").json == json.loads(cli("table", sweep.path, "--format", "json").stdout)
    refused = cli("table", tmp_path, "--json")
    assert (refused.returncode, refused.json["error"]["code"]) == (2, "not-a-sweep")
