"""Choosing the reward to export, and the best of the policies that a run has trained with it."""

from dataclasses import dataclass
from pathlib import Path

from ..core.errors import InputError, RewardError, suggest
from ..core.files import read_json
from ..core.records import Record
from ..core.results import Result
from ..core.rules import rank_by_rules
from ..core.serialize import from_json
from ..runs.candidate import Candidate
from ..runs.folder import RunFolder
from ..runs.layout import POLICY, RESULT
from ..runs.standing import Standing

# Where a run trains a candidate on further seeds, and what each kind of training is called.
_TRAININGS = {
    "candidates": "training",
    "confirm": "confirmation",
    "retrials": "retrial",
    "confirm-warm": "confirmation",
}


@dataclass(frozen=True)
class TrainedPolicy:
    """The policy in the folder `stage` got `result` on the episodes of `seed` that are drawn for `purpose`."""

    stage: Path
    origin: str
    seed: int
    purpose: str
    result: Result
    warm: bool


def choose_candidate(run: RunFolder, id: str | None) -> Candidate:
    candidates = {candidate.id: candidate for candidate in run.candidates()}
    usable = [name for name, c in candidates.items() if c.stage and c.code and c.status != "failed"]
    if not (id := id or Standing(run).best(list(candidates.values()))[0]):
        raise RewardError("no-best", f"This run has crowned no candidate. Name one to export. {suggest('', usable)}")
    if id not in candidates:
        raise InputError("no-candidate", f"This run has no candidate `{id}`. {suggest(id, usable)}")
    if (candidate := candidates[id]).status == "failed" and candidate.findings:
        raise InputError("no-candidate", f"`{id}` failed, so there is nothing to export. {candidate.findings[0]}")
    if id not in usable:
        lacks = "no reward code" if candidate.stage else f"no policy (it is {candidate.status})"
        raise InputError("no-candidate", f"`{id}` has {lacks}, so there is nothing to export.")
    return candidate


def best_policy(run: RunFolder, candidate: Candidate) -> TrainedPolicy:
    """By the run's own ranking, a person's rules included. The candidate's own policy wins a tie."""
    assert candidate.stage and candidate.own_result
    own, warm = run.path / candidate.stage, bool(run.header.get("warm_start"))
    purpose = "holdout" if _record(own).holdout else "select"
    origin = "training" if run.header.get("train") else "search"
    policies = {own: TrainedPolicy(own, origin, run.stored_task.search.seed, purpose, candidate.own_result, warm)}
    for top, origin in _TRAININGS.items():
        for stage in (path.parent for path in sorted(run.path.glob(f"{top}/{candidate.id}/seed-*/stage-*/{POLICY}"))):
            if stage != own and (stage / RESULT).is_file() and (holdout := _record(stage).holdout):
                seed = int(stage.parent.name.removeprefix("seed-"))
                policies[stage] = TrainedPolicy(stage, origin, seed, "holdout", holdout, warm and top != "confirm")
    standing, env = Standing(run), run.description()
    rules = standing.steering.rules
    values = {stage: [standing.value(str(stage), rule) for rule in rules] for stage in policies}
    results = {stage: policy.result for stage, policy in policies.items()}
    return policies[rank_by_rules(results, rules, values, (env.random, env.idle))[0]]


def _record(stage: Path) -> Record:
    """An empty one where the stage has lost its result, or ended in a fault."""
    if not (stage / RESULT).is_file():
        return Record()
    return read_json(
        stage / RESULT, parse=lambda job: from_json(Record, job["record"]) if "record" in job else Record()
    )
