import json
import shutil
import subprocess
import sys

import pytest

from rewardsmith.runs.folder import RunFolder
from rewardsmith.runs.tensorboard import write_curves


def scalars(folder):
    accumulator = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    events = accumulator.EventAccumulator(str(folder), {"tensors": 0}).Reload()
    return {
        tag: [(event.step, event.tensor_proto.float_val[0]) for event in events.Tensors(tag)]
        for tag in events.PluginTagToContent("scalars")
    }


def test_curves_grow_by_stage_with_no_point_twice(drawn_run, tmp_path):
    last = drawn_run / "candidates" / "r1c1" / "stage-2"
    record = json.loads((last / "result.json").read_text())["record"]
    shutil.move(last, tmp_path / "later")
    write_curves(RunFolder(drawn_run))
    early = scalars(drawn_run / "tensorboard" / "r1c1")["terms/gain"]
    written = {path: path.stat().st_mtime_ns for path in drawn_run.rglob("*tfevents*")}
    shutil.move(tmp_path / "later", last)
    for _ in range(2):
        write_curves(RunFolder(drawn_run))
    read = scalars(drawn_run / "tensorboard" / "r1c1")
    assert read["terms/gain"] == [(p["step"], pytest.approx(p["terms"]["gain"]["mean"])) for p in record["curve"]]
    assert 0 < len(early) < len(record["curve"])
    # The evaluation that a race's pause made is only in that stage's log.
    paused = json.loads((last.parent / "stage-1/result.json").read_text())["record"]
    scores = {e["step"]: pytest.approx(e["result"]["score"]) for log in (paused, record) for e in log["evaluations"]}
    assert read["evaluation/score"] == list(scores.items())
    assert "evaluation/success" not in read
    assert sum(tag.startswith("terms/") for tag in read) == 2 and not any("<" in tag for tag in read)
    assert all(path.stat().st_mtime_ns == when for path, when in written.items())
    assert list(drawn_run.glob("tensorboard/*/confirm-seed-*/*tfevents*"))


def test_nothing_is_written_without_tensorboard(drawn_run, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorboard", None)
    write_curves(RunFolder(drawn_run))
    assert not (drawn_run / "tensorboard").exists()


def test_torch_stays_out_of_the_main_process(drawn_run):
    code = (
        "import sys, pathlib; from rewardsmith.runs import tensorboard as boards; "
        "boards.write_curves(boards.RunFolder(pathlib.Path(sys.argv[1]))); sys.exit('torch' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code, drawn_run], check=True)
