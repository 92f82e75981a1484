"""`check`, `prompt` and `estimate`: looking at a task or a reward, with no model and no training."""

import hashlib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ..critic.llm_review import review as review_code
from ..data.description import Description
from ..data.metrics import Result
from ..designer.context import describe_field, template_values
from ..designer.drafting import measures_messages
from ..designer.llm import first_messages
from ..errors import Finding, InputError, RewardError
from ..llm.calls import check_model, default_model, split_model
from ..llm.model import render
from ..runs.summary import lost_warning
from ..search.briefs import first_brief
from ..search.estimate import Estimate, estimate_search
from ..search.lab import Lab, Verdict
from ..search.models import open_models, templates_of
from ..task.taskfile import asks_a_model
from .inputs import StrPath, TaskLike, read_reward, scratch_lab, starting_point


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
class Comparison:
    """`distance` is STARC's: 0 for the same objective, 2 for the opposite. Each of `disagreements` is an episode as
    the `first` and the `second` reward see it, with its `places`: the share of episodes that each puts below it."""

    distance: float | None
    disagreements: list[dict[str, Any]]


@dataclass(frozen=True)
class CheckResult:
    """`ok` is false only on an error. `warnings` are about the env, and `findings` about the reward."""

    ok: bool
    sim: str
    horizon: int | None
    action_space: str
    fields: list[FieldSummary]
    baselines: dict[str, Result]
    warnings: list[str]
    findings: list[Finding]
    not_checked: list[dict[str, str]]
    alignment: float | None
    screened_out: bool
    against: Comparison | None


def check(
    task: TaskLike | None = None,
    reward: StrPath | None = None,
    *,
    against: StrPath | None = None,
    review: str | None = None,
    **settings: Any,
) -> CheckResult:
    """Describe and exercise the env. Given a reward file, criticise it too.

    `against` is another reward file to compare it with, and `review` a language model to read it against the goal.
    """
    source, other = (None if path is None else read_reward(path) for path in (reward, against))
    if (source is None and (against or review)) or review == "builtin":
        raise InputError("bad-flag", "--against and --review need a reward file, and --review a language model.")
    verdict, comparison, objections = Verdict([]), None, []
    with scratch_lab(task, settings) as (lab, folder, resolved):
        env = lab.probe(resolved)
        if source is not None:
            verdict = lab.criticise(source, folder).result()
        if source and other is not None and against and not verdict.errors:
            comparison = _compare(lab, folder, source, other, against)
    if source and review and not verdict.errors:
        objections = _review(env, check_model(review, env.task.llm, env.task.search.max_usd), source, verdict.findings)
    fields = [
        FieldSummary(e.field.name, list(e.field.shape), e.field.dtype, e.low, e.high, describe_field(e, env.task))
        for e in env.fields
    ]
    return CheckResult(
        ok=not verdict.errors,
        sim=env.task.train.sim,
        horizon=env.task.horizon,
        action_space=env.action_space,
        fields=fields,
        baselines={"random": env.random, "idle": env.idle},
        warnings=[*env.warnings, *lost_warning(lab.probed.get("lost_episodes", 0), lab.probed.get("lost_to"))],
        findings=verdict.findings + objections,
        not_checked=verdict.not_checked,
        alignment=verdict.alignment,
        screened_out=verdict.screened_out,
        against=comparison,
    )


def _compare(lab: Lab, folder: Path, source: str, other: str, name: StrPath) -> Comparison:
    if errors := lab.criticise(other, folder).result().errors:
        raise RewardError(errors[0].code, f"{name} cannot be compared. {errors[0]}")
    compared = lab.compare(source, other)
    return Comparison(compared["distance"], compared["disagreements"])


def _review(env: Description, model: str, source: str, findings: list[Finding]) -> list[Finding]:
    """The call is kept under runs/, where `manual` finds its reply and no review is bought twice."""
    task = replace(env.task, search=replace(env.task.search, model=model))
    key = hashlib.sha256(repr([model, source, task.goal, findings]).encode()).hexdigest()[:12]
    with open_models(task, Path("runs", "reviews").resolve()) as models:
        objection = review_code(models.calls, models.templates, template_values(env), key, source, findings)
    return [objection] if objection else []


def prompt(task: TaskLike | None = None, **settings: Any) -> str:
    """Exactly what a model would be sent first."""
    with scratch_lab(task, settings) as (lab, _, resolved):
        if not asks_a_model(resolved):
            raise InputError("no-model", f"The method {resolved.search.method} asks no model, so it has no prompt.")
        templates, env = templates_of(resolved), lab.probe(resolved)
    if not env.task.measure.defined:
        return render(measures_messages(env, templates))
    return render(first_messages(first_brief(env.task), env, templates))


def estimate(task: TaskLike | None = None, *, start_from: StrPath | None = None, **settings: Any) -> Estimate:
    """The time, tokens and cost that `run` would take with the same arguments. It calls no model and keeps nothing."""
    start = starting_point(start_from)
    with scratch_lab(task, settings) as (lab, _, resolved):
        model = (resolved.search.model or default_model()[0]) if asks_a_model(resolved) else "builtin"
        split_model(model)
        search = replace(resolved.search, model=model)
        # The reward that it starts from is trained once, and a warm start is confirmed twice over.
        more = bool(start.files) + (search.confirm_seeds if start.warm else 0)
        return estimate_search(lab, replace(resolved, search=search), more)
