"""Timing a few seconds of real training, from which a dry run estimates a whole search."""

import time
from contextlib import closing
from typing import Any

from ..data.description import Description, selection_episodes
from ..workers.job import Context, job
from .choosing import open_trainers
from .evaluation import Arena
from .paying import Payer
from .plan import plan_for
from .seat import Seat

SECONDS = 2.5
_REWARD = "def reward(s):\n    return 0.01 * s.step"


@job("gpu")
def time_training(context: Context, env: Description, members: int) -> dict[str, Any]:
    """Wall seconds to set a stage up, and for all the `members` to train on one step each and to evaluate for one."""
    task, plan = env.task, plan_for(env)
    began, episodes = time.monotonic(), min(selection_episodes(task), plan.envs)
    seats = [Seat(Payer(_REWARD, env.names, plan.envs), range(plan.envs)) for _ in range(members)]
    with open_trainers(task, plan, seats, context.beat) as (trainer, *_):
        # The first iteration also loads code.
        trainer.advance(1)
        ready, done = time.monotonic(), 1
        while time.monotonic() - ready < SECONDS:
            trainer.advance(done := done + 1)
        trained, network = time.monotonic(), trainer.network()
    with closing(Arena(task, members, episodes, plan.envs, None)) as arena:
        opened = time.monotonic()
        played, *_ = arena.play([(network, range(episodes))] * members, context.beat)
    iteration = (trained - ready) / (done - 1)
    return {
        "seconds": time.monotonic() - began,
        "setup": min(max(ready - began - iteration, 0.0), iteration),
        "training": iteration / plan.size,
        "evaluation": (time.monotonic() - opened) / sum(map(len, played)),
    }
