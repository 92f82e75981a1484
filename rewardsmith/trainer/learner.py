"""One reward's way through one stage: its files, its record, and the choice of its best checkpoint."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ..data import episodes as store
from ..data.description import selection_episodes
from ..data.episodes import summarise
from ..data.metrics import CurvePoint, Evaluation, TrainingLog
from ..data.policy import NumpyPolicy
from ..envs.seeding import derive_seeds
from ..errors import Finding, RewardFault
from ..reward.spec import RewardSpec
from ..runs.layout import CHECKPOINT, EPISODES, LATEST_EPISODES, PEAK_POLICY, POLICY
from ..stats.ranking import rank
from ..task.settings import Task
from .evaluation import spread
from .paying import Payer
from .plan import EVALUATION_SHARE, LAST_QUARTER, LATE_EVALUATION_SHARE, Plan
from .protocol import Trainer
from .seat import Seat


@dataclass(frozen=True)
class TrialState:
    reward: RewardSpec
    seed: int
    record: TrainingLog


@dataclass(frozen=True)
class SliceResult:
    """The steps that one slice of a trial took, and the trial's `record` after it, or else the reward's fault."""

    env_steps: int
    other_steps: int
    record: TrainingLog | None = None
    finding: Finding | None = None


class Learner:
    """A `fault` of the reward's is a result, so that a resumed run does not train up to it again."""

    seat: Seat

    def __init__(self, task: Task, trial: TrialState, previous: Path | None, start: Path | None, out: Path) -> None:
        self._task, self._reward, self._previous, self._start, self._out = task, trial.reward, previous, start, out
        self.record = self._before = trial.record
        self.seed = trial.seed
        self.fault: Finding | None = None

    @contextmanager
    def minding_faults(self) -> Iterator[None]:
        try:
            yield
        except RewardFault as fault:
            self.fault = fault.finding

    def take_seat(self, fields: list[str], plan: Plan) -> None:
        payer = Payer(self._reward.source, fields, plan.envs, self._reward.combiner, self._reward.without)
        self.seat = Seat(payer, derive_seeds(plan.envs, self.seed, "train", self.record.env_steps // plan.size))

    def restore(self, trainer: Trainer) -> None:
        if previous := self._previous:
            trainer.load(previous / CHECKPOINT)
            for name in (POLICY, EPISODES, LATEST_EPISODES, *([PEAK_POLICY] if self.record.peak_is_apart else [])):
                shutil.copyfile(previous / name, self._out / name)
            self.seat.payer.combiner = self._reward.make_combiner(previous)
        elif self._start:
            trainer.imitate(NumpyPolicy.load(self._start))

    def save(self, trainer: Trainer) -> None:
        trainer.save(self._out / CHECKPOINT)
        self._reward.save_assets(self.seat.payer.combiner, self._out)

    def reach(self, point: CurvePoint) -> None:
        self.record = replace(self.record, env_steps=point.step, curve=[*self.record.curve, point])

    def can_afford_evaluation(self) -> bool:
        record, recent = self.record, self.record.curve[-1].result
        cost = selection_episodes(self._task) * (recent.length if recent else self._task.horizon or 0)
        late = record.env_steps > LAST_QUARTER * self._task.train.steps and self._task.parts.checkpoint == "measures"
        return record.eval_steps + cost <= (LATE_EVALUATION_SHARE if late else EVALUATION_SHARE) * record.env_steps

    def judge(self, network: NumpyPolicy, played: list[store.Episode], end: int) -> None:
        """Keep the checkpoint that played these episodes, unless an earlier one is better. The stage ends at `end`."""
        record, out = self._charged(played), self._out
        latest = Evaluation(record.env_steps, summarise([episode.outcome for episode in played]))
        best = record.best if record.best and self._is_better(record.best, latest, end) else latest
        earlier = record.peak or record.best
        peak = earlier if earlier and _ranks_above(earlier, latest) else latest
        if peak == best:
            (out / PEAK_POLICY).unlink(missing_ok=True)
        elif peak is latest:
            network.save(out / PEAK_POLICY)
        elif peak == record.best:
            shutil.copyfile(out / POLICY, out / PEAK_POLICY)
        store.save(spread(played), out / LATEST_EPISODES)
        if best is latest:
            network.save(out / POLICY)
            shutil.copyfile(out / LATEST_EPISODES, out / EPISODES)
        self.record = replace(record, evaluations=[*record.evaluations, latest], best=best, peak=peak)

    def network(self, file: str) -> NumpyPolicy:
        return NumpyPolicy.load(self._out / file)

    def hold_out(self, file: str, played: list[store.Episode]) -> None:
        """Take in the held-out episodes of the policy in `file`."""
        record, result = self._charged(played), summarise([episode.outcome for episode in played])
        self.record = replace(record, holdout=result) if file == POLICY else replace(record, peak_holdout=result)

    def result(self) -> SliceResult:
        steps = self.seat.steps if hasattr(self, "seat") else 0
        evaluated = self.record.eval_steps - self._before.eval_steps
        return SliceResult(steps, evaluated, None if self.fault else self.record, self.fault)

    def _charged(self, played: list[store.Episode]) -> TrainingLog:
        return replace(self.record, eval_steps=self.record.eval_steps + sum(map(len, played)))

    def _is_better(self, earlier: Evaluation, latest: Evaluation, end: int) -> bool:
        match self._task.parts.checkpoint:
            case "measures":
                return earlier.step > LAST_QUARTER * end and _ranks_above(earlier, latest)
            case "own-return":
                returns = {point.step: point.own_return for point in self.record.curve if point.own_return is not None}
                return returns.get(earlier.step, -np.inf) > returns.get(latest.step, np.inf)
        return False


def _ranks_above(earlier: Evaluation, latest: Evaluation) -> bool:
    return rank({"latest": latest.result, "earlier": earlier.result})[0] == "earlier"
