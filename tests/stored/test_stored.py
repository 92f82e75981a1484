"""Folders that earlier releases wrote. They must open, and are never regenerated."""

import json
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import rewardsmith
from rewardsmith.data import episodes
from rewardsmith.runs.folder import FORMAT, RunFolder

STORED = Path(__file__).parent
PLAY = """
import json, sys
sys.modules["rewardsmith"] = None
from policy import Policy
from wrapper import make_env

env = make_env()
policy, (obs, _), steps, done = Policy(env), env.reset(seed=int(sys.argv[1])), [], False
while not done:
    action = policy(obs)
    obs, reward, terminated, truncated, _ = env.step(action)
    steps.append([float(action[0]), reward])
    done = terminated or truncated
print(json.dumps(steps))
"""


@pytest.fixture
def copy(tmp_path):
    return lambda name: shutil.copytree(STORED / name, tmp_path / name)


@pytest.fixture
def first(copy):
    return copy("run-format-1")


@pytest.fixture
def second(copy):
    return copy("run-format-2")


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and ".lock" not in str(path)}


def edit(path, change):
    data = json.loads(path.read_text())
    change(data)
    path.write_text(json.dumps(data))


def test_a_run_of_format_1_is_shown_reported_and_exported_without_being_changed(first, tmp_path):
    header = (first / "run.json").read_bytes()
    shown = rewardsmith.show(first)
    assert (shown.method, shown.best.id, round(shown.best.confirmed.score, 3)) == ("default", "r1c1", 0.929)
    assert "0.929" in Path(rewardsmith.report(first, out=tmp_path / "report.html")).read_text()
    assert "prev.x" in (rewardsmith.export(first, out=tmp_path / "export") / "reward.py").read_text()
    assert (first / "run.json").read_bytes() == header


def test_a_run_of_format_1_can_be_steered_and_resumed(first):
    rewardsmith.feedback(first, "Faster.")
    resumed = rewardsmith.resume(first, rounds=2, model="manual")
    assert (resumed.status, resumed.spent.env_steps) == ("waiting", 2 * 6144)
    prompt = (first / "calls/r2c1-a0.prompt.md").read_text()
    assert "# Reward r1c1" in prompt and "> Faster." in prompt
    assert json.loads((first / "run.json").read_text())["format"] == FORMAT


def test_a_run_of_format_1_keeps_the_settings_that_its_checkpoints_were_trained_under(first):
    edit(first / "probe/result.json", lambda probe: probe["description"]["task"].update(horizon=1000))
    rewardsmith.resume(first, rounds=2, model="manual")
    assert RunFolder(first).header["train_config"]["epochs"] == 7


def test_an_unfinished_run_of_format_2_resumes_with_its_replies(copy):
    run = copy("run-format-2-unfinished")
    calls, shown = contents(run / "calls"), rewardsmith.show(run)
    assert shown.status == "interrupted" and list(run.glob("candidates/*/stage-1/checkpoint.pt"))
    resumed = rewardsmith.resume(run, model="manual")
    assert (resumed.status, resumed.best.confirmed.success) == ("finished", 1.0)
    assert contents(run / "calls") == calls and RunFolder(run).header["format"] == FORMAT


def test_an_ablation_added_to_an_earlier_releases_training_compares_one_learner_with_itself(line):
    Path("two.py").write_text("def reward(s, prev):\n    return {'right': s.x - prev.x, 'nothing': 0.0}\n")
    settings = {"out": "run", "steps": 1024, "critic": {"explore_steps": 0}}
    rewardsmith.train(line, "two.py", **settings)
    edit(Path("run/run.json"), lambda header: header.update(format=3))
    stored = Path("run/candidates/reward/seed-0/stage-1/result.json")
    edit(stored, lambda result: result["record"]["holdout"].update(score=-9.0))
    for _ in range(2):
        changes = {
            each.term: each.score.change for each in rewardsmith.train(line, "two.py", ablate=True, **settings).ablation
        }
        assert changes["nothing"] == 0.0


def test_a_run_of_format_2_is_read_whole_without_being_changed(second, tmp_path):
    before, shown = contents(second), rewardsmith.show(second)
    assert (shown.status, shown.best.id, shown.best.selected_by) == ("finished", "r1c2", "a person's preference")
    assert [round(seed.native_return, 2) for seed in shown.best.confirmed.per_seed] == [8.37]
    assert [(each.idea, each.success) for each in shown.candidates] == [
        ("Pay for closing the gap.", 1.0),
        ("Pay for a steady pace.", 1.0),
    ]
    assert (shown.spent.llm_calls, shown.spent.env_steps) == (3, 4 * 6144)
    assert (shown.remarks[0].text, shown.remarks[0].rule.met) == ("Go gently.", {"r1c1": False, "r1c2": True})
    page = rewardsmith.report(second, out=tmp_path / "report.html").read_text(encoding="utf-8")
    assert "Go gently." in page and "Pay for closing the gap." in page
    assert rewardsmith.clips(second, "r1c2")["r1c2"].clips
    assert contents(second) == before


def test_a_run_of_format_2_goes_on_with_nothing_trained_again(second):
    resumed = rewardsmith.resume(second, rounds=2)
    assert (resumed.status, resumed.spent.env_steps) == ("waiting", 4 * 6144)
    prompt = (second / "calls/r2c1-a0.prompt.md").read_text(encoding="utf-8")
    assert "# Reward r1c2" in prompt and "> Go gently." in prompt


def test_a_run_of_format_3_is_read_exported_and_resumed_on_its_own_copy_of_the_project(copy, tmp_path):
    third = copy("run-format-3")
    before, shown = contents(third), rewardsmith.show(third)
    confirmed = shown.best.confirmed
    assert (confirmed.success, confirmed.fail_rate, confirmed.peak.steps) == (1.0, 0.0, 6144)
    assert (rewardsmith.export(third, out=tmp_path / "export") / "task/params.json").is_file()
    assert contents(third) == before
    assert rewardsmith.resume(third, retrials=1, model="manual").best.selected.success == 1.0


def test_a_run_of_format_4_is_read_and_exported_and_resumes_with_nothing_trained_again(copy, tmp_path):
    fourth = copy("run-format-4")
    before, shown = contents(fourth), rewardsmith.show(fourth)
    assert [(each.status, each.env_steps) for each in shown.candidates] == [("trained", 6144), ("stopped", 1536)]
    assert (rewardsmith.export(fourth, out=tmp_path / "export") / "task/params.json").is_file()
    assert contents(fourth) == before
    trials = contents(fourth / "confirm")
    resumed = rewardsmith.resume(fourth, model="manual")
    # Resuming also fills in how long each seed trained.
    seeds = [replace(seed, env_steps=6144) for seed in shown.best.confirmed.per_seed]
    assert (resumed.status, resumed.best.confirmed) == (
        "finished",
        replace(shown.best.confirmed, per_seed=seeds, beats_chance=True),
    )
    assert contents(fourth / "confirm") == trials


def test_an_unfinished_round_of_format_4_keeps_its_trainings_and_asks_for_no_guide(copy):
    fourth = copy("run-format-4")
    edit(fourth / "state.json", lambda state: state.update(rounds_done=0, status="interrupted"))
    calls, stage = contents(fourth / "calls"), contents(fourth / "candidates/r1c1/stage-2")
    resumed = rewardsmith.resume(fourth, model="manual")
    assert (resumed.status, resumed.guide, RunFolder(fourth).header["format"]) == ("finished", None, FORMAT)
    assert (contents(fourth / "calls"), contents(fourth / "candidates/r1c1/stage-2")) == (calls, stage)


def test_a_run_of_format_5_is_read_and_exported_and_goes_on_with_its_guide(copy, tmp_path):
    fifth = copy("run-format-5")
    before, shown = contents(fifth), rewardsmith.show(fifth)
    assert (shown.guide.success, shown.guide.by, shown.guide.path) == (1.0, "model", str(fifth / "guide/guide.py"))
    assert (rewardsmith.export(fifth, out=tmp_path / "export") / "task/params.json").is_file()
    assert contents(fifth) == before
    resumed = rewardsmith.resume(fifth, rounds=2, model="manual")
    assert (resumed.guide, resumed.spent.llm_calls, resumed.spent.env_steps) == (shown.guide, 2, 2 * 6144)
    assert "r2c1-a0.reply.md" in resumed.message


def test_a_run_of_format_5_keeps_ppo_although_a_new_probe_would_pick_sac(copy):
    fifth = copy("run-format-5")
    edit(
        fifth / "probe/result.json", lambda r: r["description"]["task"]["probed"].update(dynamics={"settling_steps": 9})
    )
    rewardsmith.resume(fifth, rounds=2, model="manual")
    assert "Training is PPO" in (fifth / "calls/r2c1-a0.prompt.md").read_text()


def test_a_run_of_format_6_is_read_and_exported_and_goes_on_from_its_replay(copy, tmp_path, reply, replay):
    sixth = copy("run-format-6")
    before, readme = contents(sixth), rewardsmith.export(sixth, out=tmp_path / "export") / "README.md"
    assert "held each action for 2 steps and cut most episodes after 16" in readme.read_text()
    assert contents(sixth) == before
    resumed = rewardsmith.resume(sixth, rounds=2, model=replay(*[reply('{"near": s.x - 1.0}')] * 2))
    assert [candidate.shared_steps > 0 for candidate in resumed.candidates] == [False, True]


def test_a_run_of_format_7_keeps_its_choices_and_its_agent_goes_on(copy, tmp_path):
    seventh = copy("run-format-7")
    before, shown = contents(seventh), rewardsmith.show(seventh)
    assert [(choice.better, choice.withdrawn) for choice in shown.preferences] == [("r1c2", False), ("r1c1", True)]
    assert (shown.best.id, shown.best.confirmed.success, len(shown.confirmations)) == ("r1c2", 1.0, 1)
    assert shown.candidates[0].why == "A person preferred r1c2 to it, in choice 1."
    assert (rewardsmith.export(seventh, out=tmp_path / "export") / "policy.py").is_file()
    assert contents(seventh) == before
    (tmp_path / "c.py").write_text("def reward(s, prev):\n    return s.x - 2\n")
    assert [each.status for each in rewardsmith.submit(seventh, tmp_path / "c.py").candidates] == ["trained"] * 3


@pytest.mark.parametrize("renewed", [False, True], ids=["as stored", "exported over"])
def test_an_export_of_format_2_plays_the_episode_that_its_run_stored(copy, renewed):
    export, third = copy("export-format-2"), copy("run-format-3")
    if renewed:
        rewardsmith.export(third, out=export)
    episode = episodes.load(third / "candidates/r1c1/stage-1/episodes.npz")[0]
    printed = subprocess.check_output([sys.executable, "-c", PLAY, str(episode.seed)], cwd=export)
    np.testing.assert_allclose(np.transpose(json.loads(printed))[0], episode.rows["action"][1:, 0], atol=1e-5)
    assert (export / "_runtime").exists() != renewed


def test_an_export_of_format_2_whose_runtime_was_edited_is_not_written_over(copy):
    export = copy("export-format-2")
    (export / "_runtime/envs/world.py").write_text("# mine\n")
    before = contents(export)
    with pytest.raises(rewardsmith.InputError, match=r"_runtime/envs/world\.py"):
        rewardsmith.export(STORED / "run-format-3", out=export)
    assert contents(export) == before


@pytest.mark.parametrize("renewed", [False, True], ids=["as stored", "exported over"])
def test_an_export_of_format_3_plays_the_episode_that_its_run_stored(copy, renewed):
    export, fourth = copy("export-format-3"), STORED / "run-format-4"
    if renewed:
        rewardsmith.export(fourth, out=export)
    stage = json.loads((export / "export.json").read_text())["report"]["policy"]
    episode = episodes.load(fourth / stage / "episodes.npz")[0]
    printed = subprocess.check_output([sys.executable, "-c", PLAY, str(episode.seed)], cwd=export)
    np.testing.assert_allclose(np.transpose(json.loads(printed))[0], episode.rows["action"][1:, 0], atol=1e-5)


def test_a_sweep_of_format_1_is_tabled_reported_and_found_complete_by_its_own_files(copy, tmp_path):
    sweep, files = copy("sweep-format-1"), copy("files-format-1")
    before = contents(sweep / "cells")
    rows = [" ".join(row.split()) for row in rewardsmith.format_table(rewardsmith.table(sweep)).splitlines()]
    assert any(row.startswith("line best-of-n, builtin 1 1.00") for row in rows)
    assert any(row.startswith("native 6,144") for row in rows)
    assert "best-of-n" in rewardsmith.report(sweep, out=tmp_path / "report.html").read_text(encoding="utf-8")
    again = rewardsmith.sweep(files / "sweep.toml", out=sweep)
    assert again.complete and [cell.success for cell in again.cells] == [1.0, 1.0]
    assert contents(sweep / "cells") == before


@pytest.mark.parametrize("renewed", [False, True], ids=["as stored", "exported over"])
def test_an_export_of_format_1_plays_the_episode_that_its_run_stored(copy, second, renewed):
    export = copy("export-format-1")
    if renewed:
        rewardsmith.export(second, out=export)
    episode = episodes.load(second / "candidates/r1c2/stage-1/episodes.npz")[0]
    printed = subprocess.check_output([sys.executable, "-c", PLAY, str(episode.seed)], cwd=export)
    actions, rewards = np.transpose(json.loads(printed))
    np.testing.assert_allclose(actions, episode.rows["action"][1:, 0], atol=1e-5)
    np.testing.assert_allclose(rewards, -np.abs(actions - 0.6), atol=1e-6)
    assert (export / "_runtime").exists() != renewed == (export / "previous/_runtime/envs/world.py").exists()


@pytest.mark.parametrize("name", ["reward.py", "wrapper.py", "task/line.py"])
def test_an_edited_export_of_format_1_is_not_written_over(copy, second, name):
    export = copy("export-format-1")
    (export / name).write_text((export / name).read_text() + "# mine\n")
    before = contents(export)
    with pytest.raises(rewardsmith.InputError, match=name):
        rewardsmith.export(second, out=export)
    assert contents(export) == before


@pytest.mark.parametrize(
    ("name", "header", "use"),
    [
        ("run-format-2", "run.json", rewardsmith.show),
        ("run-format-2", "run.json", rewardsmith.resume),
        ("sweep-format-1", "sweep.json", rewardsmith.table),
        ("sweep-format-1", "sweep.json", lambda out: rewardsmith.sweep(STORED / "files-format-1/sweep.toml", out=out)),
        ("export-format-1", "export.json", lambda out: rewardsmith.export(STORED / "run-format-2", out=out)),
    ],
    ids=["show", "resume", "table", "sweep", "export"],
)
def test_a_newer_format_is_refused_and_left_as_it_is(copy, name, header, use):
    folder = copy(name)
    edit(folder / header, lambda data: data.update(format=99))
    before = contents(folder)
    with pytest.raises(rewardsmith.InputError, match=r"has format 99, .* Upgrade"):
        use(folder)
    assert contents(folder) == before


def test_a_record_cannot_point_outside_its_run(first):
    edit(first / "candidates/r1c1/candidate.json", lambda candidate: candidate.update(stage="../../elsewhere"))
    with pytest.raises(rewardsmith.InputError, match="outside"):
        rewardsmith.show(first)
