"""The worker's side of the analyzer, which runs the reward on the policy's stored episodes."""

from typing import Any

import numpy as np

from ..core import episodes as store
from ..core.findings import RewardFault
from ..core.guarded import GuardedReward
from ..core.records import Record
from ..runs.layout import EPISODES
from ..workers.job import Context
from .feedback import describe_curves, describe_episode, describe_result

_DULL = {"action", "step", "horizon", "dt", "terminated", "truncated", "success"}


def analyse(args: dict[str, Any], context: Context) -> dict[str, Any]:
    """Feedback on the training `record` of `source`. `named` lists the fields that the user wrote."""
    record = Record.from_dict(args["record"])
    assert record.best is not None
    try:
        with np.errstate(all="ignore"):
            reward = GuardedReward(args["source"], args["fields"])
            fields = [name for name in dict.fromkeys([*args["named"], *reward.reads]) if name not in _DULL]
            episodes = store.load(context.inputs[EPISODES], [*fields, *reward.reads])
            paid = store.rescore(reward, episodes, reward.reads, context.beat)
    except RewardFault as fault:
        return {"finding": fault.finding.to_dict()}
    kept = f"The checkpoint kept is from step {record.best.step:,} of {record.env_steps:,}"
    sections = [
        [f"{kept}: {describe_result(record.best.result)}"],
        describe_curves(record),
        describe_episode("Its best episode", episodes[0], paid[0], fields),
        describe_episode("Its worst episode", episodes[-1], paid[-1], fields),
    ]
    return {"feedback": "\n\n".join("\n".join(lines) for lines in sections)}
