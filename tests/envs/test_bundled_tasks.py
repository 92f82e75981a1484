"""The contract that every bundled task keeps."""

import importlib.util
import re
import sys

import pytest

import rewardsmith
from rewardsmith.api.inputs import resolve
from rewardsmith.envs import EXTRAS, bundled_tasks
from rewardsmith.envs.make import complete_task

FAMILIES = {family: next(name for name in bundled_tasks() if name.startswith(family)) for family in EXTRAS}


@pytest.mark.parametrize("name", bundled_tasks())
def test_a_task_is_described_and_is_failed_by_random_play_and_by_doing_nothing(name):
    if (extra := EXTRAS.get(name.partition("-")[0])) and not importlib.util.find_spec(extra[0]):
        pytest.skip(f"needs: {extra[1]}")
    with resolve(name, {}) as resolved:
        task = resolved.task
    assert task.measure.success and task.measure.score and len(task.goal) > 40
    assert task.fields and all(spec.about or spec.hidden for spec in task.fields.values())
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
