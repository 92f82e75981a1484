"""Starting the trainer that a task asks for."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager

from ..envs.make import make_task_env
from ..envs.seeding import seed_globals
from ..task.settings import Task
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
    task_env = make_task_env(task, plan.envs * len(seats), {name for seat in seats for name in seat.payer.reads})
    with closing(task_env.sim):
        task_env.spare_native_reward(not any(seat.payer.native for seat in seats))
        if trains_together(task):
            population = Population(task_env, plan, seats, beat)
            yield [Member(population, index) for index in range(len(seats))]
        else:
            (seat,) = seats
            yield [Sb3Trainer(RewardedEnv(task_env, seat, beat), plan, task.train, seat.seeds[0])]
