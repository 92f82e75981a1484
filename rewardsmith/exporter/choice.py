"""Choosing the candidate to export, and the best policy that the run has for it."""

from dataclasses import dataclass, replace
from pathlib import Path

from ..data.metrics import Result
from ..errors import REDO, InputError, RewardError, suggest
from ..reward.spec import BASELINES
from ..runs.folder import NATIVE, Candidate, RunFolder
from ..runs.layout import EPISODES, MODEL, NORMALIZER, POLICY, Purpose, number_of, read_log, stages
from ..runs.leaderboard import Leaderboard
from ..stats.ranking import rank_in_task
from ..task.references import is_reference

# Where a run trains a candidate on further seeds, and what each kind of training is called.
_TRAININGS: dict[Purpose, str] = {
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

    @property
    def files(self) -> list[str]:
        """Those that hold it. A user's own trainer leaves none."""
        names = [POLICY] if (self.stage / POLICY).is_file() else [MODEL, NORMALIZER]
        return [name for name in names if (self.stage / name).is_file()]


def choose_candidate(run: RunFolder, id: str | None) -> Candidate:
    """A guided baseline is exported for its policy, with a wrapper that passes the env's own reward through."""
    candidates = {candidate.id: candidate for candidate in run.candidates()}
    if run.stored_task.train.guided:
        candidates |= {name: replace(candidates[name], code=NATIVE) for name in BASELINES if name in candidates}
    usable = [name for name, c in candidates.items() if c.stage and c.code and c.status != "failed"]
    if not (id := id or Leaderboard(run).best(list(candidates.values()))[0]):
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
    """By the run's ranking and rules, among those that were stored if any was. The candidate's own wins a tie."""
    assert candidate.stage and candidate.own_result
    own, warm = run.path / candidate.stage, bool(run.header.get("warm_start"))
    purpose = "holdout" if read_log(own).holdout else "select"
    origin = "training" if run.header.get("train") else "search"
    policies = {own: TrainedPolicy(own, origin, run.stored_task.search.seed, purpose, candidate.own_result, warm)}
    for top, origin in _TRAININGS.items():
        for stage in (stage for trial in run.paths.seed_trials(top, candidate.id) for stage in stages(trial)[-1:]):
            kept = any((stage / name).is_file() for name in (POLICY, EPISODES))
            if stage != own and kept and (holdout := read_log(stage).holdout):
                seed = number_of(stage.parent)
                policies[stage] = TrainedPolicy(stage, origin, seed, "holdout", holdout, warm and top != "confirm")
    policies = {stage: policy for stage, policy in policies.items() if policy.files} or policies
    if not any(policy.files for policy in policies.values()) and not is_reference(run.stored_task.train.trainer):
        raise InputError("corrupt", f"{own / POLICY} is missing. {REDO}")
    leaderboard, results = Leaderboard(run), {stage: policy.result for stage, policy in policies.items()}
    steered = leaderboard.steering.rules
    values = {stage: [leaderboard.value(str(stage), rule) for rule in steered] for stage in policies}
    return policies[rank_in_task(run.description(), results, steered, values)[0]]
