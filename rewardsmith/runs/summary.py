"""The state of a run as typed results. Reading it runs no stored code."""

from dataclasses import dataclass
from typing import Any

from ..core.files import read_json
from ..core.findings import Finding
from ..core.results import Result
from ..llm.ledger import spent as llm_spent
from .candidate import Candidate, Status
from .folder import RunFolder, RunStatus

_JOB_RESULTS = ("*/result.json", "*/*/result.json", "*/*/*/result.json", "*/*/*/*/result.json")


@dataclass(frozen=True)
class SeedResult:
    seed: int
    success: float | None
    success_at_end: float | None
    score: float | None
    native_return: float | None
    episodes: int


@dataclass(frozen=True)
class Confirmed:
    """Means over fresh trainings. `interval` is the 95% interval of success, or of score if there is no success."""

    success: float | None
    success_at_end: float | None
    score: float | None
    native_return: float | None
    per_seed: list[SeedResult]
    interval: list[float] | None
    score_interval: list[float] | None

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> "Confirmed":
        return cls(**{**data, "per_seed": [SeedResult(**entry) for entry in data["per_seed"]]})


@dataclass(frozen=True)
class Best:
    """`selected` is the figure that won the search, which flatters it; report `confirmed`."""

    id: str
    reward_path: str | None
    selected_by: str | None
    selected: Result | None
    confirmed: Confirmed | None


@dataclass(frozen=True)
class CandidateSummary:
    id: str
    round: int
    parents: list[str]
    status: Status
    reward_path: str | None
    env_steps: int
    success: float | None
    score: float | None
    findings: list[Finding]
    diagnoses: list[str]
    idea: str
    duplicate_of: str | None


@dataclass(frozen=True)
class Spent:
    """`env_steps` were trained on, confirmation included. `other_steps` went to probing and evaluation."""

    llm_calls: int
    input_tokens: int | None
    output_tokens: int | None
    usd: float | None
    env_steps: int
    other_steps: int
    cpu_seconds: float


@dataclass(frozen=True)
class RunSummary:
    run: str
    status: RunStatus
    message: str
    goal: str
    model: str | None
    sim: str | None
    rounds_done: int
    best: Best | None
    baselines: dict[str, Result]
    candidates: list[CandidateSummary]
    spent: Spent
    warnings: list[str]


def summarise_run(run: RunFolder) -> RunSummary:
    state, task, candidates = run.state, run.stored_task, run.candidates()
    best = None
    if winner := next((candidate for candidate in candidates if candidate.id == state.best), None):
        stored = state.confirmations.get(winner.id)
        confirmed = Confirmed.from_dict(stored) if stored else None
        best = Best(winner.id, _reward_path(run, winner), state.selected_by, winner.result, confirmed)
    return RunSummary(
        run=str(run.path),
        status="interrupted" if state.status == "running" and not run.is_held() else state.status,
        message=state.message,
        goal=task.goal,
        model=task.search.model,
        sim=state.sim,
        rounds_done=state.rounds_done,
        best=best,
        baselines={name: Result(**result) for name, result in state.baselines.items()},
        candidates=[_candidate(run, candidate) for candidate in candidates],
        spent=_spent(run),
        warnings=state.warnings,
    )


def _reward_path(run: RunFolder, candidate: Candidate) -> str | None:
    return str(path) if (path := run.reward_path(candidate)) else None


def _candidate(run: RunFolder, c: Candidate) -> CandidateSummary:
    success, score = (c.result.success, c.result.score) if c.result else (None, None)
    path = _reward_path(run, c)
    return CandidateSummary(
        c.id,
        c.round,
        c.parents,
        c.status,
        path,
        c.env_steps,
        success,
        score,
        c.findings,
        c.diagnoses,
        c.idea,
        c.duplicate_of,
    )


def _spent(run: RunFolder) -> Spent:
    paths = [path for pattern in _JOB_RESULTS for path in run.path.glob(pattern)]
    # Hidden folders hold work in progress.
    results = [read_json(path) for path in paths if not any(p[0] == "." for p in path.relative_to(run.path).parts)]
    return Spent(
        **llm_spent(run.path / "calls"),
        env_steps=sum(result.get("env_steps", 0) for result in results),
        other_steps=sum(result.get("other_steps", 0) for result in results),
        cpu_seconds=round(run.state.main_cpu_seconds + sum(result["cpu_seconds"] for result in results), 2),
    )
