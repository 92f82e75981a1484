import pytest

from rewardsmith.errors import InputError
from rewardsmith.files import read_json, read_text, write_json


def test_a_failed_write_leaves_the_old_file_and_no_other(tmp_path, monkeypatch):
    def full_disk(_):
        raise OSError("no space left")

    path = tmp_path / "new" / "a.json"
    write_json(path, {"name": "é"})
    monkeypatch.setattr("os.fsync", full_disk)
    with pytest.raises(OSError, match="no space"):
        write_json(path, {})
    assert read_json(path) == {"name": "é"} and list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize("text", ['{"a": ', "[" * 100_000], ids=["cut", "deep"])
def test_damaged_json_is_named(tmp_path, text):
    (tmp_path / "a.json").write_text(text)
    with pytest.raises(InputError, match=r"a\.json is damaged"):
        read_json(tmp_path / "a.json")


@pytest.mark.parametrize("name", ["absent.py", "."])
def test_a_path_that_is_no_file_is_the_users_fault(tmp_path, name):
    with pytest.raises(InputError, match="Cannot read the reward"):
        read_text(tmp_path / name, "reward")
