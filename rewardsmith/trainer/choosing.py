"""Starting the trainer that a task asks for."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager

from ..core.task import Task
from ..envs.generators import seed_globals
from ..envs.opening import open_world
from .plan import Plan, trains_together
from .protocol import Trainer
from .seat import Seat


@contextmanager
def open_trainers(task: Task, plan: Plan, seats: Sequence[Seat], beat: Callable[[], None]) -> Iterator[list[Trainer]]:
    """One for each seat, on a world that is closed afterwards: some simulators allow only one at a time."""
    from .population.member import Member
    from .population.ppo import Population
    from .sb3 import Sb3Trainer
    from .vecenv import RewardedEnv

    seed_globals(seats[0].seeds[0])
    world = open_world(task, plan.envs * len(seats), {name for seat in seats for name in seat.payer.reads})
    with closing(world.sim):
        world.spare_native_reward(not any(seat.payer.native for seat in seats))
        if trains_together(task):
            population = Population(world, plan, seats, beat)
            yield [Member(population, index) for index in range(len(seats))]
        else:
            (seat,) = seats
            yield [Sb3Trainer(RewardedEnv(world, seat, beat), plan, task.train, seat.seeds[0])]
