"""Checking a reward: the worker's jobs, whose inputs are the episode bank's folders, and a language model's review."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np

from ..data.description import Description
from ..data.episodes import rescore
from ..envs.make import for_few_envs, make_task_env
from ..errors import Finding, RewardFault
from ..llm.calls import Calls
from ..llm.provider import Message
from ..prompts import Templates
from ..reward.sandbox import GuardedReward
from ..reward.spec import RewardSpec
from ..task.settings import replays
from ..workers.job import Context, job
from .checks import RECORDED_CHECKS, SCREENS, WARNING_CHECKS, unaligned
from .dry_run import DryRun, NotChecked, ScoredBank
from .episode_bank import load_bank
from .error_checks import ERROR_CHECKS
from .exploits import GENERATION, ExploitSearch, worth_searching
from .incentives import INCENTIVE_CHECKS
from .native import RecordedRun, load_native
from .returns import alignment, disagreements, starc_distance
from .stepwise import Payments, StepComparison, compare_steps

EXPLOIT_SHARE = 0.02
MOST_OF_A_CODE = 3
# Several checks can find that it misranks, and the first has the best evidence. The others name places in the code.
_MOST = {"misranks": 1, "constant-condition": 12, "dead-term": 12}
B = TypeVar("B", bound=ScoredBank)
T = TypeVar("T", Finding, NotChecked)
MOST_CHARACTERS = 1500


@dataclass(frozen=True)
class Critique:
    """`findings` are the errors, or else the warnings. `not_checked` has the `code` and `reason` of each open check.

    `failed_screens` names every screen that the reward fails, and it is `screened_out` if the task's is among them.
    For the env's own reward, `native_terms` has the weight of each entry of `info` that is shown to be a term of it.
    """

    findings: list[Finding]
    not_checked: list[dict[str, str]] = field(default_factory=list)
    alignment: float | None = None
    screened_out: bool = False
    failed_screens: list[str] = field(default_factory=list)
    native_terms: dict[str, float] | None = None
    other_steps: int = 0

    @property
    def errors(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.severity == "error"]


@dataclass(frozen=True)
class Comparison(StepComparison):
    """`distance` is STARC's: 0 for the same objective, 2 for the opposite. Each of `disagreements` is an episode as
    the `first` and the `second` reward see it, with its `places`: the share of episodes that each puts below it."""

    distance: float | None
    disagreements: list[dict[str, Any]]


@dataclass(frozen=True)
class TermNames:
    terms: list[str]


@job("driver")
def criticise(
    context: Context, env: Description, spec: RewardSpec, steps: int | None = None, seconds: float | None = None
) -> Critique:
    """The reward's errors, or else its warnings. The search for an exploit has these env `steps` and CPU `seconds`.

    By default it has a small share of the steps for which the reward is about to be trained.
    """
    if steps is None and (steps := env.task.critic.exploit_steps) is None:
        steps = round(EXPLOIT_SHARE * for_few_envs(env.task).train.usual_steps)
    try:
        run = DryRun(env, spec, context.inputs.values())
        for check in ERROR_CHECKS:
            if errors := list(check(run)):
                return Critique(errors)
        if spec.stateful:
            reason = f"What the combiner `{spec.combiner}` pays depends on training, so no episode can be re-scored."
            reason = "Its learned terms depend on training, and are checked after that." if spec.learns else reason
            return Critique([], [NotChecked("misranks", reason)._asdict()])
        spent = _search_exploits(run, steps, seconds)
        return replace(_warn(run), other_steps=spent)
    except RewardFault as fault:
        return Critique([fault.finding])


def _search_exploits(run: DryRun, steps: int, seconds: float | None) -> int:
    """Add what the search finds to the bank, and return the env steps that it took."""
    explores = replays(run.env.task) and run.env.task.critic.explore_steps != 0
    if not (steps and explores and (starts := worth_searching(run.starts, steps))):
        return 0
    with make_task_env(for_few_envs(run.env.task), GENERATION, run.fields) as task_env:
        task_env.skip_native_reward(True)
        search = ExploitSearch(task_env, run.score)
        run.add(search.search(starts, steps, seconds))
    return search.spent


def _run_checks(checks: Sequence[Callable[[B], Iterable[Finding | NotChecked]]], run: B) -> list[Finding | NotChecked]:
    found = [each for check in checks for each in check(run)]
    named = {each.code for each in found if isinstance(each, Finding)}
    # A mildly low alignment is no news beside a warning that explains it.
    if (low := unaligned(run)) and (low.code in INCENTIVE_CHECKS or named.isdisjoint(INCENTIVE_CHECKS)):
        found.append(low)
    return found


def _warn(run: DryRun) -> Critique:
    found = _run_checks(WARNING_CHECKS, run)
    failed = {name: finding for name, screen in SCREENS.items() if (finding := screen(run))}
    screened = failed.get(run.env.task.critic.screen)
    findings = [each for each in found if isinstance(each, Finding)]
    if screened:
        # The designer is shown the pair that it was screened out for, in the place of other such evidence.
        codes = [each.code for each in findings]
        findings.insert(codes.index(screened.code) if screened.code in codes else 0, screened)
    return Critique(
        findings=[replace(each, line=each.line or run.reward.line_of(each.term)) for each in _few(findings)],
        not_checked=[each._asdict() for each in _few([each for each in found if isinstance(each, NotChecked)])],
        alignment=alignment(run.bank),
        screened_out=screened is not None,
        failed_screens=list(failed),
    )


@job("driver")
def criticise_native(context: Context, env: Description) -> Critique:
    """The warnings about the env's own reward. They name entries of its `info`, so no model may be shown them."""
    run = RecordedRun(env, context.inputs.values())
    found = _run_checks(RECORDED_CHECKS, run)
    findings = _few([each for each in found if isinstance(each, Finding)])
    not_checked = [each for each in found if isinstance(each, NotChecked)]
    not_checked += [each for each in run.beyond_reach() if each.code not in {other.code for other in found}]
    return Critique(findings, [each._asdict() for each in not_checked], alignment(run.bank), native_terms=run.weights)


def _few(entries: list[T]) -> list[T]:
    codes = [entry.code for entry in entries]
    return [
        entry
        for at, entry in enumerate(entries)
        if codes[:at].count(entry.code) < _MOST.get(entry.code, MOST_OF_A_CODE)
    ]


@job("driver")
def list_terms(context: Context, source: str, fields: list[str]) -> TermNames:
    """The terms that `source`, which is free of errors, returns anywhere in the bank."""
    reward = GuardedReward(source, fields)
    episodes, _ = load_bank(context.inputs.values(), reward.reads)
    return TermNames(list(rescore(reward, episodes, reward.reads)[0]))


@job("driver")
def compare(context: Context, env: Description, specs: list[RewardSpec]) -> Comparison:
    """How two rewards differ on the bank. Each is code that is free of errors, or `native`."""
    task = env.task
    rewards = [None if spec.is_baseline else spec.load(env.names) for spec in specs]
    native = None in rewards
    episodes = load_native(context.inputs["explored"], task) if native else load_bank(context.inputs.values(), None)[0]
    first, second = (Payments(reward, episodes, task) for reward in rewards)
    steps = compare_steps(first, second)
    # The value function is fitted to what the rewards read, and the env's own may read anything.
    read = {"terminated", "success", *(name for reward in rewards for name in (reward.reads if reward else env.names))}
    narrow = [replace(e, rows={name: rows for name, rows in e.rows.items() if name in read}) for e in episodes]
    distance = starc_distance(narrow, np.stack([first.values, second.values], axis=1), task.train.gamma)
    ranked_apart = [] if steps.equal else disagreements(first.bank, second.bank)
    return Comparison(**vars(steps), distance=distance, disagreements=ranked_apart)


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
