"""The contract that every bundled task keeps."""

import importlib.util
import re
import sys
from dataclasses import replace

import pytest

import rewardsmith
from rewardsmith.api.inputs import resolve
from rewardsmith.envs import EXTRAS, bundled_tasks
from rewardsmith.envs.make import complete_task
from rewardsmith.runs.project import digests

# Three are kept for a final evaluation, so nothing here plays them.
KEPT = ("metaworld-assembly", "metaworld-shelf-place", "metaworld-stick-pull")
PLAYED = [name for name in bundled_tasks() if name not in KEPT]
FAMILIES = {family: next(name for name in PLAYED if name.startswith(family)) for family in EXTRAS}
# Meta-World's tasks share one env, so the rest of them are opt-in.
SAMPLED = ("basketball", "bin-picking", "drawer-open", "hammer", "peg-insert-side", "pick-place", "push", "stick-push")
QUICK = {name for name in PLAYED if not name.startswith("metaworld") or name.removeprefix("metaworld-") in SAMPLED}


@pytest.mark.parametrize("name", bundled_tasks())
def test_a_task_is_described_and_init_copies_it_whole(name, tmp_path):
    copy = rewardsmith.init(name, out=tmp_path / "mine" / "task.toml")
    with resolve(name, {}) as bundled, resolve(copy, {}) as copied:
        task = bundled.task
        assert replace(copied.task, folder=task.folder) == task and digests(copied.task) == digests(task)
    assert task.measure.success and task.measure.score and len(task.goal) > 40
    assert task.fields and all(spec.about or spec.hidden for spec in task.fields.values())


def test_copying_a_task_overwrites_nothing(tmp_path):
    rewardsmith.init("metaworld-push", out=tmp_path / "push.toml")
    rewardsmith.init("metaworld-reach", out=tmp_path / "reach.toml")
    (tmp_path / "sawyer.py").write_text("# Edited")
    for out, taken in (("push.toml", "push.toml"), ("hammer.toml", "sawyer.py")):
        with pytest.raises(rewardsmith.InputError, match=f"{taken} exists already"):
            rewardsmith.init("metaworld-hammer", out=tmp_path / out)
    with pytest.raises(rewardsmith.InputError, match="Give only --out"):
        rewardsmith.init("metaworld-hammer", out=tmp_path / "hammer.toml", goal="Another")
    assert (tmp_path / "sawyer.py").read_text() == "# Edited" and not (tmp_path / "hammer.toml").exists()


@pytest.mark.parametrize("name", [pytest.param(n, marks=() if n in QUICK else pytest.mark.opt_in) for n in PLAYED])
def test_a_task_is_failed_by_random_play_and_by_doing_nothing(name):
    if (extra := EXTRAS.get(name.partition("-")[0])) and not importlib.util.find_spec(extra[0]):
        pytest.skip(f"needs: {extra[1]}")
    with resolve(name, {}) as resolved:
        task = resolved.task
    result = rewardsmith.check(name, eval_episodes=min(task.train.eval_episodes or 8, 8), critic={"explore_steps": 0})
    assert result.ok and result.warnings == []
    assert not any("reward" in field.name or field.min is None for field in result.fields)
    assert (result.sim == "generic") == name.startswith(("highway", "minigrid"))
    assert result.baselines["idle"].success == 0
    # Meta-World's tests are its own, and random play passes a few of them.
    assert result.baselines["random"].success <= (0.75 if name.startswith("metaworld") else 0)


@pytest.mark.parametrize("family", EXTRAS)
def test_without_its_simulator_a_task_gives_the_install_command(family, monkeypatch):
    module, command = EXTRAS[family]
    for loaded in [module, *(name for name in sys.modules if name.startswith(f"{module}."))]:
        monkeypatch.setitem(sys.modules, loaded, None)
    with resolve(FAMILIES[family], {}) as resolved, pytest.raises(rewardsmith.InputError, match=re.escape(command)):
        complete_task(resolved.task)
