"""Timing a few seconds of real training, from which a dry run estimates a whole search."""

import time
from contextlib import closing
from typing import Any

from ..core.description import Description, selection_episodes
from ..envs.opening import open_world
from ..workers.job import Context
from .evaluation import evaluate
from .paying import Payer
from .plan import plan_for
from .sb3 import Sb3Trainer
from .vecenv import RewardedEnv

SECONDS = 2.5
_REWARD = "def reward(s):\n    return 0.01 * s.step"


def time_training(args: dict[str, Any], context: Context) -> dict[str, Any]:
    """Wall seconds to set a stage up, to train on one step, and to evaluate for one."""
    env = Description.from_dict(args["env"])
    task, plan = env.task, plan_for(env)
    began = time.monotonic()
    with closing((world := open_world(task, plan.envs, ())).sim), closing((arena := open_world(task, plan.envs)).sim):
        rewarded = RewardedEnv(world, Payer(_REWARD, env.names, plan.envs), range(plan.envs), context.beat)
        world.spare_native_reward(True)
        trainer = Sb3Trainer(rewarded, plan, task.train, 0)
        # The first iteration also loads code.
        trainer.advance(1)
        ready, done = time.monotonic(), 1
        while time.monotonic() - ready < SECONDS:
            trainer.advance(done := done + 1)
        trained = time.monotonic()
        played = evaluate(arena, trainer.network(), range(min(selection_episodes(task), plan.envs)), context.beat)
    iteration = (trained - ready) / (done - 1)
    return {
        "seconds": time.monotonic() - began,
        "setup": min(max(ready - began - iteration, 0.0), iteration),
        "training": iteration / plan.size,
        "evaluation": (time.monotonic() - trained) / sum(map(len, played)),
    }
