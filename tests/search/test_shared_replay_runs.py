import shutil

import pytest

import rewardsmith
from rewardsmith.errors import InputError
from rewardsmith.runs.folder import RunFolder
from rewardsmith.runs.layout import read_log, stages

SETTINGS = {"shared_replay": True, "steps": 512, "net": [16], "minibatch": 16, "candidates": 2, "confirm_seeds": 1}


def test_later_rounds_begin_from_a_frozen_replay_and_say_so_but_confirmation_does_not(line, reply, replay, cli):
    model = replay(*(reply({"right": 0}).replace("0}", f"{n} * (s.x - prev.x)}}") for n in range(1, 7)))
    run = rewardsmith.run(line, model=model, rounds=2, out="one", **SETTINGS)
    first, second = ({c.shared_steps for c in run.candidates if c.round == round} for round in (1, 2))
    assert first == {0} and len(second) == 1 and min(second) > 300
    paths = RunFolder(line.parent / "one").paths
    assert [read_log(stages(trial)[-1]).shared_steps for trial in paths.seed_trials("confirm")] == [0]
    assert "r2c1, r2c2 began from the episodes of earlier candidates" in cli("show", "one").stdout
    assert 'id="shared-replay"' in rewardsmith.report("one", out="one.html").read_text()

    shutil.copytree("one", "two")
    resumed = [rewardsmith.resume(name, rounds=3, workers=workers) for name, workers in (("one", 1), ("two", 2))]
    assert len({repr([(c.id, c.score, c.shared_steps) for c in each.candidates]) for each in resumed}) == 1
    assert resumed[0].candidates[-1].shared_steps > min(second)
    kept = {path.parent.relative_to(paths.root).as_posix() for path in paths.root.glob("replays/*/episodes.npz")}
    assert kept == {"replays/3"} and {path.parts[-3][:2] for path in paths.root.rglob("replay.npz")} == {"r3"}


@pytest.mark.parametrize("settings", [{"algo": "ppo"}, {"method": "progress-counts"}])
def test_a_search_that_could_not_use_it_is_refused(line, settings):
    with pytest.raises(InputError, match="shared_replay"):
        rewardsmith.run(line, **SETTINGS, **settings)
