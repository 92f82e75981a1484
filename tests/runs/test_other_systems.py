"""What Windows and macOS do otherwise, against stand-ins for them."""

from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import pytest

from rewardsmith import files, waiting
from rewardsmith.video import render


@pytest.mark.parametrize(("platform", "is_written"), [("win32", True), ("linux", False)])
def test_a_file_that_something_holds_open_is_replaced_once_it_is_let_go(tmp_path, monkeypatch, platform, is_written):
    refusals, replace = [PermissionError(13, "in use")] * 2, Path.replace

    def held(source, target):
        if refusals:
            raise refusals.pop()
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", held)
    monkeypatch.setattr("rewardsmith.files.sys.platform", platform)
    try:
        files.write_text(tmp_path / "state.json", "new")
    except PermissionError:
        assert not is_written
    assert [path.read_text() for path in tmp_path.iterdir()] == ["new"] * is_written


def test_no_wait_for_a_future_is_endless_so_that_ctrl_c_gets_through(monkeypatch):
    timeouts, wait, future = [], waiting.wait, Future()

    def waited(futures, timeout, *how):
        timeouts.append(timeout)
        if len(timeouts) == 2:
            future.set_result(3)
        return wait(futures, 0, *how)

    monkeypatch.setattr(waiting, "wait", waited)
    assert waiting.result_of(future) == 3 and waiting.first_done({future, Future()}) == {future}
    assert len(timeouts) == 3 and max(timeouts) < 1
    with ThreadPoolExecutor() as threads:
        assert list(waiting.side_by_side(threads, abs, [-2, 1])) == [2, 1]


def test_macos_renders_without_a_window_where_it_can(monkeypatch):
    monkeypatch.delenv("MUJOCO_GL", raising=False)
    monkeypatch.setattr("rewardsmith.video.render.sys.platform", "darwin")
    monkeypatch.setattr(render, "_renders", lambda backend: True)
    assert render.find_backend() == "cgl"
