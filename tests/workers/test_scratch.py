import tempfile
from pathlib import Path

import pytest

from rewardsmith.workers.results import Scratch, _lock


@pytest.mark.parametrize("left", [[], ["lock"], ["w1"], ["lock", "w1"]])
def test_a_folder_is_swept_wherever_its_making_or_removal_was_cut_short(tmp_path, left):
    abandoned = tmp_path / "scratch/pool-killed"
    abandoned.mkdir(parents=True)
    for name in left:
        (abandoned / name).touch()
    Scratch(abandoned.parent).remove()
    assert not abandoned.parent.exists()


def test_a_sweep_spares_folders_in_use_and_what_a_link_leads_to(tmp_path):
    (tmp_path / "outside").mkdir()
    busy = Scratch(tmp_path / "scratch")
    (busy.path / "work").touch()
    (tmp_path / "scratch/pool-link").symlink_to(tmp_path / "outside")
    Scratch(tmp_path / "scratch").remove()
    assert (busy.path / "work").exists() and not list((tmp_path / "outside").iterdir())


@pytest.mark.parametrize("sweep", ["under way", "over"])
def test_a_folder_that_a_neighbour_sweeps_before_it_is_locked_is_made_again(tmp_path, monkeypatch, sweep):
    make, held = tempfile.mkdtemp, []

    def make_and_lose(**where):
        monkeypatch.undo()
        folder = Path(make(**where))
        if sweep == "over":
            Scratch(tmp_path).remove()
        else:
            held.append(_lock(folder))
            held[0].acquire()
        return folder

    monkeypatch.setattr(tempfile, "mkdtemp", make_and_lose)
    mine = Scratch(tmp_path)
    (mine.path / "work").touch()
    for lock in held:
        lock.release()
    Scratch(tmp_path).remove()
    assert list(tmp_path.iterdir()) == [mine.path] and (mine.path / "work").exists()
