"""The worker's jobs that judge rewards. Their inputs are the folders of the bank."""

import ast
from typing import Any

import numpy as np

from ..core.combiners import COMBINERS
from ..core.description import Description
from ..core.episodes import rescore
from ..core.findings import RewardFault
from ..core.guarded import GuardedReward
from ..workers.job import Context, job
from .conditions import Conditions
from .errors import require_independence, require_speed
from .names import unknown_fields
from .starc import disagreements, starc_distance
from .storing import load_bank
from .valued import Valued
from .warnings import judge


@job("driver")
def criticise(context: Context, env: Description, source: str) -> dict[str, Any]:
    """The errors in `source`, or else its warnings."""
    combiner = env.task.parts.combiner
    try:
        with np.errstate(all="ignore"):
            reward = GuardedReward(source, env.names, combiner=combiner)
            if findings := unknown_fields(ast.parse(source), env.names):
                return {"findings": [finding.to_dict() for finding in findings]}
            episodes, loops = load_bank(context.inputs.values(), reward.reads)
            require_speed(reward, episodes)
            conditions = Conditions()
            watched = GuardedReward(source, env.names, conditions.visit, conditions.hooks, combiner)
            paid = rescore(watched, episodes, reward.reads, context.beat)
            require_independence(reward, episodes, paid, context.beat)
            if COMBINERS[combiner].stateful:
                reason = f"What the combiner `{combiner}` pays depends on training, so no episode can be re-scored."
                return {"findings": [], "not_checked": [{"code": "misranks", "reason": reason}]}
            return judge(reward, conditions, env, list(zip(episodes, paid, loops, strict=True)), context.beat)
    except RewardFault as fault:
        return {"findings": [fault.finding.to_dict()]}


@job("driver")
def list_terms(context: Context, source: str, fields: list[str]) -> dict[str, Any]:
    """The names of the terms that `source`, which is free of errors, returns anywhere in the bank."""
    with np.errstate(all="ignore"):
        reward = GuardedReward(source, fields)
        episodes = load_bank(context.inputs.values(), reward.reads)[0]
        return {"terms": list(rescore(reward, episodes, reward.reads, context.beat)[0])}


@job("driver")
def compare(context: Context, env: Description, sources: list[str]) -> dict[str, Any]:
    """How two `sources`, both free of errors, differ on the bank."""
    gamma, sides = env.task.train.gamma, []
    with np.errstate(all="ignore"):
        rewards = [GuardedReward(source, env.names, combiner=env.task.parts.combiner) for source in sources]
        episodes = load_bank(context.inputs.values(), [name for reward in rewards for name in reward.reads])[0]
        for reward in rewards:
            paid = rescore(reward, episodes, reward.reads, context.beat)
            sides.append(
                [
                    Valued(episode, terms, gamma, env.task.horizon or 1)
                    for episode, terms in zip(episodes, paid, strict=True)
                ]
            )
        steps = np.stack([np.concatenate([valued.rewards for valued in side]) for side in sides], axis=1)
        return {"distance": starc_distance(episodes, steps, gamma), "disagreements": disagreements(*sides)}
