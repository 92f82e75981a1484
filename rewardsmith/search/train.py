"""The `train` command: one given reward with no search, and its ablation, which trains it without each term."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from statistics import fmean
from typing import Literal

from ..critic.jobs import list_terms
from ..data.metrics import Result
from ..errors import InputError
from ..files import from_json, read_json, write_json
from ..reward.spec import RewardSpec
from ..runs.folder import Candidate, RunFolder
from ..runs.layout import Layout
from ..stats.intervals import newcombe_interval, t_interval, wilson_interval
from ..task.settings import Task
from ..workers.job import Job
from .confirmation import confirmed_result, train_reported, train_seeds
from .context import Ending, SearchContext, open_models
from .early_errors import early_errors
from .guide import refuse_guide_early, use_given_guide
from .guided import set_demonstrator, with_guided_advice
from .jobs import refusal
from .labeller import labelling
from .scheduler import train_all
from .trials import Trial, first_fault, held_out

# Training often either takes off or does not, and two seeds then agree by chance too often.
FEWEST_SEEDS = 3

Verdict = Literal["helps", "harms", "unclear", "failed"]


@dataclass(frozen=True)
class Change:
    """The mean without a term, and how that differs from the whole reward's, seed by seed. `interval` is 95%."""

    without: float
    change: float
    per_seed: list[float]
    interval: list[float] | None

    @property
    def sign(self) -> int:
        """0 unless the seeds show which way it goes."""
        if not self.interval or len(self.per_seed) < FEWEST_SEEDS:
            return 0
        return (self.interval[0] > 0) - (self.interval[1] < 0)


@dataclass(frozen=True)
class Ablated:
    """A term `helps` if the result is clearly worse without it, by the task's own ranking."""

    term: str
    verdict: Verdict
    success: Change | None = None
    score: Change | None = None
    message: str = ""
    fail_rate: Change | None = None
    rules: dict[str, Change | None] = field(default_factory=dict)


def train_one(context: SearchContext, task: Task, reward: str, seeds: list[int], ablating: bool = False) -> Ending:
    """`reward` is source code or a baseline's name. The run keeps the first seed's policy for export."""
    with (
        open_models(task, context.run.paths.calls, context.limits, say=context.say) as models,
        labelling(context, models),
    ):
        return _train_one(context, task, reward, seeds, ablating)


def _train_one(context: SearchContext, task: Task, reward: str, seeds: list[int], ablating: bool) -> Ending:
    run, baseline = context.run, RewardSpec(reward).is_baseline
    if not (baseline or run.state.sim) and (errors := early_errors(context.jobs, task, reward)):
        raise refusal(errors)
    refuse_guide_early(context, task)
    # A baseline is not criticised, so there is nothing to explore for.
    context.probe(task.updated("critic", explore_steps=0) if baseline else task)
    use_given_guide(context)
    if task.train.guided or not baseline:
        set_demonstrator(context)
    candidate = Candidate(reward if baseline else "reward", 1, code=None if baseline else reward)
    if not baseline:
        critique = context.jobs.criticise(reward, candidate.id)
        candidate.findings = critique.findings
        if critique.errors:
            candidate.status = "refused"
            run.save_candidate(candidate)
            raise refusal(critique.errors)
        context.warn(*map(str, critique.findings))
    run.save_candidate(candidate)
    terms = _terms_to_drop(context, reward) if ablating else []
    context.plan("Training", (1 + len(terms) + (task.train.guided and reward != "sparse")) * len(seeds))
    trials, sparse = train_reported(context, reward, seeds, "candidates", candidate.id)
    candidate.env_steps = sum(trial.steps for trial in trials)
    if fault := first_fault(trials):
        candidate.fail(fault)
        run.save_candidate(candidate)
        raise refusal([fault])
    candidate.status, candidate.result = "trained", trials[0].log.holdout
    candidate.stage = trials[0].stage.relative_to(run.path).as_posix()
    if trials[0].reward.learns:
        candidate.findings = context.jobs.criticise_frozen(trials[0].reward, trials[0].stage)
        context.warn(*map(str, candidate.findings))
    run.save_candidate(candidate)
    confirmations = {candidate.id: asdict(confirmed_result(trials, context.jobs.env, sparse)[0])}
    run.save_state(best=candidate.id, selected_by="the user", rounds_done=1, confirmations=confirmations)
    if ablating:
        _ablate(context, trials, terms)
    return with_guided_advice(context, ("finished", ""), searched=False)


def require_ablatable(task: Task) -> None:
    if not task.measure.defined:
        raise InputError("no-measure", "--ablate compares by the task's measures, and this task has none.")
    if task.parts.learns:
        raise InputError(
            "bad-flag", f"The method {task.search.method} learns its terms or weights. Leave out --ablate."
        )
    if RewardSpec("", combiner := task.parts.combiner).stateful:
        message = f"The combiner `{combiner}` (method {task.search.method}) does not pay terms, but fits or counts them"
        raise InputError("bad-flag", f"{message}, so none can be taken out on its own. Leave out --ablate.")


def _terms_to_drop(context: SearchContext, reward: str) -> list[str]:
    jobs = context.jobs
    job = Job(list_terms(reward, jobs.env.names), jobs.paths.job("terms"), jobs.bank)
    terms = jobs.require("Listing the reward's terms", job).terms
    if len(terms) < 2:
        message = f"The reward has one term, `{terms[0]}`, and without it nothing is paid"
        raise InputError("bad-flag", f"{message}. Return a dict of several terms, or leave out --ablate.")
    return terms


def _ablate(context: SearchContext, whole: Sequence[Trial], known: Sequence[str]) -> None:
    """`whole` are the trainings on the whole reward, which may have met terms besides the `known` ones."""
    met = (term for trial in whole for point in trial.log.curve for term in point.terms)
    terms = list(dict.fromkeys([*known, *met]))
    if context.run.header.get("ablation_retrains_whole"):
        context.plan("Training the whole reward again", len(whole))
        whole = train_seeds(context, whole[0].reward.source, [trial.seed for trial in whole], "ablate", "whole")
    context.plan("Training without each term", len(terms) * len(whole))
    done = train_all(context.jobs, [_without(term, trial, context.run.paths) for term in terms for trial in whole])
    found = []
    for term in terms:
        trials = [trial for trial in done if trial.reward.without == term]
        fault = first_fault(trials)
        found.append(
            Ablated(term, "failed", message=str(fault)) if fault else compare(term, *map(held_out, (whole, trials)))
        )
    write_json(context.run.paths.ablation, [asdict(each) for each in found])


def read_ablation(run: RunFolder) -> list[Ablated]:
    return from_json(list[Ablated], read_json(run.paths.ablation))


def compare(term: str, whole: Sequence[Result], without: Sequence[Result]) -> Ablated:
    """The results are those of the same seeds, in the same order."""
    episodes = sum(result.episodes for result in whole)
    success = _change([r.success for r in whole], [r.success for r in without], episodes)
    score = _change([r.score for r in whole], [r.score for r in without], None)
    fail_rate = _change([r.fail_rate for r in whole], [r.fail_rate for r in without], episodes)
    first = success.sign if success else -fail_rate.sign if fail_rate else 0
    sign = first or (score.sign if score else 0)
    rules = {
        name: _change([r.rules[name] for r in whole], [r.rules[name] for r in without], None) for name in whole[0].rules
    }
    verdict: Verdict = "helps" if sign < 0 else "harms" if sign else "unclear"
    return Ablated(term, verdict, success, score, fail_rate=fail_rate, rules=rules)


def _change(whole: Sequence[float | None], without: Sequence[float | None], episodes: int | None) -> Change | None:
    """Student's interval over the paired seeds. For a rate, it is never narrower than the noise of the `episodes`."""
    if None in (*whole, *without):
        return None
    before, after = ([value or 0.0 for value in values] for values in (whole, without))
    changes = [new - old for old, new in zip(before, after, strict=True)]
    interval = t_interval(changes)
    if interval and episodes:
        rates = fmean(after), fmean(before)
        ends = [*interval, *newcombe_interval(*rates, *(wilson_interval(rate, episodes) for rate in rates))]
        interval = [max(-1.0, min(ends)), min(1.0, max(ends))]
    return Change(fmean(after), fmean(changes), changes, interval)


def _without(term: str, whole: Trial, paths: Layout) -> Trial:
    return Trial.open(
        replace(whole.reward, without=term), whole.seed, whole.config, paths.ablation_trial(term, whole.seed)
    )
