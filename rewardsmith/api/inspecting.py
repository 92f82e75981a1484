"""Looking at a task, a reward or a prompt, with no model and no training."""

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..core.findings import Finding
from ..core.results import Result
from ..designer.context import describe_field
from ..designer.language import first_messages
from ..designer.measures import measures_messages
from ..llm.model import render
from ..search.briefs import plan_round
from ..search.lab import Lab, Verdict, open_lab
from ..search.loop import templates_of
from ..search.progress import Meter, Silent
from .inputs import StrPath, TaskLike, read_reward, resolve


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


def check(task: TaskLike | None = None, reward: StrPath | None = None, **settings: Any) -> CheckResult:
    """Describe and exercise the env. Given a reward file, criticise it too."""
    source = None if reward is None else read_reward(reward)
    with _probed(task, settings) as (lab, folder):
        env = lab.env
        verdict = Verdict([]) if source is None else lab.criticise(source, folder).result()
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
        warnings=env.warnings,
        findings=verdict.findings,
        not_checked=verdict.not_checked,
    )


def prompt(task: TaskLike | None = None, **settings: Any) -> str:
    """Exactly what a model would be sent first."""
    with _probed(task, settings) as (lab, _):
        env, templates = lab.env, templates_of(lab.env.task)
    if not env.task.measure.defined:
        return render(measures_messages(env, templates, ""))
    return render(first_messages(plan_round(1, 1, [])[0], env, templates))


@contextmanager
def _probed(task: TaskLike | None, settings: Mapping[str, Any]) -> Iterator[tuple[Lab, Path]]:
    with (
        resolve(task, settings) as resolved,
        tempfile.TemporaryDirectory(prefix="rewardsmith-") as folder,
        open_lab(resolved.task, Path(folder), Meter(Silent())) as lab,
    ):
        lab.probe(resolved.task)
        yield lab, Path(folder)
