"""Opening and closing a round."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import partial

from ..designer.protocol import Brief
from ..files import read_json, write_json
from ..runs.candidate import Candidate
from ..runs.folder import RunFolder
from ..runs.leaderboard import Standing
from ..runs.tensorboard import write_curves
from ..serialize import from_json
from ..stats.ranking import Rule
from .bench import Bench
from .briefs import plan_round
from .racing import stages


@dataclass(frozen=True)
class Plan:
    """What a round asks for, the rules by which it races, and the ids of the remarks in its prompts."""

    briefs: list[Brief]
    rules: list[Rule]
    remarks: list[int]


def settled_candidates(run: RunFolder) -> list[Candidate]:
    """All but those whose round, or whose own training, is still under way."""
    state = run.state
    return [c for c in run.candidates() if (c.id in state.extras_done if c.extra else c.round <= state.rounds_done)]


def begin_round(bench: Bench, earlier: Sequence[Candidate]) -> Plan:
    """Once a round has a reply or a candidate its plan is fixed, so later steering waits for the next round."""
    run, settings, number = bench.run, bench.task.search, bench.run.state.rounds_done + 1
    each_round = sum(count * share for count, share in stages(settings))
    trainings = (settings.rounds - number + 1) * each_round + settings.confirm_seeds
    bench.say(f"Round {number} of {settings.rounds}")
    bench.meter.plan(f"Round {number} of {settings.rounds}", trainings * bench.task.train.steps)
    refresh_bank(bench, earlier)
    path = run.path / "rounds" / f"{number}.json"
    signs = (f"calls/r{number}c*.reply.md", f"calls/r{number}c*.json", f"candidates/r{number}c*")
    if not (path.is_file() and any(any(run.path.glob(sign)) for sign in signs)):
        standing = Standing(run)
        briefs = plan_round(number, bench.task, earlier, standing)
        heard = [remark.id for remark in standing.steering.standing_remarks]
        write_json(path, asdict(Plan(briefs, standing.steering.rules, heard)))
    return read_json(path, "Restore it, or delete it to have the round planned again.", partial(from_json, Plan))


def end_round(bench: Bench, plan: Plan) -> None:
    state = bench.run.state
    heard = sorted({*state.remarks_heard, *plan.remarks})
    bench.run.save_state(rounds_done=state.rounds_done + 1, remarks_heard=heard)
    write_curves(bench.run)


def refresh_bank(bench: Bench, earlier: Sequence[Candidate]) -> None:
    """Have the critic work from the episodes of all the rounds that are done."""
    path, done = bench.run.path, bench.run.state.rounds_done
    # Each bank grows from the one before, so those that were cleared as damaged are all made again.
    for number in range(done if any(path.glob("banks/[0-9]*")) else 0, done + 1):
        bench.lab.freeze_bank(number + 1, {c.id: path / c.stage for c in earlier if c.stage and c.round == number})
