import pytest

from rewardsmith.api.inputs import resolve
from rewardsmith.envs.dynamics import measure_dynamics
from rewardsmith.envs.make import complete_task, make_task_env
from rewardsmith.task.settings import Dynamics


def measured(env, horizon=400, **env_kwargs):
    with resolve({"goal": "Move.", "env": env, "horizon": horizon, "env_kwargs": env_kwargs}, {}) as resolved:
        task = complete_task(resolved.task, test_copies=False)
    with make_task_env(task, 13, ()) as task_env:
        return measure_dynamics(task_env)


@pytest.mark.parametrize(
    ("kwargs", "steps"), [({}, 60), ({"speed": 0.01}, 110), ({"scale": 100.0}, 60), ({"scale": 0.1}, 60)]
)
def test_an_arm_settles_about_when_it_reaches_its_walls_in_any_unit(toys, kwargs, steps):
    dynamics, played = measured(str(toys / "arm.py:Arm"), **kwargs)
    assert dynamics.settling_steps == pytest.approx(steps, abs=6)
    assert played == 3 * 13 * 150


@pytest.mark.parametrize(
    "kwargs", [{"gravity": 0.012}, {"clock": True}, {"edge": 0.9}, {"speed": 0.004}, {"breaks_at": 0.9}]
)
def test_one_that_falls_shows_a_clock_can_end_early_breaks_or_has_far_to_go_does_not_settle(toys, kwargs):
    assert measured(str(toys / "arm.py:Arm"), **kwargs)[0].settling_steps is None


def test_a_quick_env_is_not_sluggish_and_a_swinging_one_does_not_settle(toys):
    assert measured(str(toys / "arm.py:Arm"), speed=1.0)[0] == Dynamics()
    assert measured("MountainCarContinuous-v0")[0] == Dynamics(sluggish=True)


def test_short_episodes_and_discrete_actions_cost_no_steps(toys):
    assert measured(str(toys / "arm.py:Arm"), horizon=199) == measured("MountainCar-v0") == (Dynamics(), 0)
