import copy
import functools
import runpy
import sys
import tomllib

import gymnasium as gym
import numpy as np
import pytest

from rewardsmith.envs import bundled_tasks
from rewardsmith.envs.make import complete_task, make_task_env
from rewardsmith.envs.play import play
from rewardsmith.task.taskfile import parse_task

PATH = bundled_tasks()["highway-light"]
CARRY_ON, LEFT, RIGHT, FASTER, SLOWER = range(5)
NAMES = ["IDLE", "LANE_LEFT", "LANE_RIGHT", "FASTER", "SLOWER"]


@functools.cache
def light():
    pytest.importorskip("highway_env")
    return complete_task(parse_task(tomllib.loads(PATH.read_text()), PATH.parent, "The task"))


def with_traffic(**env_kwargs):
    task = copy.deepcopy(light())
    task.env_kwargs.update(env_kwargs)
    return task


def held(task, action):
    task_env = make_task_env(task, 1)
    return play(task_env, [0], lambda *_: np.array([[action]]), "held")[0].outcome


@pytest.mark.parametrize("name", ["highway-light", "highway-medium", "highway-dense"])
def test_fields_and_reward_match_highway_envs_own_env(name):
    kwargs = tomllib.loads(bundled_tasks()[name].read_text())["env_kwargs"]
    task_env = make_task_env(with_traffic(**kwargs), 1)
    config = {"vehicles_density": kwargs["density"], "vehicles_count": kwargs["cars"], "lanes_count": 4}
    real = gym.make("highway-fast-v0", config=config).unwrapped
    task_env.reset([1])
    real.reset(seed=1)
    ego, start, cars = real.vehicle, real.vehicle.position[0], {}
    for action in [SLOWER, LEFT, CARRY_ON, RIGHT, RIGHT, CARRY_ON, LEFT] + [FASTER] * 13:
        transition = task_env.step(np.array([[action]]))
        _, reward, crashed, _, _ = real.step(real.action_type.actions_indexes[NAMES[action]])
        s = transition.s
        assert (s.distance[0], s.speed[0], s.lane[0]) == (ego.position[0] - start, ego.velocity[0], ego.lane_index[2])
        assert (transition.native_reward[0], s.crashed[0], s.terminated[0]) == (reward, crashed, crashed)
        others = sorted(real.road.vehicles[1:], key=lambda car: abs(car.position[0] - ego.position[0]))
        near = [car for car in others if abs(car.position[0] - ego.position[0]) <= 100][:8]
        assert s.cars_present[0].sum() == len(near)
        for row, identity, car in zip(s.cars[0], s.cars_id[0], near, strict=False):
            assert row.tolist() == [*(car.position - ego.position), *(car.velocity - ego.velocity)]
            assert cars.setdefault(identity, car) is car
        front = real.road.neighbour_vehicles(ego)[0]
        if front in near:
            assert s.gap_ahead[0, 1] == max(front.position[0] - ego.position[0] - 5, 0)
            assert s.closing_ahead[0, 1] == ego.velocity[0] - front.velocity[0]
        if transition.done[0]:
            break


@pytest.mark.parametrize(("action", "success"), [(SLOWER, False), (CARRY_ON, False), (FASTER, True)])
def test_even_an_empty_road_takes_speed(action, success):
    outcome = held(with_traffic(cars=0), action)
    assert outcome.length == 20 and outcome.success == success


def test_speeding_blindly_into_traffic_crashes_and_fails():
    outcome = held(with_traffic(density=2.0, cars=19), FASTER)
    assert outcome.length < 20 and not outcome.success


def test_a_driver_who_reads_the_gaps_gets_through_light_traffic():
    task_env = make_task_env(light(), 4)

    def drive(*_):
        s = task_env.state
        room = np.where(s.gap_behind > 2, s.gap_ahead, 0) + np.array([0, 15, 0])
        lane = np.array([LEFT, FASTER, RIGHT])[room.argmax(axis=-1)]
        return np.where((lane == FASTER) & (s.gap_ahead[:, 1] < 20), SLOWER, lane)[:, None]

    assert sum(episode.outcome.success for episode in play(task_env, range(4), drive, "driver")) >= 2


def test_a_missing_package_is_named_with_its_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "highway_env.envs", None)
    with pytest.raises(ImportError, match="pip install highway-env"):
        runpy.run_path(str(PATH.with_name("traffic.py")))
