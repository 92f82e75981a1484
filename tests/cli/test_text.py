"""What the commands print of a result: its fail rate, seeds and peak, lost episodes, and the code that earned it."""

import json
import re
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

import rewardsmith
from rewardsmith.cli import interactive, text
from rewardsmith.runs.summary import Peak
from rewardsmith.search.human_feedback import Pause

SMALL = {"steps": 4096, "eval_episodes": 20, "workers": 1}


def lines(printed):
    return [" ".join(line.split()) for line in printed.splitlines()]


@pytest.fixture(scope="module")
def battery(tmp_path_factory, cases):
    """A task with `fail` and `score`, but no `success`."""
    return shutil.copytree(cases / "projects/battery", tmp_path_factory.mktemp("shown") / "battery")


@pytest.fixture(scope="module")
def trained(battery):
    return rewardsmith.train(battery / "task.toml", battery / "justcost.py", seeds=2, out=battery / "run", **SMALL)


def test_show_gives_the_fail_rate_of_each_candidate_and_seed(trained, cli):
    shown, candidate = lines(cli("show", trained.run).stdout), rewardsmith.show(trained.run).candidates[0]
    assert "id status steps success fail rate score parents notes" in shown
    assert any(
        line.startswith(f"reward trained {candidate.env_steps:,} - {candidate.fail_rate:.2f} ") for line in shown
    )
    by_seed = ", ".join(f"{seed.fail_rate:.2f}" for seed in trained.per_seed)
    row = rf"Confirmed fail rate {trained.fail_rate:.2f} on 2 seeds \(95% interval .*\); by seed {by_seed}"
    assert any(re.fullmatch(row, line) for line in shown)


def test_the_interactive_prompt_gives_the_fail_rate(trained, capsys):
    interactive._show(Pause(trained.run, 1, ["reward"], "measures", True))
    assert "success  fail rate  score" in capsys.readouterr().err


def test_a_task_without_fail_has_no_fail_rate_and_its_figure_has_its_seeds(drawn_run):
    shown = text.run_summary(rewardsmith.show(drawn_run))
    assert "fail rate" not in shown
    assert re.search(r"Confirmed score +\S+ on 1 seed\nPeak +score \S+, at [\d,]+ steps", shown)


def test_a_task_with_only_fail_shows_its_rate_in_train(battery, cli):
    (task := battery / "only.toml").write_text(re.sub(r"(?m)^score.*\n", "", (battery / "task.toml").read_text()))
    shown = cli("train", task, "native", "--steps", 2048, "--workers", 1, "--out", battery / "only").stdout
    rate = rewardsmith.show(battery / "only").best.confirmed.fail_rate
    assert {f"Trained fail rate {rate:.2f} on 1 seed", "Random play fail rate 1.00"} <= set(lines(shown))


@pytest.mark.parametrize("parts", [True, False])
def test_a_peak_stands_beside_the_figure_and_a_lost_one_is_said_in_words(trained, parts):
    peak, run = Peak(None, -3.0, 1500, 0.05, parts), rewardsmith.show(trained.run)
    run = replace(run, best=replace(run.best, confirmed=replace(run.best.confirmed, peak=peak)))
    for shown in (text.training(replace(trained, peak=peak)), text.run_summary(run)):
        assert "Peak fail rate 0.05, score -3, at 1,500 steps" in lines(shown)
        assert ("peaked earlier and then lost it. The figure is that of the end" in shown) == parts


def test_a_figure_of_the_first_release_is_called_that_of_the_best_checkpoint(tmp_path):
    run = shutil.copytree(Path(__file__).parents[1] / "stored/run-format-2", tmp_path / "run")
    shown = text.run_summary(rewardsmith.show(run))
    assert "that of the best checkpoint" in shown and "Peak" not in shown


def test_train_shows_lost_episodes(trained, tmp_path):
    state = shutil.copytree(trained.run, tmp_path / "run") / "state.json"
    stored = json.loads(state.read_text())
    stored["job_totals"] |= {"lost_episodes": 3, "lost_to": "The solver diverged."}
    state.write_text(json.dumps(stored))
    shown = text.training(replace(trained, warnings=rewardsmith.show(state.parent).warnings))
    assert re.search("Warning: 3 episodes were lost .* The solver diverged", shown)


def test_show_prints_the_code_that_earned_the_figure_and_not_an_edit(drawn_run, cli):
    best = rewardsmith.show(drawn_run).best
    Path(best.reward_path).write_text("def reward(s):\n    return {'my_edit': 0}\n")
    shown = cli("show", drawn_run).stdout
    assert best.code.strip() in shown and "has been edited" in shown and "my_edit" not in shown


def test_a_sweep_gives_each_cells_fail_rate_seeds_and_peak(battery, cli):
    grid = 'tasks = ["task.toml"]\nmethods = []\nbaselines = ["native"]\nrepeats = 1\n[train]\nsteps = 2048\n'
    (battery / "grid.toml").write_text(grid)
    command = ("sweep", battery / "grid.toml", "--out", battery / "sweep", "--workers", 1)
    done, [cell] = cli(*command), cli(*command, "--json").json["cells"]
    confirmed = rewardsmith.show(cell["run"]).best.confirmed
    assert (cell["fail_rate"], cell["seeds"], cell["peak"]) == (confirmed.fail_rate, 2, vars(confirmed.peak))
    head, row = lines(done.stdout)[:2]
    assert head == "cell status success fail rate score seeds peak"
    assert re.match(rf"\S+ finished - {confirmed.fail_rate:.2f} \S+ 2 fail rate", row)
    assert re.search(rf"finished, fail rate {confirmed.fail_rate:.2f}, score \S+ on 2 seeds", done.stderr)
