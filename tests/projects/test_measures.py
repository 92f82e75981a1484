"""Measures mean what they say: `fail` counts, and no value is made up or misread."""

import numpy as np
import pytest

import rewardsmith
from rewardsmith.api.inputs import resolve
from rewardsmith.envs.make import complete_task, make_task_env
from rewardsmith.envs.play import play

REPORTS = """
from line import Line

class Mine(Line):
    def reset(self, **options):
        self.n = 0
        return super().reset(**options)

    def step(self, action):
        obs, reward, terminated, truncated, _ = super().step(action)
        self.n += 1
        return obs, reward, terminated, truncated, {{"dist": 7.0 - self.x}} if {} else {{}}
"""
FIELDS = {"dist": {"from": "info['dist']"}, "half": "s.dist / 2"}


def rows(line, write, given, fields=FIELDS, sim="auto"):
    """Of the last of three episodes in two envs, which starts while the other env is under way."""
    write({"mine.py": REPORTS.format(given)})
    with resolve(line, {"env": "mine.py:Mine", "fields": fields, "sim": sim}) as resolved:
        task_env = make_task_env(complete_task(resolved.task), 2)
    episodes = play(task_env, [0, 1, 2], lambda *_: np.array([[1.0], [0.1]], np.float32), "")
    task_env.sim.close()
    return episodes[2].rows


def test_the_candidate_that_keeps_the_limit_wins_and_fail_rates_are_given(project):
    project("battery")
    run = rewardsmith.run("task.toml", model="replay/replies", rounds=1)
    assert (run.best.id, run.best.selected_by) == ("r1c1", "fail rate, then score")
    keeps, breaks = run.candidates
    assert breaks.score > keeps.score and breaks.fail_rate > 0.5
    assert max(keeps.fail_rate, run.best.selected.fail_rate, run.best.confirmed.fail_rate) < 0.1


def test_a_draft_of_the_measures_keeps_the_users_fail(line, replay):
    task = {"goal": "Right.", "env": "line.py:Line", "horizon": 20, "measure": {"fail": "s.x > 0"}}
    drafted = rewardsmith.run(task, model=replay('```toml\n[measure]\nscore = "s.x"\n```'), critic={"explore_steps": 0})
    assert drafted.status == "waiting" and drafted.baselines["random"].fail_rate > 0.5


@pytest.mark.parametrize("sim", ["generic", "processes"])
def test_a_field_that_reset_does_not_give_starts_with_no_change(line, write, sim):
    seen = rows(line, write, "True", sim=sim)
    assert seen["dist"][0] == seen["dist"][1] == 7 - seen["x"][1] and seen["half"][0] == seen["half"][1]


def test_its_range_shows_no_made_up_value(line, write):
    write({"mine.py": REPORTS.format("True")})
    ranges = {field.name: field.min for field in rewardsmith.check(line, env="mine.py:Mine", fields=FIELDS).fields}
    assert ranges["dist"] > 5 and ranges["half"] > 2.5


def test_an_initial_is_used_as_it_is(line, write):
    assert rows(line, write, "True", {"dist": {"from": "info['dist']", "initial": 9.0}})["dist"][0] == 9.0


def test_a_measurement_keeps_its_value_through_a_gap_and_a_rare_event_is_zero(line, write):
    measured, event = rows(line, write, "self.n != 4")["dist"], rows(line, write, "self.n == 4")["dist"]
    assert measured[4] == measured[3] > 5
    assert np.flatnonzero(event).tolist() == [4]


def test_a_measurement_that_starts_late_needs_an_initial(line, write):
    with pytest.raises(rewardsmith.InputError, match=r"`dist` has no value in the first steps"):
        rows(line, write, "self.n > 2")


@pytest.mark.parametrize(
    "settings",
    [
        {"measure": {"fail": "s.clearance < 0.1"}},
        {"measure": {"fail": "s.near"}, "fields": {"near": "s.clearance < 0.1"}},
        {"measure": {"fail": "near.py:near"}},
        {"measure": {"fail": "(s.clearance < 0.1) | ~np.isfinite(s.x)"}},
        {"episode": {"end_on": "prev.clearance < 0.1"}},
    ],
    ids=["read", "through a field", "in a function", "another is asked about", "end rule"],
)
def test_nan_in_a_measures_input_names_the_field_and_step(project, tmp_path, settings):
    project("nan-measures")
    (tmp_path / "nan-measures/near.py").write_text("import os\ndef near(s):\n    return s.clearance < 0.1")
    with pytest.raises(rewardsmith.InputError, match=r"`clearance` is NaN at step \d+"):
        rewardsmith.check("task.toml", **settings)


@pytest.mark.parametrize("fail", ["np.isnan(s.clearance) | (s.clearance < 0.1)", "near.py:far", "near.py:careful"])
def test_nan_that_a_measure_expects_or_never_reads_is_no_fault(project, tmp_path, fail):
    project("nan-measures")
    (tmp_path / "nan-measures/near.py").write_text(
        "import os\ndef far(s):\n    return s.x > 0.4\nimport numpy as np\ndef bad(v):\n    return np.isnan(v)\n"
        "def careful(s):\n    c = s.clearance\n    return bad(c)"
    )
    assert rewardsmith.check("task.toml", measure={"fail": fail}).baselines["random"].fail_rate > 0


def test_a_collection_that_overflows_is_an_error_unless_the_cut_is_asked_for(project):
    def success(**mine):
        return rewardsmith.train("task.toml", "good.py", fields={"mine": mine}, steps=3072).success

    project("too-many-mines")
    with pytest.raises(rewardsmith.InputError, match="has 9 items"):
        success()
    assert (success(max_items=9), success(truncate=True)) == (0.0, 1.0)


def test_a_measure_that_mixes_the_envs_only_late_in_an_episode_is_refused(line):
    with pytest.raises(rewardsmith.InputError, match="depends on the others"):
        rewardsmith.check(line, measure={"fail": "(s.step > 8) & np.any(s.x < -0.5)"})
