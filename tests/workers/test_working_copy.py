"""A trainer's copy of the task's folder. No sandbox is at work here, so only the copy protects the user's files."""

import os
import shutil
import sqlite3
import zipfile
from contextlib import chdir, closing
from pathlib import Path

import pytest

from rewardsmith.workers import working_copy as module
from rewardsmith.workers.working_copy import working_copy

FILES = ("model.zip", "logs/tb/old.txt", ".hidden/state", "../models/best.txt", "shared/old.txt")


@pytest.fixture
def folder(tmp_path):
    home = tmp_path / "above" / "task"
    for name in FILES:
        (path := Path(os.path.normpath(home / name))).parent.mkdir(parents=True, exist_ok=True)
        path.write_text("old")
    (home / "latest.zip").symlink_to(home / "model.zip")
    (home / "study.db").touch()
    return home


def contents(folder):
    return {path: (path.is_file() and path.read_bytes(), path.stat().st_mode) for path in folder.parent.rglob("*")}


def kept(folder):
    with zipfile.ZipFile(folder.parents[1] / "kept.zip") as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def append(name):
    with Path(name).open("a") as file:
        file.write(" new")


def in_a_database():
    with closing(sqlite3.connect("study.db")) as database:
        database.execute("create table trials (value)")


def from_within():
    with chdir("logs"):
        append("tb/old.txt")


def torch_save():
    import torch

    torch.save([1], "model.zip")
    torch.save([2], "logs/tb/agent.pt")


WRITES = {
    "replace": (lambda: Path("model.zip").write_text("new"), ["model.zip"]),
    "through the user's link": (lambda: append("latest.zip"), ["latest.zip"]),
    "hidden": (lambda: append(".hidden/state"), [".hidden/state"]),
    "above": (lambda: append("../models/best.txt"), ["_parent/models/best.txt"]),
    "new folder": (lambda: (Path("logs/tb/new").mkdir(), append("logs/tb/new/x")), ["logs/tb/new/x"]),
    "moved": (lambda: (Path("logs").rename("was"), append("was/tb/old.txt")), ["was/tb/old.txt"]),
    "removed": (lambda: (shutil.rmtree("logs"), Path(".hidden/state").unlink(), append("x")), ["x"]),
    "mode": (lambda: (Path("model.zip").chmod(0o600), append("x")), ["x"]),
    "chdir": (from_within, ["logs/tb/old.txt"]),
    "sqlite": (in_a_database, ["study.db"]),
    "torch": (torch_save, ["logs/tb/agent.pt", "model.zip"]),
}


@pytest.mark.parametrize("copied", [True, False])
@pytest.mark.parametrize("case", WRITES)
def test_a_write_works_and_stays_in_the_copy_however_little_was_copied(folder, monkeypatch, case, copied):
    if not copied:
        monkeypatch.setattr(module, "_MOST_COPIED", -1)
        monkeypatch.setattr(module, "_may_hold_output", lambda entries: False)
    (write, written), before = WRITES[case], contents(folder)
    with working_copy(folder, [folder], folder.parents[1] / "kept.zip"):
        assert Path("model.zip").is_symlink() == Path("logs").is_symlink() != copied
        write()
    assert contents(folder) == before and list(kept(folder)) == written
    assert all(text == b"old new" for name, text in kept(folder).items() if name.endswith(".txt"))


def test_a_large_folder_or_file_leaves_room_for_the_small_ones(folder, monkeypatch):
    monkeypatch.setattr(module, "_MOST_ENTRIES", 20)
    monkeypatch.setattr(module, "_MOST_COPIED", 100)
    (folder / "a.npy").write_bytes(bytes(100))
    (folder / "data").mkdir()
    for number in range(19):
        (folder / "data" / str(number)).touch()
    with working_copy(folder, [], folder.parents[1] / "kept.zip"):
        assert all(Path(name).resolve().is_relative_to(Path.cwd()) for name in ("logs/tb/old.txt", "model.zip"))
        assert len(list(Path("data").iterdir())) == 19 and len(Path("a.npy").read_bytes()) == 100


def test_a_folder_that_the_task_lets_it_write_is_the_real_one(folder):
    with working_copy(folder, [folder / "shared", folder.parent / "models"], folder.parents[1] / "kept.zip"):
        append("shared/old.txt")
        append("../models/best.txt")
    assert (folder / "shared/old.txt").read_text() == (folder / "../models/best.txt").read_text() == "old new"


def test_what_is_kept_has_no_secret(folder):
    (folder / "config.json").write_text('{"api_key": "a1b2c3d4e5f6g7h8", "rate": 3}')
    with working_copy(folder, [], folder.parents[1] / "kept.zip"):
        shutil.copy("config.json", "logs")
        Path("weights").write_bytes(b"\0password=a1b2c3d4")
    assert kept(folder) == {"logs/config.json": b'{"api_key": "REMOVED", "rate": 3}', "weights": b"\0password=a1b2c3d4"}
