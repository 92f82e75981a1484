"""Checking a reward: the worker's jobs, whose inputs are the episode bank's folders, and a language model's review."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np

from ..data.description import Description
from ..data.episodes import rescore
from ..errors import Finding, RewardFault
from ..llm.calls import Calls
from ..llm.provider import Message
from ..prompts import Templates
from ..reward.sandbox import GuardedReward
from ..reward.spec import RewardSpec
from ..workers.job import Context, job
from .checks import ERROR_CHECKS, SCREENS, WARNING_CHECKS
from .dry_run import DryRun, NotChecked
from .episode_bank import load_bank
from .returns import alignment, disagreements, rescored, starc_distance

MOST_OF_A_CODE = 3
T = TypeVar("T", Finding, NotChecked)
MOST_CHARACTERS = 1500


@dataclass(frozen=True)
class Critique:
    """`findings` are the errors, or else the warnings. `not_checked` has the `code` and `reason` of each open check.

    `failed_screens` names every screen that the reward fails, and it is `screened_out` if the task's is among them.
    """

    findings: list[Finding]
    not_checked: list[dict[str, str]] = field(default_factory=list)
    alignment: float | None = None
    screened_out: bool = False
    failed_screens: list[str] = field(default_factory=list)

    @property
    def errors(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.severity == "error"]


@dataclass(frozen=True)
class Comparison:
    """`distance` is STARC's: 0 for the same objective, 2 for the opposite. Each of `disagreements` is an episode as
    the `first` and the `second` reward see it, with its `places`: the share of episodes that each puts below it."""

    distance: float | None
    disagreements: list[dict[str, Any]]


@dataclass(frozen=True)
class TermNames:
    terms: list[str]


@job("driver")
def criticise(context: Context, env: Description, spec: RewardSpec) -> Critique:
    """The reward's errors, or else its warnings."""
    try:
        run = DryRun(env, spec, context.inputs.values())
        for check in ERROR_CHECKS:
            if errors := list(check(run)):
                return Critique(errors)
        if spec.stateful:
            reason = f"What the combiner `{spec.combiner}` pays depends on training, so no episode can be re-scored."
            return Critique([], [NotChecked("misranks", reason)._asdict()])
        return _warn(run)
    except RewardFault as fault:
        return Critique([fault.finding])


def _warn(run: DryRun) -> Critique:
    found = [each for check in WARNING_CHECKS for each in check(run)]
    failed = {name: finding for name, screen in SCREENS.items() if (finding := screen(run))}
    screened = failed.get(run.env.task.critic.screen)
    findings = [screened] if screened else []
    findings += [each for each in found if isinstance(each, Finding) and each != screened]
    return Critique(
        findings=[replace(each, line=each.line or run.reward.line_of(each.term)) for each in _few(findings)],
        not_checked=[each._asdict() for each in _few([each for each in found if isinstance(each, NotChecked)])],
        alignment=alignment(run.bank),
        screened_out=screened is not None,
        failed_screens=list(failed),
    )


def _few(entries: list[T]) -> list[T]:
    codes = [entry.code for entry in entries]
    return [entry for at, entry in enumerate(entries) if codes[:at].count(entry.code) < MOST_OF_A_CODE]


@job("driver")
def list_terms(context: Context, source: str, fields: list[str]) -> TermNames:
    """The terms that `source`, which is free of errors, returns anywhere in the bank."""
    reward = GuardedReward(source, fields)
    episodes, _ = load_bank(context.inputs.values(), reward.reads)
    return TermNames(list(rescore(reward, episodes, reward.reads)[0]))


@job("driver")
def compare(context: Context, env: Description, specs: list[RewardSpec]) -> Comparison:
    """How two rewards, both free of errors, differ on the bank."""
    rewards = [GuardedReward(spec.source, env.names, combiner=spec.combiner) for spec in specs]
    episodes, _ = load_bank(context.inputs.values(), [name for reward in rewards for name in reward.reads])
    sides = [rescored(reward, episodes, env.task) for reward in rewards]
    steps = np.stack([np.concatenate([each.rewards for each in side]) for side in sides], axis=1)
    return Comparison(starc_distance(episodes, steps, env.task.train.gamma), disagreements(*sides))


def review(
    calls: Calls, templates: Templates, values: Mapping[str, Any], key: str, code: str, findings: Sequence[Finding]
) -> Finding | None:
    """The reviewer's objection, if it has one. `values` describe the task to the template."""
    text = templates.render("review.md.j2", code=code, findings=findings, **values)
    reply = calls.reply(key, Message("user", text), optional=True)
    if reply is None or not reply.complete:
        return None
    answer = reply.text.rpartition("</think>")[2]
    verdicts = list(re.finditer(r"verdict\W{0,8}(accept|revise)\b", answer, re.IGNORECASE))
    if not verdicts or verdicts[-1][1].lower() == "accept":
        return None
    reasons = " ".join((answer[: verdicts[-1].start()] + answer[verdicts[-1].end() :]).split()).strip("*_#. ")
    return Finding("review", f"A language model objects: {reasons[:MOST_CHARACTERS]}.", severity="warning")
