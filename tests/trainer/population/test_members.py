"""Members share one batch of envs and nothing else."""

import os
from dataclasses import replace
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch

from rewardsmith.api.inputs import resolve
from rewardsmith.envs.device import Hosted, Moved, Shown
from rewardsmith.envs.loading import Loader
from rewardsmith.envs.make import settle
from rewardsmith.envs.task_env import TaskEnv
from rewardsmith.errors import RewardFault
from rewardsmith.task.settings import Field
from rewardsmith.trainer.paying import Payer
from rewardsmith.trainer.plan import make_plan
from rewardsmith.trainer.population.member import Member
from rewardsmith.trainer.population.ppo import Population
from rewardsmith.trainer.seat import Seat

DEVICE = os.environ.get("REWARDSMITH_TEST_DEVICE", "cpu")
RIGHT, LEFT = "s.x - prev.x", "prev.x - s.x"


class DeviceLine:
    """The line, with actions from 0 to 4 of which 2 stands still."""

    name, dt, time_limit = "line", 1.0, None
    observation_space, action_space = gym.spaces.Box(-np.inf, np.inf, (1,)), gym.spaces.Box(0.0, 4.0, (1,))

    def __init__(self, num_envs):
        self.num_envs, self.device = num_envs, torch.device(DEVICE)
        self.fields = {name: Field(name, (), "float64", name) for name in ("x", "unread")}
        self.x, self.rngs = torch.zeros(num_envs, device=DEVICE), {}

    def select(self, names):
        self.selected = names

    def reset(self, ids, seeds):
        self.rngs |= {} if seeds is None else dict(zip(ids, map(np.random.default_rng, seeds), strict=True))
        self.x[ids] = torch.tensor([self.rngs[env].uniform(-0.1, 0.1) for env in ids], device=DEVICE).float()
        return self.show(self.x[ids])

    def step(self, actions, live):
        assert actions.device == self.x.device and ((actions >= 0) & (actions <= 4)).all()
        self.x += 0.06 * (actions[:, 0] - 2)
        return Moved(self.show(self.x), actions[:, 0], self.x >= 1, torch.zeros_like(self.x, dtype=bool))

    def show(self, x):
        return Shown(x[:, None], dict.fromkeys(self.selected, x))

    def close(self):
        pass


@pytest.fixture
def members(line):
    """A population on the device line, with a member for each reward. The last one's seeds are always the same."""
    with resolve(line, {}) as resolved:
        task = settle(resolved.task)
    task = replace(task, train=replace(task.train, device=DEVICE))
    plan = make_plan(task, discrete=False)

    def start(*rewards):
        sources = [f"def reward(s, prev):\n    return {reward}" for reward in rewards]
        payers = [Payer(source, ["x", "step", "action", "obs"], plan.envs) for source in sources]
        seats = [Seat(payer, range(100 * n, 100 * n + plan.envs)) for n, payer in enumerate(reversed(payers))][::-1]
        reads = {name for payer in payers for name in payer.reads}
        task_env = TaskEnv(task, Hosted(DeviceLine(plan.envs * len(seats))), Loader(task), reads)
        population = Population(task_env, plan, seats, lambda: None)
        return [Member(population, index) for index in range(len(seats))]

    return start


def weights(member, iterations=3):
    member.advance(iterations)
    network = member.network()
    return np.concatenate([each.ravel() for each in (*network.weights, network.log_std, network.obs_std)])


def test_each_learns_its_own_reward(members):
    right, left = members(RIGHT, LEFT)
    right.advance(6)
    start = np.zeros((1, 1), np.float32)
    assert right.network().act(start) > 0.5 and left.network().act(start) < -0.5


@pytest.mark.parametrize("neighbour", ["1e9 * s.x", "-s.action[:, 0] * s.obs[:, 0]", "0.0"])
def test_a_members_training_does_not_depend_on_its_neighbours_reward(members, neighbour):
    np.testing.assert_array_equal(weights(members(neighbour, RIGHT)[1]), weights(members(LEFT, RIGHT)[1]))


def test_nor_on_how_many_neighbours_it_has_but_for_rounding(members):
    np.testing.assert_allclose(weights(members(RIGHT)[0]), weights(members(LEFT, LEFT, RIGHT)[2]), atol=1e-3)


@pytest.mark.parametrize(
    ("broken", "code"), [("np.log(9.5 - s.step)", "non-finite"), ("[s.x][int(s.step.max() > 9)]", "crash")]
)
def test_a_reward_that_breaks_takes_out_its_own_member_alone(members, broken, code):
    victim, survivor = members(f"{broken}\nimport numpy as np", RIGHT)
    with pytest.raises(RewardFault) as raised, np.errstate(all="ignore"):
        victim.advance(3)
    assert raised.value.finding.code == code
    np.testing.assert_array_equal(weights(survivor), weights(members(LEFT, RIGHT)[1]))


def test_so_do_weights_that_become_nan(members):
    victim, survivor = members(LEFT, RIGHT)
    victim.advance(1)
    victim._all.policies.moments[:, 0] = torch.nan
    with pytest.raises(RewardFault, match="weights became NaN"):
        victim.advance(3)
    np.testing.assert_array_equal(weights(survivor), weights(members(LEFT, RIGHT)[1]))


def test_a_checkpoint_holds_one_member_and_fits_any_place(members):
    saved = members(LEFT, RIGHT, LEFT, LEFT)[1]
    saved.advance(2)
    saved.save(Path("among four.pt"))
    (alone,) = members(RIGHT)
    alone.load(Path("among four.pt"))
    np.testing.assert_array_equal(weights(alone, 2), weights(saved, 2))
    assert torch.equal(alone._all.policies.moments[:, 0], saved._all.policies.moments[:, 1])
    alone.save(Path("alone.pt"))
    assert Path("among four.pt").stat().st_size < 1.1 * Path("alone.pt").stat().st_size


def test_a_step_brings_only_the_fields_that_are_read_to_the_host_in_one_copy(members, monkeypatch):
    copies, fetch = [], Hosted._fetch
    monkeypatch.setattr(Hosted, "_fetch", lambda sim, *args: copies.append(set(args[0])) or fetch(sim, *args))
    member, _ = members(RIGHT, LEFT)
    member.advance(1)
    steps = [names for names in copies if " reward" in names]
    assert steps == [{"x", " reward", " terminated", " truncated", " finite"}] * member._all.plan.rollout
