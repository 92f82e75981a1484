import csv
import json
import shlex
import shutil
from pathlib import Path

import pytest

import rewardsmith
from rewardsmith.api.inputs import resolve
from rewardsmith.cli import text
from rewardsmith.data.metrics import Result
from rewardsmith.runs.folder import RunFolder
from rewardsmith.stats.intervals import beats_on_seeds

RIGHT = "def guide(s):\n    return np.ones((len(s.x), 1))\n"
LEFT = "def guide(s):\n    return -np.ones((len(s.x), 1))\n"
REWARD = "def reward(s, prev):\n    return {'right': s.x - prev.x}\n"
BACKWARDS = "def reward(s, prev):\n    return {'left': prev.x - s.x}\n"
SMALL = {"steps": 1024, "eval_episodes": 8, "net": [16, 16], "critic": {"explore_steps": 0, "screen": "off"}}
SEARCH = SMALL | {"candidates": 1, "confirm_seeds": 1}
NO_FIELDS = {"measure": {"success": "s.step > 9", "score": "s.step"}}
SCORE_ONLY = {"goal": "Move right.", "env": "line.py:Line", "horizon": 8, "measure": {"score": "s.x"}}


def said(code):
    return f"A plan.\n\n```python\n{code}```\n"


@pytest.fixture(autouse=True)
def _files(line):
    for name, code in {"right": RIGHT, "left": LEFT, "reward": REWARD, "backwards": BACKWARDS}.items():
        Path(f"{name}.py").write_text(code)


@pytest.fixture(scope="module")
def _searched(tmp_path_factory, toys, replay):
    # Exploration finds a success here, so only --guided has a guide asked for.
    settings = SEARCH | {"critic": {"explore_steps": 3000}, "model": replay(said(REWARD), said(RIGHT))}
    out = tmp_path_factory.mktemp("guided") / "taught"
    rewardsmith.run(toys / "line.toml", guided=True, out=out, **settings)
    return out


@pytest.fixture
def searched(_searched, tmp_path):
    return shutil.copytree(_searched, tmp_path / "taught")


def test_a_guided_search_asks_for_a_guide_and_confirms_beside_sparse_on_the_same_seeds(searched):
    shown = rewardsmith.show(searched)
    confirmed = shown.best.confirmed
    assert (shown.guided, shown.guide.by, shown.guide.learnt_from, shown.spent.env_steps) == (True, "model", True, 3072)
    assert (confirmed.guided, confirmed.success, confirmed.beats_sparse) == (True, 1.0, False)
    assert shown.sparse == confirmed.sparse and shown.sparse.per_seed[0].seed == confirmed.per_seed[0].seed
    assert "Training is SAC" in (searched / "calls/r1c1-a0.prompt.md").read_text(encoding="utf-8")
    resumed = rewardsmith.resume(searched, guided=True, model="manual")
    assert (resumed.best, resumed.spent.env_steps) == (shown.best, 3072)


def test_every_view_marks_the_figure_and_does_not_credit_a_reward_that_ties_with_sparse(searched):
    shown, export = rewardsmith.show(searched), rewardsmith.export(searched, out="export")
    page = rewardsmith.report(searched, out="report.html").read_text(encoding="utf-8")
    for view in (text.run_summary(shown), shown._repr_html_(), page, (export / "README.md").read_text("utf-8")):
        assert "does not show that the reward teaches" in view and "success 1.00, score 1 in 8 episodes" in view
        assert "rained from scratch on 1" not in view and "no part in training" not in view
    assert 'warn" id="verdict">Confirmed with a guide, but no better than sparse' in page
    report = json.loads((export / "export.json").read_text())["report"]
    assert (report["guided"], report["guide"]["success"], report["sparse"]["success"]) == (True, 1.0, 1.0)


def test_an_earlier_runs_policy_guides_a_network_of_another_size_and_keeps_its_mark(line, searched):
    settings = SMALL | {"net": [8], "guided": True, "out": "run"}
    trained = rewardsmith.train(line, "sparse", guide=searched, **settings)
    assert (trained.guide.origin, trained.guide.success, trained.env_steps) == ("taught/r1c1 (guided)", 1.0, 1024)
    assert (trained.sparse.score, trained.beats_sparse) == (trained.score, None)
    with pytest.raises(rewardsmith.InputError, match="Add --guided to learn from it, or --algo sac"):
        rewardsmith.run(line, start_from=searched, algo="ppo", **SEARCH)
    with pytest.raises(rewardsmith.InputError, match=r"only for training. Add --guided"):
        rewardsmith.train(line, "sparse", guide=searched)
    with pytest.raises(
        rewardsmith.RewardError, match=r"observation of size 1 .* this task has an observation of size 3"
    ):
        rewardsmith.train(line, "native", guide=searched, guided=True, env="Pendulum-v1", **NO_FIELDS)
    shutil.rmtree(searched)
    readme = (rewardsmith.export("run", out="export") / "README.md").read_text(encoding="utf-8")
    assert "trained on `sparse`" in readme and "the policy of taught/r1c1 (guided)" in readme
    assert rewardsmith.resume("run").best.confirmed.score == trained.score


def test_a_run_that_teaches_nothing_names_a_command_that_trains_with_the_guide(line, replay, cli):
    Path("line.toml").write_text(line.read_text().replace("[train]", '[train]\nalgo = "ppo"\nlog_std = -1.0'))
    model, fields = replay(said(BACKWARDS)), {"twice": {"expr": "2 * s.x"}}
    ended = rewardsmith.run(line, model=model, guide="right.py", out="alone", fields=fields, **SEARCH)
    assert (ended.status, ended.guided) == ("no-signal", False) and "No reward taught the task alone" in ended.message
    name, *arguments = shlex.split(ended.message.splitlines()[-1])
    done = cli(*arguments, "--json")
    assert (name, done.returncode, done.json["guided"], done.json["env_steps"]) == ("rewardsmith", 0, True, 2048)
    assert (done.json["beats_sparse"], done.json["sparse"]["success"], done.json["guide"]["success"]) == (False, 1, 1)
    assert list(RunFolder(Path(done.json["run"])).stored_task.fields) == ["twice"]
    with pytest.raises(rewardsmith.InputError, match=r"began without --guided(.|\n)*rewardsmith train"):
        rewardsmith.resume("alone", guided=True)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"algo": "ppo", "guide": "right.py"}, "`ppo` cannot learn"),
        ({"trainer": "sb3", "algo": "sac", "guide": "right.py"}, "`sb3` cannot learn"),
        ({"confirm_with": "line.py:train", "guide": "right.py"}, "use --confirm-with auto"),
        ({"model": "builtin"}, "No language model"),
        ({"model": "manual", "method": "eureka"}, "guide_attempts` is 0"),
        ({"log_std": 0.0, "guide": "right.py"}, "SAC would ignore it"),
    ],
)
@pytest.mark.parametrize("command", [rewardsmith.run, rewardsmith.estimate])
def test_what_cannot_be_guided_is_refused_before_a_folder_is_made(line, command, settings, cause):
    with pytest.raises(rewardsmith.InputError, match=cause):
        command(line, guided=True, **settings)
    assert not Path("runs").exists()


def test_a_dropped_guide_stops_a_guided_run_before_any_training(line, replay):
    with pytest.raises(rewardsmith.InputError, match="no guide to learn from"):
        rewardsmith.train(line, "reward.py", guided=True)
    with pytest.raises(rewardsmith.RewardError, match=r"never succeeded.*nothing was trained"):
        rewardsmith.train(line, "reward.py", guide="left.py", guided=True, out="run", **SMALL)
    assert (rewardsmith.show("run").status, rewardsmith.show("run").spent.env_steps) == ("failed", 0)


def test_on_a_task_with_only_a_score_the_model_is_asked_until_a_guide_is_kept(replay):
    settings = SEARCH | {"model": replay(said(LEFT)), "guided": True, "out": "run", "workers": 1}
    with pytest.raises(rewardsmith.RewardError, match="clearly above untrained play, in 1 attempt"):
        rewardsmith.run(SCORE_ONLY, guide_attempts=1, **settings)
    assert "should get a high score" in Path("run/calls/guide-a0.prompt.md").read_text(encoding="utf-8")
    waiting = rewardsmith.resume("run", guide_attempts=3, model="manual")
    assert "guide-a1" in waiting.message and "`skip`" not in waiting.message
    Path("run/calls/guide-a1.reply.md").write_text(said(RIGHT))
    waiting = rewardsmith.resume("run")
    assert "r1c1-a0" in waiting.message and (waiting.guide.attempts, waiting.guide.kept) == (2, True)
    assert "did not do clearly better" in Path("run/calls/guide-a1.prompt.md").read_text(encoding="utf-8")


def test_keys_that_were_written_for_ppo_do_not_reach_the_guided_learner(line):
    Path("line.toml").write_text(line.read_text().replace("[train]", "[train]\nrollout = 9\nentropy = 0.5\nepochs = 2"))
    with resolve(line, {}) as alone, resolve(line, {"guided": True, "train.gamma": 0.9}) as guided:
        assert alone.task.train.rollout and alone.task.train.algo == "auto"
        train = guided.task.train
        assert (train.rollout, train.entropy, train.epochs, train.log_std) == (None,) * 4


def test_a_run_that_stores_ppo_is_found_by_the_same_command_with_no_job_done_again(line):
    first = rewardsmith.train(line, "reward.py", out="run", algo="ppo", **SMALL)
    results = {path: path.stat().st_mtime_ns for path in Path("run").glob("[!.]*/**/result.json")}
    assert rewardsmith.train(line, "reward.py", out="run", **SMALL).per_seed == first.per_seed
    assert {path: path.stat().st_mtime_ns for path in results} == results
    with pytest.raises(rewardsmith.InputError, match="holds a run without --guided"):
        rewardsmith.train(line, "reward.py", out="run", guide="right.py", guided=True, **SMALL)


def test_a_sweep_keeps_guided_cells_apart_and_marked(line):
    grid = 'tasks = ["line.toml"]\nmethods = []\nbaselines = ["native"]\n[search]\nconfirm_seeds = 1\nworkers = 1\n'
    grid += "[train]\nsteps = 1024\nnet = [16, 16]\n[vary]\nguided = [false, true]\n"
    Path("sweep.toml").write_text(grid)
    with pytest.raises(rewardsmith.InputError, match=r"name one under \[guides\]"):
        rewardsmith.sweep("sweep.toml", out="sweep")
    Path("sweep.toml").write_text(grid + '[guides]\nline = "right.py"\n')
    done = rewardsmith.sweep("sweep.toml", out="sweep")
    assert [cell.guided for cell in done.cells] == [False, True] and "guided (the guide succ" in text.sweep_summary(
        done
    )
    table = rewardsmith.table("sweep")
    alone, guided = table.rows
    assert (alone.guide, alone.sparse, guided.guide.success) == (None, None, 1.0) and "guided=true" in guided.arm
    assert "guided" in [caveat.code for caveat in table.caveats] and "Sparse, guided" in rewardsmith.format_table(table)
    cells = [
        row for row in csv.DictReader(rewardsmith.format_table(table, "csv").splitlines()) if row["kind"] == "cell"
    ]
    assert [(row["guided"], row["guide_success"]) for row in cells] == [("0", ""), ("1", "1.0")]
    Path("right.py").write_text(RIGHT + "# Another guide.\n")
    with pytest.raises(rewardsmith.InputError, match="guided=true--r0: guide"):
        rewardsmith.sweep("sweep.toml", out="sweep")


def test_a_reward_is_above_sparse_only_in_success_and_beyond_the_spread_of_its_seeds():
    def seeds(*rates, score=0.0):
        return [Result(100, rate, score=score, score_sd=0.1) for rate in rates]

    assert beats_on_seeds(seeds(0.9, 1.0, 0.95), seeds(0.3, 0.4, 0.2))
    assert not beats_on_seeds(seeds(1.0, 1.0, 1.0), seeds(1.0, 1.0, 0.0))
    assert not beats_on_seeds(seeds(1.0, score=9.0), seeds(1.0))
    assert beats_on_seeds(seeds(None, None, score=1.0), seeds(None, None))
    assert not beats_on_seeds([*seeds(None, score=9.0), *seeds(None, score=-1.0)], seeds(None, None))


def test_a_candidate_that_lost_its_race_keeps_no_checkpoint(line, replay):
    settings = SEARCH | {"candidates": 2, "steps": 4096, "model": replay(said(REWARD), said(BACKWARDS))}
    stopped = rewardsmith.run(line, out="run", **settings).candidates[1]
    kept = {path.name for path in Path("run/candidates", stopped.id).glob("stage-*/*.npz")}
    assert stopped.status == "stopped" and "policy.npz" in kept and "checkpoint.npz" not in kept
