"""Files as people's editors save them, in a folder whose name has a space and is not ASCII."""

from pathlib import Path

import pytest

import rewardsmith
from rewardsmith.api.inputs import read_reward, resolve
from rewardsmith.reward.source import fingerprint
from rewardsmith.sweeps.spec import read_grid

FILES = {
    "my task.toml": (
        '# Задача\ngoal = """\nMove right, 1 µm\nat a time ✅."""\nenv = "line.py:Line"\nhorizon = 20\n'
        '[measure]\n    score = "s.x"\n[search]\n    method = "ma recette.toml"\n[critic]\n    explore_steps = 0\n'
    ),
    "ma recette.toml": 'about = "Eureka, plus tôt"\nextends = "eureka"\n[search]\n    candidates = 1\n',
    "my sweep.toml": 'tasks = [\n    "my task.toml",  # 仕事\n]\nmethods = ["ma recette.toml"]\n',
    "my reward.py": '# θ is unused\ndef reward(s, prev):\n    Δx = s.x - prev.x\n    return {"progrès": Δx}\n',
}
SAVED = {
    "byte-order mark": lambda text: text.encode("utf-8-sig"),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "CR": lambda text: text.replace("\n", "\r").encode(),
    "tabs": lambda text: text.replace("    ", "\t").encode(),
    "no last line end": lambda text: text.rstrip().encode(),
}
READERS = {
    "my task.toml": lambda path: task_in(path),
    "ma recette.toml": lambda path: task_in(path.with_name("my task.toml")),
    "my sweep.toml": read_grid,
    "my reward.py": lambda path: fingerprint(read_reward(path)),
}


def task_in(path):
    with resolve(path, {}) as resolved:
        return resolved.task


@pytest.fixture
def folder(line):
    folder = line.parent / "für später"
    folder.mkdir()
    line.with_suffix(".py").rename(folder / "line.py")
    for name, text in FILES.items():
        (folder / name).write_bytes(text.encode())
    return folder


@pytest.mark.parametrize("form", SAVED)
@pytest.mark.parametrize("name", FILES)
def test_a_file_means_the_same_however_it_was_saved(folder, name, form):
    plain = READERS[name](folder / name)
    (folder / name).write_bytes(SAVED[form](FILES[name]))
    assert READERS[name](folder / name) == plain


@pytest.mark.parametrize("encoding", ["utf-16", "gb18030"])
@pytest.mark.parametrize("name", FILES)
def test_another_encoding_is_named_with_its_file(folder, name, encoding):
    (folder / name).write_bytes(FILES[name].encode(encoding))
    with pytest.raises(rewardsmith.InputError, match=f"{name} is not UTF-8"):
        READERS[name](folder / name)


def test_a_pasted_reply_is_waited_for_until_it_can_be_read_and_is_then_trained(folder):
    settings = {"model": "manual", "rounds": 1, "confirm_seeds": 1, "steps": 1024, "workers": 1, "clips": 0}
    run, reply = folder / "my run", folder / "my run/calls/r1c1-a0.reply.md"
    assert rewardsmith.run(folder / "my task.toml", out=run, **settings).status == "waiting"
    assert "1 µm\nat a time ✅" in reply.with_name("r1c1-a0.prompt.md").read_text(encoding="utf-8")
    # As selected in a browser: no fences, the button's label, and spaces that are not spaces.
    pasted = "Récompense.\n\npython\nCopy code\n" + FILES["my reward.py"].replace("    ", "\xa0 \xa0 \u200b")

    Path(f"{reply}.txt").write_bytes(pasted.encode())
    assert "r1c1-a0.reply.md.txt is not read" in rewardsmith.resume(run).message
    reply.write_bytes(pasted.encode("utf-16"))
    with pytest.raises(rewardsmith.InputError, match=r"reply\.md is not UTF-8"):
        rewardsmith.resume(run)
    reply.write_bytes(pasted.replace("\n", "\r\n").encode("utf-8-sig"))
    [candidate] = rewardsmith.resume(run).candidates
    assert (candidate.status, candidate.idea) == ("trained", "Récompense.")
    assert fingerprint(read_reward(candidate.reward_path)) == fingerprint(FILES["my reward.py"])


def test_a_measure_in_a_file_may_declare_its_encoding_as_python_allows(folder):
    (folder / "m.py").write_bytes("# coding: latin-1\ndef score(s):\n    return s.x  # à droite\n".encode("latin-1"))
    assert "à droite" in rewardsmith.prompt(folder / "my task.toml", measure={"score": "m.py:score"})
