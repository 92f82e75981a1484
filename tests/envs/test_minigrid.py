import runpy
import sys
import tomllib

import gymnasium as gym
import numpy as np
import pytest

from rewardsmith.envs import bundled_tasks, read_bundled
from rewardsmith.envs.make import complete_task, make_task_env
from rewardsmith.envs.play import play
from rewardsmith.task.taskfile import parse_task

PATH = bundled_tasks()["minigrid-doorkey"]
LEFT, RIGHT, FORWARD, PICK_UP, DROP, TOGGLE = range(6)
HEADINGS = [(1, 0), (0, 1), (-1, 0), (0, -1)]


@pytest.fixture(scope="module")
def task():
    pytest.importorskip("minigrid")
    return complete_task(parse_task(tomllib.loads(PATH.read_text()), PATH.parent, "The task"))


def route(real, target, opening=False):
    """The fewest actions after which the agent of the real env faces `target`. `opening` passes shut doors."""
    queue = [(*real.agent_pos, real.agent_dir, [])]
    seen = set()
    for x, y, heading, actions in queue:
        ahead = x + HEADINGS[heading][0], y + HEADINGS[heading][1]
        if ahead == tuple(target):
            return actions
        if (x, y, heading) not in seen:
            seen.add((x, y, heading))
            queue += [(x, y, (heading - 1) % 4, [*actions, LEFT]), (x, y, (heading + 1) % 4, [*actions, RIGHT])]
            cell = real.grid.get(*ahead)
            if cell is None or cell.can_overlap() or (opening and cell.type == "door" and not cell.is_locked):
                queue.append((*ahead, heading, [*actions, FORWARD]))
    raise AssertionError(f"no way to {target}")


class Pair:
    """The task and MiniGrid's own env, given the same seed and the same actions."""

    def __init__(self, task, seed):
        self.task_env = make_task_env(task, 1)
        self.real = gym.make("MiniGrid-DoorKey-8x8-v0", **task.env_kwargs).unwrapped
        self.task_env.reset([seed])
        self.real.reset(seed=seed)

    def use(self, field, action):
        for move in [*route(self.real, getattr(self.task_env.state, field)[0]), action]:
            transition = self.task_env.step(np.array([[move]]))
            _, reward, terminated, _, _ = self.real.step(move)
            s = transition.s
            assert (*s.agent_pos[0], s.direction[0]) == (*self.real.agent_pos, self.real.agent_dir)
            assert (transition.native_reward[0], s.terminated[0], s.success[0]) == (reward, terminated, terminated)
            cell = self.real.grid.get(*self.real.front_pos)
            assert self.task_env.task.fields["ahead"].labels[s.ahead[0]] == (cell.type if cell else "empty")
        return transition


@pytest.mark.parametrize("seed", range(5))
def test_following_the_fields_solves_the_real_env_and_each_stage_scores_higher(task, seed):
    pair = Pair(task, seed)
    key = pair.use("key_pos", PICK_UP)
    assert key.s.carrying and key.s.door_locked and not key.s.door_open and key.s.key_distance == 0
    door = pair.use("door_pos", TOGGLE)
    assert door.s.door_open and not door.s.door_locked and door.s.door_distance == 1
    goal = pair.use("goal_pos", FORWARD)
    assert pair.task_env.outcome(0).success
    assert key.score < door.score < goal.score == 3


def test_the_door_stays_locked_without_the_key(task):
    transition = Pair(task, 0).use("door_pos", TOGGLE)
    assert transition.s.door_locked and not transition.s.door_open and transition.score < 1


def test_a_dropped_key_is_where_it_fell(task):
    pair = Pair(task, 0)
    pair.use("key_pos", PICK_UP)
    pair.use("door_pos", TOGGLE)
    x, y = pair.task_env.state.door_pos[0]
    for move in [*route(pair.real, (x + 1, y)), DROP]:
        s = pair.task_env.step(np.array([[move]])).s
    assert not s.carrying and s.key_pos.tolist() == [[x + 1, y]]


def test_random_play_fails(task):
    task_env, rng = make_task_env(task, 10, ()), np.random.default_rng(0)
    episodes = play(task_env, range(50), lambda *_: task_env.actions.sample(rng, 10), "random")
    assert not any(episode.outcome.success for episode in episodes)


@pytest.fixture(scope="module")
def corridor():
    pytest.importorskip("minigrid")
    return complete_task(parse_task(read_bundled("minigrid-keycorridor"), PATH.parent, "The task"))


@pytest.mark.parametrize("seed", range(8))
def test_following_the_fields_solves_the_real_key_corridor_and_each_stage_scores_higher(corridor, seed):
    task_env, real = make_task_env(corridor, 1), gym.make("MiniGrid-KeyCorridorS3R3-v0").unwrapped
    task_env.reset([seed])
    real.reset(seed=seed)
    assert corridor.horizon == real.max_steps

    def ahead():
        return corridor.fields["ahead"].labels[task_env.state.ahead[0]]

    def act(move):
        transition = task_env.step(np.array([[move]]))
        _, reward, terminated, _, _ = real.step(move)
        s = transition.s
        assert (*s.agent_pos[0], s.direction[0]) == (*real.agent_pos, real.agent_dir)
        assert (transition.native_reward[0], s.terminated[0], s.success[0]) == (reward, terminated, terminated)
        assert s.obs[0].astype(np.float32) in task_env.sim.observation_space
        return transition

    def use(target, action):
        for move in route(real, target, opening=True):
            if move == FORWARD and ahead() == "shut door":
                act(TOGGLE)
            act(move)
        return act(action)

    start = task_env.state
    key_room, door, ball = (getattr(start, name)[0].copy() for name in ("key_pos", "door_pos", "ball_pos"))
    assert use(door, TOGGLE).s.door_locked and ahead() == "locked door"
    key = use(key_room, PICK_UP)
    assert key.s.has_key and key.s.key_distance == 0
    unlocked = use(door, TOGGLE)
    assert unlocked.s.door_open and not unlocked.s.door_locked and unlocked.s.doors_open >= 2
    assert not use(ball, PICK_UP).s.has_ball and ahead() == "ball"
    dropped = use((3, door[1]), DROP)
    assert dropped.s.key_pos.tolist() == [[3, door[1]]] and ahead() == "key"
    won = use(ball, PICK_UP)
    assert task_env.outcome(0).success and key.score < unlocked.score < dropped.score < won.score == 4


@pytest.mark.parametrize("file", ["gridworld.py", "key_corridor.py"])
def test_a_missing_package_is_named_with_its_install_command(file, monkeypatch):
    monkeypatch.setitem(sys.modules, "minigrid.envs", None)
    with pytest.raises(ImportError, match="pip install minigrid"):
        runpy.run_path(str(PATH.with_name(file)))
