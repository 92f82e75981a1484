"""One reward's way through one stage: its files, its record, and the choice of its best checkpoint."""

import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from ..core import episodes as store
from ..core.description import selection_episodes
from ..core.findings import Finding, RewardFault
from ..core.outcomes import summarise
from ..core.policy import Network
from ..core.records import Evaluation, Point, Record
from ..core.results import rank
from ..core.seeds import derive_seeds
from ..core.task import Task
from ..runs.layout import CHECKPOINT, COMBINER, EPISODES, LATEST_EPISODES, PEAK_POLICY, POLICY, START_POLICY
from .evaluation import spread
from .paying import Payer
from .plan import EVALUATION_SHARE, LAST_QUARTER, LATE_EVALUATION_SHARE, Plan
from .protocol import Trainer
from .seat import Seat


class Learner:
    """A `fault` of the reward's is a result, so that a resumed run does not train up to it again."""

    seat: Seat

    def __init__(self, task: Task, entry: Mapping[str, Any], inputs: Mapping[str, Path], out: Path) -> None:
        self._task, self._entry, self._inputs, self._out = task, entry, inputs, out
        self.record = self._before = Record.from_dict(entry["record"]) if entry["record"] else Record()
        self.seed: int = entry["seed"]
        self.fault: Finding | None = None

    @contextmanager
    def minding_faults(self) -> Iterator[None]:
        try:
            yield
        except RewardFault as fault:
            self.fault = fault.finding

    def take_seat(self, fields: list[str], plan: Plan) -> None:
        payer = Payer(self._entry["reward"], fields, plan.envs, self._task.parts.combiner, self._entry.get("without"))
        self.seat = Seat(payer, derive_seeds(plan.envs, self.seed, "train", self.record.env_steps // plan.size))

    def restore(self, trainer: Trainer) -> None:
        if self.record.env_steps:
            trainer.load(self._inputs[CHECKPOINT])
            for name in (POLICY, EPISODES, LATEST_EPISODES):
                shutil.copyfile(self._inputs[name], self._out / name)
            if self.record.peak_is_apart:
                shutil.copyfile(self._inputs[PEAK_POLICY], self._out / PEAK_POLICY)
            if self.seat.payer.combiner.stateful:
                self.seat.payer.combiner.load(self._inputs[COMBINER])
        elif START_POLICY in self._inputs:
            trainer.imitate(Network.load(self._inputs[START_POLICY]))

    def save(self, trainer: Trainer) -> None:
        trainer.save(self._out / CHECKPOINT)
        if self.seat.payer.combiner.stateful:
            self.seat.payer.combiner.save(self._out / COMBINER)

    def reach(self, point: Point) -> None:
        self.record = replace(self.record, env_steps=point.step, curve=[*self.record.curve, point])

    def can_afford_evaluation(self) -> bool:
        record, recent = self.record, self.record.curve[-1].result
        cost = selection_episodes(self._task) * (recent.length if recent else self._task.horizon or 0)
        late = record.env_steps > LAST_QUARTER * self._task.train.steps and self._task.parts.checkpoint == "measures"
        return record.eval_steps + cost <= (LATE_EVALUATION_SHARE if late else EVALUATION_SHARE) * record.env_steps

    def judge(self, network: Network, played: list[store.Episode], end: int) -> None:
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

    def network(self, file: str) -> Network:
        return Network.load(self._out / file)

    def hold_out(self, file: str, played: list[store.Episode]) -> None:
        """Take in the held-out episodes of the policy in `file`."""
        record, result = self._charged(played), summarise([episode.outcome for episode in played])
        self.record = replace(record, holdout=result) if file == POLICY else replace(record, peak_holdout=result)

    def result(self) -> dict[str, Any]:
        outcome = {"finding": self.fault.to_dict()} if self.fault else {"record": asdict(self.record)}
        steps = self.seat.steps if hasattr(self, "seat") else 0
        return {**outcome, "env_steps": steps, "other_steps": self.record.eval_steps - self._before.eval_steps}

    def _charged(self, played: list[store.Episode]) -> Record:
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
