from dataclasses import replace

import pytest

from rewardsmith.envs.make import make_task_env
from rewardsmith.envs.variants import variant_of
from rewardsmith.task.settings import Probed

pytest.importorskip("mujoco")


def dt_of(task):
    with make_task_env(task, 1) as task_env:
        task_env.reset([0])
        return task_env.state.dt[0]


@pytest.mark.parametrize("kwargs", [{}, {"dt": 0.004}, {"dt": 0.02}])
def test_dt_is_what_a_step_takes_on_the_clock(completed, kwargs):
    assert dt_of(completed("sliders.py:Slider", env_kwargs=kwargs)) == 0.02


def test_a_run_that_was_probed_without_the_clock_keeps_its_dt_and_its_fields(completed):
    task = replace(completed("sliders.py:Composed"), probed=Probed())
    assert dt_of(task) == 1.0
    with make_task_env(task, 1) as task_env:
        assert not task_env.sim.fields


def test_a_variant_has_its_own_dt(completed):
    task = completed("sliders.py:Slider", variants={"slow": {"substeps": 10}})
    assert dt_of(variant_of(task, "slow")) == 0.04


def test_dm_controls_bodies_follow_a_rebuilt_model_and_take_no_name_that_is_in_use(played):
    for episode in played("sliders.py:Composed", seeds=[0, 1], num_envs=1, fields={"rail_qvel": "s.step"}):
        assert episode.rows["mj_cart_pos"][-1] == pytest.approx([0.1, 0, 1])
        assert episode.rows["rail_qpos"][-1] == pytest.approx(0.1)
        assert (episode.rows["cart_pos"][-1, 0], episode.rows["rail_qvel"][-1]) == (-7, 5)


def test_a_dm_control_env_whose_parts_change_plays_without_their_fields(played):
    episodes = played("sliders.py:Composed", seeds=[0, 1, 2], env_kwargs={"maze": True})
    assert [len(episode) for episode in episodes] == [5, 5, 5] and "rail_qpos" not in episodes[0].rows
