"""How often a round's winner is the reward that is best over 10 seeds: `picks.py [TASK]`.

Each model-written reward trains on 10 seeds, and its results at the cut and at the end are kept in runs/benchmarks.
Rounds of four rewards are then replayed from them, with seeds in a random order, under each rule.
"""

import itertools
import json
import math
import os
import random
import sys
import tempfile
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import fmean

from measuring import ONE_THREAD, QUICK, ROOT, describe, table

os.environ.update(ONE_THREAD)

from rewardsmith.data.description import Description
from rewardsmith.data.metrics import Result, TrainingLog, pool_seeds
from rewardsmith.files import from_json
from rewardsmith.llm.extract import extract_code
from rewardsmith.reward.spec import RewardSpec
from rewardsmith.rl import jobs
from rewardsmith.rl.config import resolve_config
from rewardsmith.rl.trial_slice import TrialState
from rewardsmith.search.retrials import owed_a_seed
from rewardsmith.stats.ranking import rank
from rewardsmith.workers.job import Context

# The task, its steps and its replies.
TASKS = {
    "doorkey": ("minigrid-doorkey", 12_000, "examples/methods/replies/minigrid-doorkey/best-of-9/r0"),
    "puck": (ROOT / "tests/cases/task.toml", 60_000, "benchmarks/replies/puck"),
}
SEEDS, FIELD, CUT, ORDERS = 3 if QUICK else 10, 4, 0.25, 20


@dataclass(frozen=True)
class Curve:
    """The first release went by the best checkpoint so far, its `peak`."""

    at_cut: Result
    at_end: Result
    peak_at_cut: Result
    peak_at_end: Result


# From each reward's seeds in the order of their use, to the winner's place and the trainings spent.
Rule = Callable[[list[list[Curve]], Description], tuple[int, float]]


def record(env: Description, reply: Path) -> list[Curve]:
    reward, config, stages, inputs = RewardSpec(extract_code(reply.read_text())), resolve_config(env), [], {}
    with tempfile.TemporaryDirectory() as early, tempfile.TemporaryDirectory() as late:
        logs = [TrainingLog()] * SEEDS
        for until, out in ((CUT, Path(early)), (1.0, Path(late))):
            trials = [TrialState(reward, seed, log) for seed, log in enumerate(logs)]
            done = jobs.train.function(Context(inputs, out), env, config, trials, until, until == 1, False)
            stages.append(logs := [trial.record for trial in done.trials])
            inputs = {f"previous-{k}": out / str(k) for k in range(SEEDS)}
    return [Curve(a.result, b.result, a.peak.result, b.peak.result) for a, b in zip(*stages, strict=True)]


def recorded(name: str, env: Description, replies: str) -> list[list[Curve]]:
    curves = []
    for reply in sorted((ROOT / replies).glob("*.reply.md"))[: FIELD if QUICK else None]:
        kept = ROOT / "runs/benchmarks/picks" / f"{name}-{env.task.train.steps}-{reply.name}.json"
        if not kept.exists():
            kept.parent.mkdir(parents=True, exist_ok=True)
            kept.write_text(json.dumps([asdict(curve) for curve in record(env, reply)]))
        curves.append([from_json(Curve, each) for each in json.loads(kept.read_text())])
    return curves


def cut(results: list[Result], keep: float) -> tuple[list[int], float]:
    """Those that go on, with any that tie with the last of them, and the trainings that the race takes."""
    order = rank(dict(enumerate(results)))
    last = results[order[math.ceil(len(order) * keep) - 1]]
    tied = [at for at, result in enumerate(results) if (result.success, result.score) == (last.success, last.score)]
    kept = sorted({*order[: math.ceil(len(order) * keep)], *tied})
    return kept, CUT * len(results) + (1 - CUT) * len(kept)


def first_release(keep: float) -> Rule:
    def rule(field: list[list[Curve]], _: Description) -> tuple[int, float]:
        kept, spent = cut([seeds[0].peak_at_cut for seeds in field], keep)
        return rank({at: field[at][0].peak_at_end for at in kept})[0], spent

    return rule


def with_retrials(keep: float) -> Rule:
    def rule(field: list[list[Curve]], env: Description) -> tuple[int, float]:
        kept, spent = cut([seeds[0].at_cut for seeds in field], keep)
        results = {at: [field[at][0].at_end] for at in kept}
        while True:
            order = rank({at: pool_seeds(own) for at, own in results.items()})
            if not (owed := owed_a_seed([results[at] for at in order], env.random, env.idle, False)):
                return order[0], spent
            for at in (order[place] for place in owed):
                results[at].append(field[at][len(results[at])].at_end)
                spent += 1

    return rule


def on_half_the_seeds(field: list[list[Curve]], _: Description) -> tuple[int, float]:
    results = {at: pool_seeds([curve.at_end for curve in seeds[: SEEDS // 2]]) for at, seeds in enumerate(field)}
    return rank(results)[0], FIELD * (SEEDS // 2)


RULES = {
    "First release": first_release(0.5),
    "First release, no cut": first_release(1.0),
    "Now": with_retrials(0.5),
    "Now, no cut": with_retrials(1.0),
    "Every reward on half of the seeds": on_half_the_seeds,
}


def replay(curves: list[list[Curve]], env: Description, rule: Rule) -> list[str]:
    rng, rounds = random.Random(0), []
    for field in itertools.combinations(curves, FIELD):
        truth = [pool_seeds([curve.at_end for curve in seeds]) for seeds in field]
        best = max(truth, key=lambda result: (result.rate, result.score))
        for _ in range(ORDERS):
            order = rng.sample(range(SEEDS), SEEDS)
            winner, spent = rule([[seeds[at] for at in order] for seeds in field], env)
            rounds.append((truth[winner] is not best, best.rate - truth[winner].rate, spent))
    wrong, lost, spent = map(fmean, zip(*rounds, strict=True))
    return [f"{wrong:.0%}", f"{lost:.3f}", f"{spent:.1f}"]


if __name__ == "__main__":
    rows = []
    for name in [word for word in sys.argv[1:] if not word.startswith("-")] or TASKS:
        task, steps, replies = TASKS[name]
        env = describe(task, {"steps": 2048 if QUICK else steps, "trainer": "population"})
        curves = recorded(name, env, replies)
        print(name, "success:", *(f"{fmean(curve.at_end.rate for curve in seeds):.2f}" for seeds in curves))
        rows += [[name, label, *replay(curves, env, rule)] for label, rule in RULES.items()]
    table(["Task", "Rule", "Wrong picks", "Success lost", "Trainings"], rows)
