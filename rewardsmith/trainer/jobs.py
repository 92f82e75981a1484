"""The worker's side of training: one stage, from a checkpoint to the next."""

import shutil
from collections.abc import Collection
from contextlib import ExitStack
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from ..core import episodes as store
from ..core.description import holdout_episodes, selection_episodes
from ..core.findings import RewardFault
from ..core.outcomes import summarise
from ..core.policy import Network
from ..core.records import Evaluation, Record
from ..core.results import rank
from ..core.seeds import derive_seeds
from ..core.task import Task
from ..envs.device import require_device
from ..envs.opening import open_world, seed_globals
from ..envs.world import World
from ..runs.layout import CHECKPOINT, COMBINER, EPISODES, LATEST_EPISODES, POLICY, START_POLICY
from ..workers.job import Context
from .evaluation import evaluate, spread
from .paying import Payer
from .plan import CURVE_POINTS, EVALUATION_SHARE, Plan
from .protocol import Trainer
from .sb3 import Sb3Trainer
from .vecenv import RewardedEnv


def check_device(args: dict[str, Any], context: Context) -> dict[str, Any]:
    require_device(args["device"])
    return {}


def advance(args: dict[str, Any], context: Context) -> dict[str, Any]:
    """Train `reward` up to the share `until` of the budget. With `holdout`, then evaluate the best checkpoint.

    A fault of the reward's is a result, so that a resumed run does not train up to it again.
    """
    task = Task.from_dict(args["task"])
    before = Record.from_dict(args["record"]) if args["record"] else Record()
    stage = _Stage(task, args["seed"], before, context)
    try:
        with ExitStack() as stack, np.errstate(all="ignore"):
            stage.train(args["reward"], args["fields"], Plan(**args["plan"]), args["until"], stack, args.get("without"))
            if args["holdout"]:
                stage.hold_out(stack)
        outcome = {"record": asdict(stage.record)}
    except RewardFault as fault:
        outcome = {"finding": fault.finding.to_dict()}
    return {**outcome, "env_steps": stage.steps, "other_steps": stage.record.eval_steps - before.eval_steps}


class _Stage:
    def __init__(self, task: Task, seed: int, record: Record, context: Context) -> None:
        self._task, self._seed, self._context = task, seed, context
        self._first_step = record.env_steps
        self.record, self.steps = record, 0

    def train(
        self, reward: str, fields: list[str], plan: Plan, until: float, stack: ExitStack, without: str | None
    ) -> None:
        task, context = self._task, self._context
        first, last = self._first_step // plan.size, plan.iteration_at(until)
        seeds = derive_seeds(plan.envs, self._seed, "train", first)
        seed_globals(seeds[0])

        def count_step() -> None:
            self.steps += plan.envs
            self._beat()

        payer = Payer(reward, fields, plan.envs, task.parts.combiner, without)
        env = RewardedEnv(world := self._open(plan.envs, payer.reads, stack), payer, seeds, count_step)
        world.spare_native_reward(reward != "native")
        arena = self._open(min(selection_episodes(task), max(plan.envs, 8)), None, stack)
        trainer: Trainer = Sb3Trainer(env, plan, task.train, seeds[0])
        if first:
            trainer.load(context.inputs[CHECKPOINT])
            for name in (POLICY, EPISODES, LATEST_EPISODES):
                shutil.copyfile(context.inputs[name], context.out / name)
            if payer.combiner.stateful:
                payer.combiner.load(context.inputs[COMBINER])
        elif START_POLICY in context.inputs:
            trainer.imitate(Network.load(context.inputs[START_POLICY]))
        marks = {plan.iteration_at(point / CURVE_POINTS) for point in range(1, CURVE_POINTS + 1)} | {last}
        for mark in sorted(mark for mark in marks if first < mark <= last):
            trainer.advance(mark)
            point = env.curves.point(mark * plan.size)
            self.record = replace(self.record, env_steps=point.step, curve=[*self.record.curve, point])
            if mark == last or self._can_afford_evaluation():
                self._judge(trainer.network(), arena)
        trainer.save(context.out / CHECKPOINT)
        if payer.combiner.stateful:
            payer.combiner.save(context.out / COMBINER)

    def hold_out(self, stack: ExitStack) -> None:
        seeds = derive_seeds(holdout_episodes(self._task), self._seed, "holdout")
        world = self._open(min(len(seeds), self._task.train.envs or 32), (), stack)
        played = self._play(world, Network.load(self._context.out / POLICY), seeds)
        self.record = replace(self.record, holdout=summarise([episode.outcome for episode in played]))

    def _judge(self, network: Network, arena: World) -> None:
        """Evaluate a checkpoint, and keep it unless an earlier one is better."""
        played = self._play(arena, network, derive_seeds(selection_episodes(self._task), self._seed, "select"))
        record, out = self.record, self._context.out
        latest = best = Evaluation(record.env_steps, summarise([episode.outcome for episode in played]))
        if record.best and self._is_better(record.best, latest):
            best = record.best
        store.save(spread(played), out / LATEST_EPISODES)
        if best is latest:
            network.save(out / POLICY)
            shutil.copyfile(out / LATEST_EPISODES, out / EPISODES)
        self.record = replace(record, evaluations=[*record.evaluations, latest], best=best)

    def _is_better(self, earlier: Evaluation, latest: Evaluation) -> bool:
        match self._task.parts.checkpoint:
            case "measures":
                return rank({"latest": latest.result, "earlier": earlier.result})[0] == "earlier"
            case "own-return":
                returns = {point.step: point.own_return for point in self.record.curve if point.own_return is not None}
                return returns.get(earlier.step, -np.inf) > returns.get(latest.step, np.inf)
        return False

    def _can_afford_evaluation(self) -> bool:
        record, recent = self.record, self.record.curve[-1].result
        cost = selection_episodes(self._task) * (recent.length if recent else self._task.horizon or 0)
        return record.eval_steps + cost <= EVALUATION_SHARE * record.env_steps

    def _play(self, world: World, network: Network, seeds: list[int]) -> list[store.Episode]:
        played = evaluate(world, network, seeds, self._beat)
        self.record = replace(self.record, eval_steps=self.record.eval_steps + sum(map(len, played)))
        return played

    def _open(self, num_envs: int, reads: Collection[str] | None, stack: ExitStack) -> World:
        world = open_world(self._task, num_envs, reads)
        stack.callback(world.sim.close)
        return world

    def _beat(self) -> None:
        self._context.beat(self._first_step + self.steps)
