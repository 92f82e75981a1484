"""The state of a run as typed results. It runs no stored code."""

from dataclasses import dataclass, field, replace
from typing import Any

from ..data.metrics import Difference, Result, Stop, measures
from ..errors import Finding
from ..files import from_json, read_json
from ..llm.cost import spent as llm_spent
from ..stats.ranking import achieving, shows_signal
from ..task.method import reads_remarks
from .folder import NATIVE, START, Candidate, RunFolder, RunStatus, Status
from .guide import GuideSummary, read_guide
from .leaderboard import Leaderboard
from .steering import Preference, Remark
from .style import style_of
from .why import why_it_lost

_JOB_RESULTS = ("*/result.json", "*/*/result.json", "*/*/*/result.json", "*/*/*/*/result.json")


@dataclass(frozen=True)
class SeedResult:
    """It trained for `env_steps`. Under `steps = "auto"`, `stop` says why for no more."""

    seed: int
    success: float | None
    success_at_end: float | None
    score: float | None
    native_return: float | None
    episodes: int
    fail_rate: float | None = None
    rules: dict[str, float | None] = field(default_factory=dict)
    env_steps: int | None = None
    stop: Stop | None = None


@dataclass(frozen=True)
class Peak:
    """Means over the seeds of each one's best checkpoint, however early. `parts`: it is clearly above the end."""

    success: float | None
    score: float | None
    steps: int
    fail_rate: float | None
    parts: bool


@dataclass(frozen=True)
class Variant:
    """Means over the seeds in one of the task's variants. The policy `breaks` there if it does much worse.

    If the env broke on any seed, `fault` says how, and there are no figures.
    """

    success: float | None
    score: float | None
    fail_rate: float | None
    rules: dict[str, float | None]
    episodes: int
    breaks: bool
    fault: str | None = None


@dataclass(frozen=True)
class Confirmed:
    """Means over fresh trainings. `interval` is the 95% interval of success, or of score if there is no success.

    `rules` has the value of each of the task file's rules, and `missed` names those whose bounds it is outside.
    Runs of formats 1 and 2 have no `peak`: their figures are those of the best checkpoint.

    Trainings that were `guided` also learnt from a guide. `sparse` is then the bare measure under the same guide, seeds
    and steps, and `beats_sparse` says whether these are clearly above it. That is None if they are of `sparse` itself.

    In a run that started from a reward, a winner's `difference` from that on the same seeds is given for each measure.
    `beats_chance` is known for a search's winner from format 7 on.
    """

    success: float | None
    success_at_end: float | None
    score: float | None
    native_return: float | None
    per_seed: list[SeedResult]
    interval: list[float] | None
    score_interval: list[float] | None
    fail_rate: float | None = field(default=None, kw_only=True)
    peak: Peak | None = field(default=None, kw_only=True)
    rules: dict[str, float | None] = field(default_factory=dict, kw_only=True)
    missed: list[str] = field(default_factory=list, kw_only=True)
    variants: dict[str, Variant] = field(default_factory=dict, kw_only=True)
    guided: bool = field(default=False, kw_only=True)
    sparse: "Confirmed | None" = field(default=None, kw_only=True)
    beats_sparse: bool | None = field(default=None, kw_only=True)
    difference: dict[str, Difference] = field(default_factory=dict, kw_only=True)
    curriculum: dict[str, int] = field(default_factory=dict, kw_only=True)
    beats_chance: bool | None = field(default=None, kw_only=True)

    @property
    def result(self) -> Result:
        episodes = sum(seed.episodes for seed in self.per_seed)
        figures = Result(episodes, self.success, score=self.score, fail_rate=self.fail_rate, rules=self.rules)
        return replace(figures, curriculum=self.curriculum)


@dataclass(frozen=True)
class Best:
    """`selected` is the figure that won the search, which flatters it; report `confirmed`.

    `warm` is the same on fresh seeds from the run's warm start, and `rules` has the confirmed value of each remark's.
    `code` is the reward that earned these figures, whatever has been done to the file at `reward_path` since.
    `caution` says what the measures have against a winner that was chosen by eye.
    """

    id: str
    reward_path: str | None
    selected_by: str | None
    selected: Result | None
    confirmed: Confirmed | None
    warm: Confirmed | None = None
    rules: dict[str, float | None] = field(default_factory=dict)
    code: str | None = None
    caution: str | None = None


@dataclass(frozen=True)
class CandidateSummary:
    """Its figures were helped by `shared_steps` of earlier candidates, from which its training began.

    Its figures are means over `seeds` trainings. `env_steps` and `stop` are those of the first. `why` says why it
    is not the winner, and `style` has the figures of runs/style.py.
    """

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
    fail_rate: float | None = None
    rules: dict[str, float | None] = field(default_factory=dict)
    shared_steps: int = 0
    stop: Stop | None = None
    seeds: int = 1
    why: str | None = None
    style: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class RuleSummary:
    """`values` and `met` are by candidate. `in_force` is the approved rule, which a newer draft has not replaced."""

    text: str
    approved: bool
    values: dict[str, float]
    met: dict[str, bool]
    in_force: str | None


@dataclass(frozen=True)
class RemarkSummary:
    """It is `heard` once a round's designer has been shown it, and `unread` if the run's designer reads none."""

    id: int
    text: str
    withdrawn: bool
    heard: bool
    rule: RuleSummary | None
    unread: bool = False


@dataclass(frozen=True)
class Spent:
    """`env_steps` were trained on, confirmation included. `other_steps` went to probing and evaluation.

    `lost_episodes` ended in an exception of the env's, such as `lost_to`.
    """

    llm_calls: int
    input_tokens: int | None
    output_tokens: int | None
    usd: float | None
    env_steps: int
    other_steps: int
    cpu_seconds: float
    lost_episodes: int = 0
    lost_to: str | None = None


@dataclass(frozen=True)
class RunSummary:
    """`native` is the env's own reward on the seeds of confirmation, in a run that started from it.

    `start` is the same for any other reward that it started from.

    `confirmed_with` is the trainer on those seeds, if it is not that of the search. In a `guided` run every trained
    figure is a guided one, and `sparse` is that of its confirmations. `confirmations` has a sentence on each that an
    agent has asked for. `reward_parts` are the keys of `[parts]` that paid something other than the sum of the terms.
    """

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
    method: str = "default"
    rounds: int = 0
    warm_start: str | None = None
    remarks: list[RemarkSummary] = field(default_factory=list)
    preferences: list[Preference] = field(default_factory=list)
    native: Confirmed | None = None
    confirmed_with: str | None = None
    guide: GuideSummary | None = None
    guided: bool = False
    sparse: Confirmed | None = None
    start: Confirmed | None = None
    confirmations: list[str] = field(default_factory=list)
    reward_parts: dict[str, str] = field(default_factory=dict)

    @property
    def reference(self) -> tuple[str, Confirmed] | None:
        """The title and the figures of the reward that the run started from, unless that is the winner."""
        confirmed = None if self.best and self.best.id == START else self.native or self.start
        return ("Env's own reward" if self.native else "Starting reward", confirmed) if confirmed else None

    @property
    def helped(self) -> list[str]:
        """The candidates that began from the shared replay."""
        return [candidate.id for candidate in self.candidates if candidate.shared_steps]


def summarise_run(run: RunFolder) -> RunSummary:
    state, task, candidates = run.state, run.stored_task, run.candidates()
    leaderboard, spent = Leaderboard(run), _spent(run)
    best, known = _best(run, leaderboard, candidates), {candidate.id for candidate in candidates}
    winner = next((candidate for candidate in candidates if best and candidate.id == best.id), None)
    # What the search said of its own winner does not hold for one that has taken the lead since.
    is_stale = bool(best and best.id != state.best and state.status in ("finished", "no-signal"))
    candidates += [Candidate(id, state.rounds_done) for id in leaderboard.steering.added if id not in known]
    start = from_json(Confirmed, state.confirmations.get(START))
    return RunSummary(
        run=str(run.path),
        status=run.status(),
        message="" if is_stale else state.message,
        goal=task.goal,
        model=task.search.model,
        sim=state.sim,
        rounds_done=state.rounds_done,
        best=best,
        baselines={name: Result(**result) for name, result in state.baselines.items()},
        candidates=[_candidate(run, c, why_it_lost(run, leaderboard, c, winner, candidates)) for c in candidates],
        spent=spent,
        warnings=[
            *state.warnings,
            *filter(None, [best.caution] if best else []),
            *_repeated_confirmations(state.confirmed_so_far),
            *lost_warning(spent.lost_episodes, spent.lost_to),
            *(_edited(run, c) for c in candidates if run.is_edited(c)),
        ],
        method=task.search.method,
        rounds=task.search.rounds,
        warm_start=run.header.get("warm_start"),
        remarks=[
            summarise_remark(run, remark, leaderboard, candidates) for remark in leaderboard.steering.remarks.values()
        ],
        preferences=leaderboard.choices,
        native=start if run.header.get("from_native") else None,
        start=None if run.header.get("from_native") else start,
        confirmed_with=run.confirmed_with,
        guide=read_guide(run.paths),
        guided=task.train.guided,
        sparse=guided_sparse(run),
        confirmations=state.confirmed_so_far,
        reward_parts={
            key: value
            for key in ("reward_model", "imitation", "combiner", "novelty")
            if (value := getattr(task.parts, key)) not in ("none", "sum")
        },
    )


def guided_sparse(run: RunFolder) -> Confirmed | None:
    """All of a run's confirmations have the same."""
    return from_json(Confirmed, next((each.get("sparse") for each in run.state.confirmations.values()), None))


def summarise_remark(
    run: RunFolder, remark: Remark, leaderboard: Leaderboard, candidates: list[Candidate]
) -> RemarkSummary:
    rule = None
    if draft := remark.draft:
        values = {c.id: value for c in candidates if (value := leaderboard.value(c.stage, draft)) is not None}
        met = {id: not draft.shortfall(value) for id, value in values.items()}
        rule = RuleSummary(str(draft), draft == remark.approved, values, met, str(remark.approved or "") or None)
    reads = reads_remarks(run.stored_task)
    # Before format 7, a round counted as hearing a remark even if it asked no model.
    heard = remark.id in run.state.remarks_heard and (reads or run.paths.has_replies())
    return RemarkSummary(remark.id, remark.text, remark.withdrawn, heard, rule, unread=not (heard or reads))


def _best(run: RunFolder, leaderboard: Leaderboard, candidates: list[Candidate]) -> Best | None:
    id, reason = leaderboard.best(candidates)
    if not (winner := next((candidate for candidate in candidates if candidate.id == id), None)):
        return None
    stored = (each.get(winner.id) for each in (run.state.confirmations, run.state.warm_confirmations))
    confirmed, warm = (from_json(Confirmed, figures) if figures else None for figures in stored)
    values = run.state.rule_values.get(winner.id, {})
    rules = {str(rule): values[rule.key] for rule in leaderboard.steering.rules if rule.key in values}
    code, caution = None if winner.code == NATIVE else winner.code, _caution(run, leaderboard, winner, confirmed)
    return Best(winner.id, _reward_path(run, winner), reason, winner.result, confirmed, warm, rules, code, caution)


def _caution(run: RunFolder, leaderboard: Leaderboard, winner: Candidate, confirmed: Confirmed | None) -> str | None:
    if not ((judge := leaderboard.judge_of(winner)) and winner.result and run.stored_task.measure.defined):
        return None
    leads, (random, idle) = f"{winner.id} leads by {leaderboard.reason(winner)}", leaderboard.baselines
    if confirmed and confirmed.beats_chance is False:
        figures = f"{measures(confirmed.result)}, against random play's {measures(random)}"
        return f"{leads}, but on fresh seeds it was no better than chance: {figures}."
    if not (confirmed and confirmed.beats_chance) and not shows_signal(winner.result, random, idle):
        return (
            f"{leads}, but with {measures(winner.result)} it is not clearly better than random play and doing nothing."
        )
    rival = next((c for c in run.candidates() if c.id == leaderboard.leader_without(judge)), None)
    own = replace(confirmed.result, score_sd=winner.result.score_sd) if confirmed else winner.result
    if (
        rival
        and rival.result
        and rival.id != winner.id
        and "own" not in achieving({"own": own, "rival": rival.result}, random, idle)
    ):
        return f"{leads}, but it gets {measures(own)}, where {rival.id} gets {measures(rival.result)}."
    return None


def _repeated_confirmations(said: list[str]) -> list[str]:
    counted = (
        f"This run has been confirmed {len(said)} times, each on new seeds. The more tries, the likelier a lucky one."
    )
    return [" ".join([counted, *said])] if len(said) > 1 else []


def lost_warning(count: int, example: str | None) -> list[str]:
    lost = f"{count:,} episode{'s were' if count > 1 else ' was'} lost to an exception in the env"
    return [f"{lost}. In a figure, such an episode counts as no success. {example}"] if count else []


def _edited(run: RunFolder, candidate: Candidate) -> str:
    return (
        f"{run.reward_path(candidate)} has been edited. The figures, the code shown and any export are those of the "
        "reward as it was trained. To try the edit, give the file to `rewardsmith add` or `rewardsmith train`."
    )


def _reward_path(run: RunFolder, candidate: Candidate) -> str | None:
    return str(path) if (path := run.reward_path(candidate)) else None


def _candidate(run: RunFolder, c: Candidate, why: str | None) -> CandidateSummary:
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
        c.result.fail_rate if c.result else None,
        c.result.rules if c.result else {},
        c.shared_steps,
        c.stop,
        len(c.by_seed) or 1,
        why,
        style_of(run, c),
    )


def job_totals(run: RunFolder) -> dict[str, Any]:
    """The steps, CPU time and lost episodes of all the stored jobs."""
    paths = [path for pattern in _JOB_RESULTS for path in run.path.glob(pattern)]
    # Hidden folders hold work in progress.
    done = [path for path in paths if not any(part[0] == "." for part in path.relative_to(run.path).parts)]
    results = [read_json(path, parse=dict) for path in done]
    keys = ("env_steps", "other_steps", "cpu_seconds", "lost_episodes")
    totals = {key: sum(result.get(key, 0) for result in results) for key in keys}
    return totals | {
        "lost_to": min((str(result["lost_to"]) for result in results if "lost_to" in result), default=None)
    }


def _spent(run: RunFolder) -> Spent:
    jobs = run.state.job_totals or job_totals(run)
    cpu_seconds = round(run.state.main_cpu_seconds + jobs["cpu_seconds"], 2)
    return Spent(**llm_spent(run.paths.calls), **{**jobs, "cpu_seconds": cpu_seconds})
