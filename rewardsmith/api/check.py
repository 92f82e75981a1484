"""`check`, `prompt` and `estimate`: looking at a task or a reward, with no model and no run folder."""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from ..analyzer.successes import describe_success
from ..critic.jobs import Comparison, Critique, compare
from ..critic.jobs import review as review_code
from ..data.description import Description
from ..data.metrics import Result, measures
from ..designer.drafting import measures_messages
from ..designer.field_lines import describe_field
from ..designer.llm import first_messages, template_values
from ..errors import Finding, InputError, RewardError
from ..files import read_text, short_hash
from ..llm.calls import check_model
from ..llm.provider import render
from ..reward.static_checks import text_errors
from ..runs.guide import GuideSummary
from ..runs.summary import lost_warning
from ..search.context import open_models, templates_of
from ..search.early_errors import early_errors
from ..search.guide import guide_messages, guide_refusal, take_guide, wants_guide
from ..search.jobs import JobClient, temporary_jobs
from ..search.parents import first_brief
from ..search.short_training import ExploitSteps, criticise_thoroughly
from ..task.method import AGENT, WITHOUT_CALLS, asks_a_model
from ..workers.job import Job
from .inputs import StrPath, TaskLike, read_guide, read_reward, resolve


@dataclass(frozen=True)
class FieldSummary:
    """`shape` is per env. `min` and `max` were seen in play; `text` is the line that a model is shown."""

    name: str
    shape: list[int]
    dtype: str
    min: float | None
    max: float | None
    text: str


@dataclass(frozen=True)
class CheckResult:
    """`ok` is false only on an error. `warnings` are about the env or the guide, and `findings` about the reward
    or the errors of the guide.

    For `native`, `native_terms` has the weight of each entry of `info` that is a term of it. `verdict` sums up what
    is known of the reward. One that is refused before the env is played in has no `sim`, `action_space` or `fields`,
    and `baselines` of no episodes.
    """

    ok: bool
    sim: str | None
    horizon: int | None
    action_space: str | None
    fields: list[FieldSummary]
    baselines: dict[str, Result]
    warnings: list[str]
    findings: list[Finding]
    not_checked: list[dict[str, str]]
    alignment: float | None
    screened_out: bool
    against: Comparison | None
    native_terms: dict[str, float] | None = None
    verdict: str | None = None
    guide: GuideSummary | None = None
    exploit_steps: ExploitSteps | None = None

    def not_checked_by_reason(self) -> list[tuple[str, str]]:
        """Each reason once, after the codes of the checks that it left open."""
        codes: dict[str, dict[str, None]] = {}
        for entry in self.not_checked:
            codes.setdefault(entry["reason"], {})[entry["code"]] = None
        return [(", ".join(names), reason) for reason, names in codes.items()]

    def _repr_html_(self) -> str:
        from ..web.notebook import tables_html

        findings = [[each.severity, each.code, f"{each.message} {each.remedy}"] for each in self.findings]
        played = [[name, measures(result)] for name, result in self.baselines.items() if result.episodes]
        played += [["guide", self.guide.figures]] if self.guide else []
        sections = [
            ("Findings", ["Kind", "Code", "Message"], findings),
            *((f"Trace of {each.code}", ["Episode"], [[line] for line in each.trace]) for each in self.findings),
            ("Not checked", ["Code", "Reason"], [list(entry) for entry in self.not_checked_by_reason()]),
            ("Baselines", ["Play", "Result"], played),
            ("Fields", ["Field"], [[field.text] for field in self.fields]),
        ]
        notes = [] if self.alignment is None else [f"Alignment with the measures: {self.alignment:.2f}, from -1 to 1."]
        notes += [self.against.describe("this reward", "the other")] if self.against else []
        notes += [f"Warning: {warning}" for warning in self.warnings]
        return tables_html(sections, [*notes, *filter(None, [self.verdict])])


def check(
    task: TaskLike | None = None,
    reward: StrPath | None = None,
    *,
    against: StrPath | None = None,
    review: str | None = None,
    guide: StrPath | None = None,
    **settings: Any,
) -> CheckResult:
    """Describe and exercise the env. Given a reward file, or `native` for the env's own reward, criticise it too.

    `against` is another such reward to compare it with, and `review` a language model to read it against the goal.
    `guide` is a file with a rough controller, whose episodes show the critic what success looks like.
    """
    source, other = (None if path is None or _is_native(path) else read_reward(path) for path in (reward, against))
    if (reward is None and against) or (source is None and review) or review in WITHOUT_CALLS:
        message = "--against needs a reward to compare, and --review a reward file and a language model."
        raise InputError("bad-flag", message)
    guide_code = None if guide is None else read_text(Path(guide), "guide")
    critique, comparison, objections = Critique([]), None, []
    played, searched, guide_warnings = None, None, list[str]()
    with resolve(task, settings) as resolved, temporary_jobs(resolved.task) as jobs:
        for find in (text_errors, partial(early_errors, jobs, resolved.task)):  # All texts, before any env is made.
            if source is not None and (errors := find(source)):
                return _refused(errors, resolved.task.horizon)
            if against and other is not None:
                _require_comparable(against, find(other))
            if guide_code is not None and (errors := find(guide_code, "guide")):
                return _guide_refused(guide_code, errors, resolved.task.horizon)
        jobs.probe(resolved.task)
        if guide_code is not None:
            played, errors, guide_warnings = take_guide(jobs, guide_code)
            if errors:
                return _guide_refused(guide_code, errors, jobs.env.task.horizon)
        env = jobs.env
        if reward is not None:
            critique, searched = criticise_thoroughly(jobs, source)
        if against and not critique.errors:
            comparison = _compare(jobs, source, other, against)
    if source and review and not critique.errors:
        objections = _review(env, check_model(review, env.task.llm, env.task.search.max_usd), source, critique.findings)
    fields = [
        FieldSummary(e.field.name, list(e.field.shape), e.field.dtype, e.low, e.high, describe_field(e, env.task))
        for e in env.fields
    ]
    lost = lost_warning(jobs.probed.get("lost_episodes", 0), jobs.probed.get("lost_to"))
    return CheckResult(
        ok=not critique.errors,
        sim=env.task.train.sim,
        horizon=env.task.horizon,
        action_space=env.action_space,
        fields=fields,
        baselines={"random": env.random, "idle": env.idle},
        warnings=[*env.warnings, *lost, *guide_warnings],
        findings=critique.findings + objections,
        not_checked=critique.not_checked,
        alignment=critique.alignment,
        screened_out=critique.screened_out,
        against=comparison,
        native_terms=critique.native_terms,
        verdict=None if reward is None else _verdict(critique.findings + objections, critique.not_checked),
        guide=played,
        exploit_steps=None if critique.errors else searched,
    )


def _refused(errors: list[Finding], horizon: int | None) -> CheckResult:
    return CheckResult(
        ok=False,
        sim=None,
        horizon=horizon,
        action_space=None,
        fields=[],
        baselines={"random": Result(episodes=0), "idle": Result(episodes=0)},
        warnings=[],
        findings=errors,
        not_checked=[],
        alignment=None,
        screened_out=False,
        against=None,
        verdict=_verdict(errors, []),
    )


def _guide_refused(code: str, errors: list[Finding], horizon: int | None) -> CheckResult:
    errors = [replace(error, message=f"In the guide: {error.message}") for error in errors]
    return replace(_refused(errors, horizon), verdict="The guide is refused.", guide=GuideSummary("user", code))


def _verdict(findings: list[Finding], not_checked: list[dict[str, str]]) -> str:
    if any(finding.severity == "error" for finding in findings):
        return "The reward is refused."
    if not (codes := list(dict.fromkeys(entry["code"] for entry in not_checked))):
        return "No errors." if findings else "Nothing found."
    checks = "this check" if len(codes) == 1 else "these checks"
    return f"{'No errors' if findings else 'No fault was found'}, but {checks} could not decide: {', '.join(codes)}."


def _require_comparable(name: StrPath, errors: list[Finding]) -> None:
    if errors:
        raise RewardError(errors[0].code, f"{name} cannot be compared. {errors[0]}")


def _is_native(reward: StrPath) -> bool:
    return str(reward) == "native"


def _compare(jobs: JobClient, source: str | None, other: str | None, name: StrPath) -> Comparison:
    """None stands for the env's own reward."""
    if other is not None:
        _require_comparable(name, jobs.criticise(other, steps=0).errors)
    call = compare(jobs.env, [jobs.reward(code or "native") for code in (source, other)])
    return jobs.require("Comparing the rewards", Job(call, jobs.paths.job("comparison"), jobs.bank))


def _review(env: Description, model: str, source: str, findings: list[Finding]) -> list[Finding]:
    """The call is kept under runs/, where `manual` finds its reply and no review is bought twice."""
    key = short_hash(repr([model, source, env.task.goal, findings]), 12)
    with open_models(env.task, Path("runs", "reviews").resolve(), model=model) as models:
        objection = review_code(models.calls, models.templates, template_values(env), key, source, findings)
    return [objection] if objection else []


def prompt(task: TaskLike | None = None, *, guide: StrPath | None = None, **settings: Any) -> str:
    """Exactly what a model would be sent first. That asks for measures or a guide, if the search needs one."""
    guide_code = read_guide(guide)
    with resolve(task, settings) as resolved, temporary_jobs(given := resolved.task) as jobs:
        if not asks_a_model(given):
            raise InputError("no-model", f"The method {given.search.method} asks no model, so it has no prompt.")
        templates, env = templates_of(given), jobs.probe(given)
        if not env.task.measure.defined:
            return render(measures_messages(env, templates))
        if guide_code is None and given.search.model != AGENT and wants_guide(jobs):
            return render(guide_messages(jobs, templates))
        if guide_code is not None and (errors := take_guide(jobs, guide_code)[1]):
            raise guide_refusal(errors)
        brief = first_brief(env.task, describe_success(jobs.env, jobs.bank.values()))
        return render(first_messages(brief, jobs.env, templates))
