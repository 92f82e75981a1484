"""The worker's job that measures a person's rule on a policy's stored episodes."""

from typing import Any

import numpy as np

from ..core import episodes as store
from ..core.findings import RewardFault
from ..core.guarded import GuardedReward
from ..core.reward import total
from ..core.rules import Rule
from ..runs.layout import EPISODES
from ..workers.job import Context, job


@job("driver")
def measure_rule(context: Context, rule: Rule, fields: list[str]) -> dict[str, Any]:
    """The rule's `value`, or else its `problem`."""
    try:
        with np.errstate(all="ignore"):
            code = GuardedReward(rule.source, fields)
            episodes = store.load(context.inputs[EPISODES], code.reads)
            series = [total(paid) for paid in store.rescore(code, episodes, code.reads, context.beat)]
    except RewardFault as fault:
        return {"value": None, "problem": f"{fault.finding.message} {fault.finding.remedy}".strip()}
    return {
        "value": float(np.mean([steps[-1] if rule.by == "last" else getattr(steps, rule.by)() for steps in series]))
    }
