"""Folders that earlier releases wrote. They must open, and are never regenerated."""

import json
import shutil
from pathlib import Path

import pytest

import rewardsmith
from rewardsmith.runs.folder import FORMAT, RunFolder
from rewardsmith.trainer.plan import make_plan


@pytest.fixture
def first(tmp_path):
    return shutil.copytree(Path(__file__).with_name("run-format-1"), tmp_path / "run")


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
    edit(first / "run.json", lambda header: header["task"].update(horizon=1000))
    assert make_plan(RunFolder(first).stored_task, discrete=False).epochs == 7


def test_a_newer_format_is_refused(first):
    edit(first / "run.json", lambda header: header.update(format=FORMAT + 1))
    with pytest.raises(rewardsmith.InputError, match="Upgrade"):
        rewardsmith.show(first)


def test_a_record_cannot_point_outside_its_run(first):
    edit(first / "candidates/r1c1/candidate.json", lambda candidate: candidate.update(stage="../../elsewhere"))
    with pytest.raises(rewardsmith.InputError, match="outside"):
        rewardsmith.show(first)
