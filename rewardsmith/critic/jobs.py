"""The worker's side of the critic: probing an env, and judging a reward on stored episodes."""

import ast
from contextlib import closing
from dataclasses import asdict
from typing import Any

import numpy as np

from ..core import episodes as store
from ..core.description import Description, holdout_episodes, selection_episodes
from ..core.findings import RewardFault
from ..core.guarded import GuardedReward
from ..core.outcomes import summarise
from ..core.seeds import derive_seeds
from ..core.task import Task
from ..envs.opening import open_world, seed_globals, settle
from ..envs.play import play
from ..runs.layout import EPISODES
from ..workers.job import Context
from .describe import field_range, seeding_warnings, visible_measures
from .errors import require_independence, require_speed
from .names import unknown_fields


def probe(args: dict[str, Any], context: Context) -> dict[str, Any]:
    """Exercise the env, describe it, and store the first episodes of the bank."""
    seed_globals(0)
    with np.errstate(all="ignore"):
        task = settle(Task.from_dict(args["task"]), context.beat)
        world, rng = open_world(task, 13), np.random.default_rng(0)
        with closing(world.sim):
            actions, count = world.actions, world.num_envs
            seeds = derive_seeds(max(holdout_episodes(task), selection_episodes(task)), "probe")
            random = play(world, seeds, lambda *_: actions.sample(rng, count), "random", context.beat)
            still = np.tile(actions.idle, (count, 1))
            idle = play(world, seeds[: selection_episodes(task)], lambda *_: still, "idle", context.beat)
            bank = random + idle[:4]
            description = Description(
                task=task,
                fields=[field_range(field, bank) for field in world.fields],
                action_space=str(world.sim.action_space)[:400],
                discrete=actions.discrete,
                measures=visible_measures(task),
                random=summarise([episode.outcome for episode in random]),
                idle=summarise([episode.outcome for episode in idle]),
                warnings=seeding_warnings(world, idle),
            )
    store.save(bank, context.out / EPISODES)
    return {"description": asdict(description), "other_steps": sum(map(len, random + idle))}


def criticise(args: dict[str, Any], context: Context) -> dict[str, Any]:
    """The findings on `source`, from the episodes in the input files."""
    source, fields = args["source"], args["fields"]
    try:
        with np.errstate(all="ignore"):
            reward = GuardedReward(source, fields)
            if findings := unknown_fields(ast.parse(source), fields):
                return {"findings": [finding.to_dict() for finding in findings], "not_checked": []}
            episodes = [episode for path in context.inputs.values() for episode in store.load(path, reward.reads)]
            require_speed(reward, episodes)
            paid = store.rescore(reward, episodes, reward.reads, context.beat)
            require_independence(reward, episodes, paid, context.beat)
    except RewardFault as fault:
        return {"findings": [fault.finding.to_dict()], "not_checked": []}
    return {"findings": [], "not_checked": []}
