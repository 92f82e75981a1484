"""The worker's side of training: one stage, from a checkpoint to the next, for one reward or for many at once."""

from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..data.description import Description, holdout_episodes, selection_episodes
from ..data.metrics import CurvePoint
from ..data.policy import NumpyPolicy
from ..envs.seeding import derive_seeds
from ..runs.layout import PEAK_POLICY, POLICY
from ..task.settings import Task
from ..workers.job import Context, job
from .choosing import open_trainers
from .evaluation import Arena, play_held_out
from .learner import Learner, SliceResult, TrialState
from .plan import CURVE_POINTS, Plan

# For each learner that came through, its curve and its policy at each mark.
Progress = dict[Learner, list[tuple[CurvePoint, NumpyPolicy]]]


@job("gpu")
def check_device(context: Context, device: str) -> dict[str, Any]:
    from ..envs.device import require_device

    require_device(device)
    return {}


@dataclass(frozen=True)
class Slices:
    trials: list[SliceResult]


@job("gpu")
def train(
    context: Context, env: Description, plan: Plan, trials: list[TrialState], until: float, holdout: bool, peak: bool
) -> Slices:
    """Train `trials`, which have come equally far, up to the share `until` of the budget.

    Trial k reads the folder of its previous slice from the input `previous-k`, or a policy to start from from
    `start-k`. It leaves its files in the folder `k`. With `holdout`, the kept checkpoint then plays held-out episodes,
    and with `peak` so does the best checkpoint of the whole training.
    """
    learners = []
    for k, trial in enumerate(trials):
        (out := context.out / str(k)).mkdir()
        previous, start = (context.inputs.get(f"{name}-{k}") for name in ("previous", "start"))
        learners.append(Learner(env.task, trial, previous, start, out))
    _stage(env, plan, learners, until, holdout, peak, context)
    return Slices([learner.result() for learner in learners])


def _stage(
    env: Description, plan: Plan, learners: Sequence[Learner], until: float, holdout: bool, peak: bool, context: Context
) -> None:
    task, start = env.task, learners[0].record.env_steps
    for learner in learners:
        with learner.minding_faults():
            learner.take_seat(env.names, plan)
    seated = [learner for learner in learners if not learner.fault]

    def beat() -> None:
        context.beat(start + max(learner.seat.steps for learner in seated))

    first, last = start // plan.size, plan.iteration_at(until)
    marks = {plan.iteration_at(point / CURVE_POINTS) for point in range(1, CURVE_POINTS + 1)} | {last}
    with np.errstate(all="ignore"):
        if seated and (progress := _train(task, plan, seated, sorted(m for m in marks if first < m <= last), beat)):
            _judge(task, plan, progress, beat)
            if holdout:
                _hold_out(task, list(progress), peak, beat)


def _train(task: Task, plan: Plan, learners: list[Learner], marks: list[int], beat: Callable[[], None]) -> Progress:
    progress: Progress = {learner: [] for learner in learners}
    with open_trainers(task, plan, [learner.seat for learner in learners], beat) as opened:
        trainers = dict(zip(learners, opened, strict=True))
        for learner, trainer in trainers.items():
            learner.restore(trainer)
        for mark in marks:
            for learner, trainer in trainers.items():
                with learner.minding_faults():
                    trainer.advance(mark)
                    progress[learner].append((learner.seat.curves.point(mark * plan.size), trainer.network()))
            trainers = {learner: trainer for learner, trainer in trainers.items() if not learner.fault}
        for learner, trainer in trainers.items():
            learner.save(trainer)
    return {learner: progress[learner] for learner in trainers}


def _judge(task: Task, plan: Plan, progress: Progress, beat: Callable[[], None]) -> None:
    """Evaluate the last checkpoint, and those before it that can be afforded."""
    episodes, marks = selection_episodes(task), list(zip(*progress.values(), strict=True))
    with closing(Arena(task, len(progress), episodes, max(plan.envs, 8), None)) as arena:
        for reached in marks:
            due = {}
            for learner, (point, network) in zip(progress, reached, strict=True):
                learner.reach(point)
                if reached is marks[-1] or learner.can_afford_evaluation():
                    due[learner] = network, derive_seeds(episodes, learner.seed, "select")
            for learner, played in zip(due, arena.play(list(due.values()), beat), strict=True):
                learner.judge(due[learner][0], played, marks[-1][0][0].step)


def _hold_out(task: Task, learners: list[Learner], with_peak: bool, beat: Callable[[], None]) -> None:
    episodes, due = holdout_episodes(task), [(learner, POLICY) for learner in learners]
    due += [(learner, PEAK_POLICY) for learner in learners if with_peak and learner.record.peak_is_apart]
    entrants = [(learner.network(file), derive_seeds(episodes, learner.seed, "holdout")) for learner, file in due]
    for (learner, file), played in zip(due, play_held_out(task, entrants, beat), strict=True):
        learner.hold_out(file, played)
