"""The steps that a search is planned to take. Ties, seeds and `steps = "auto"` leave a range."""

import itertools
import math
from dataclasses import replace
from typing import Literal

from ..rl.config import can_pause, settings_for
from ..rl.hyperparameters import FIRST_STOP
from ..task.settings import SearchSettings, Task

Case = Literal["least", "likely", "most"]
# In a round, the further seeds of close leaders.
_RETRIALS = {"least": 0, "likely": 1, "most": 4}


def as_planned(task: Task, case: Case = "likely") -> Task:
    """The task with a number for all that its search would decide as it goes. At `most`, no cut drops anyone."""
    train, search = settings_for(task), task.search
    least = max(1, round(FIRST_STOP * train.usual_steps)) if train.steps == "auto" else train.budget
    steps = {"least": least, "likely": train.usual_steps, "most": train.budget}[case]
    cuts = [share * train.budget / steps for share in search.rungs[:-1]] if can_pause(task) else []
    has_rivals = search.rounds * search.candidates > 1
    search = replace(
        search,
        cuts=[share for share in cuts if share < 1],
        keep=1.0 if case == "most" else search.keep,
        tune_share=min(search.tune_share * train.budget / steps, 1.0),
        retrials=_RETRIALS[case] * has_rivals if search.retrials is None else search.retrials,
        confirm_seeds=search.seed_counts[-1 if case == "most" else 0],
    )
    return replace(task.updated("train", steps=steps, max_steps=None), search=search)


def planned_rungs(search: SearchSettings) -> list[tuple[int, float]]:
    """For each rung, how many train up to it if nothing ties or is refused, and for what share of the budget."""
    counts = itertools.accumulate(
        search.rungs[:-1], lambda left, _: math.ceil(left * search.keep), initial=search.candidates
    )
    return list(zip(counts, (end - start for start, end in itertools.pairwise([0.0, *search.rungs])), strict=True))


def planned_steps(task: Task, rounds: int) -> int:
    """The steps that `rounds` more rounds are likely to train for, with the tuning and confirmation that follow."""
    search = (task := as_planned(task)).search
    each_round = sum(count * share for count, share in planned_rungs(search)) + (search.retrials or 0)
    tuning = (search.tune + 1) * search.tune_share + 1 if search.tune else 0
    return round((rounds * each_round + tuning + confirming_trainings(task)) * task.train.budget)


def confirming_trainings(task: Task) -> int:
    """A guided figure has `sparse` on the same seeds beside it."""
    return task.search.seed_counts[0] * (1 + task.train.guided)


def more_trainings(task: Task, from_reward: bool, warm: bool) -> int:
    """The reward that a search starts from is trained once and then confirmed, and so is a warm start."""
    return from_reward + task.search.seed_counts[0] * (from_reward + warm)
