"""The worker's jobs that check rewards. Their inputs are the folders of the episode bank."""

import ast
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ..data.description import Description
from ..data.episodes import Episode, Tape, rescore
from ..errors import Finding, RewardFault
from ..reward.program import Terms, total
from ..reward.sandbox import GuardedReward
from ..reward.spec import RewardSpec
from ..task.settings import replays
from ..workers.job import Context, job
from .counterfactuals import Loop, best_loops, spliced
from .episode_bank import load_bank
from .errors import require_independence, require_speed, unknown_fields
from .incentives import CHECKS, check_incentives, starts_of
from .returns import Contrast, Valued, alignment, contrast, disagreements, misranks, preference, starc_distance
from .terms import Conditions, Flow, Outcome, constant_conditions, dead_terms, dominant_term

MOST_OF_A_CODE = 3
_NO_REPLAY = "It compares episodes from the same start, and this simulator cannot replay a start."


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


def judge(
    reward: GuardedReward,
    conditions: Conditions,
    env: Description,
    played: Sequence[tuple[Episode, Terms, list[Loop]]],
    beat: Callable[[], None],
) -> Critique:
    """`played` has each episode of the bank, what the reward paid in it, and its loops."""
    task, flow, constant = env.task, Flow(reward.source, env.names), conditions.constant
    bank = [Valued(episode, paid, task.train.gamma, task.horizon or 1) for episode, paid, _ in played]
    margin = env.random.score_sd or 0.0
    whole, unseen = contrast(bank, margin), _unseen(bank, env)
    incentives: Iterable[Outcome]
    if replays(task):
        loops = _looped(reward, env, [(v, loops) for v, (_, _, loops) in zip(bank, played, strict=True)], beat)
        incentives = check_incentives(starts_of([*bank, *loops], whole, margin), bool(task.measure.success))
    else:
        incentives = [(code, _NO_REPLAY) for code, check in CHECKS.items() if check.lacking]
        # Untrained play does well only from a lucky start, which a sound reward need not pay for.
        whole = replace(whole, good=[valued for valued in whole.good if valued.episode.source.startswith("policy")])
    disorder, agreement = misranks(whole), alignment(bank)
    outcomes: list[Outcome] = [
        *incentives,
        *_misranking(disorder, whole, replays(task)),
        *dominant_term(bank, whole, flow),
        *dead_terms(bank, flow, unseen),
        *constant_conditions(constant, flow, unseen),
    ]
    screens = {
        "alignment": disorder if whole.solved and (agreement or 0.0) < 0 else None,
        "preference": preference(whole),
    }
    failed = screens.get(task.critic.screen)
    findings = [*filter(None, [failed]), *(o for o in outcomes if isinstance(o, Finding) and o is not failed)]
    open_questions = [{"code": o[0], "reason": o[1]} for o in outcomes if not isinstance(o, Finding)]
    return Critique(
        [Finding(**f) for f in _few([replace(f, line=f.line or reward.line_of(f.term)).to_dict() for f in findings])],
        _few(open_questions),
        agreement,
        failed is not None,
        [name for name, finding in screens.items() if finding],
    )


def _misranking(disorder: Finding | None, whole: Contrast, explored: bool) -> Iterator[Outcome]:
    if disorder:
        yield disorder
    elif not (explored or whole.good):
        yield "misranks", "This simulator cannot be explored by replay, and no trained policy has done well in it yet."
    elif not (whole.good and whole.poor):
        yield "misranks", "The measures do not clearly prefer any stored episode to another."


def _unseen(bank: Sequence[Valued], env: Description) -> str | None:
    measure, outcomes = env.task.measure, [valued.episode.outcome for valued in bank]
    if measure.success and not any(outcome.success for outcome in outcomes):
        return "no stored episode succeeds"
    if measure.fail and not any(outcome.failed for outcome in outcomes):
        return "no stored episode fails"
    if not measure.success and not any(valued.episode.source.startswith("policy") for valued in bank):
        return "no trained policy has been seen yet"
    return None


def _looped(
    reward: GuardedReward, env: Description, bank: Sequence[tuple[Valued, list[Loop]]], beat: Callable[[], None]
) -> list[Valued]:
    """For each start, the standstill and the cycle that pay most, played on to the time limit."""
    gamma, starts = env.task.train.gamma, {v.episode.seed for v, _ in bank if v.episode.source == "idle"}
    chosen: dict[tuple[int, bool], tuple[float, Episode, Loop]] = {}
    for valued, loops in bank:
        # In a loop that begins late, what was earned on the way there would pass for the loop's income.
        early = [loop for loop in loops if 2 * loop.end <= valued.horizon and valued.episode.seed in starts]
        for worth, loop in best_loops(early, valued.rewards, gamma):
            key = valued.episode.seed, loop.end - loop.start == 1
            if key not in chosen or worth > chosen[key][0]:
                chosen[key] = worth, valued.episode, loop
    if not (episodes := [spliced(episode, loop, env.task.horizon or 1) for _, episode, loop in chosen.values()]):
        return []
    looped = [
        Valued(e, paid, gamma, len(e))
        for e, paid in zip(episodes, rescore(reward, episodes, reward.reads, beat), strict=True)
    ]
    return [
        replace(v, episode=replace(v.episode, source="waiting")) if _pays_for_being_there(reward, v) else v
        for v in looped
    ]


def _pays_for_being_there(reward: GuardedReward, valued: Valued) -> bool:
    """Whether a cycle would earn as much with no change from `prev`: then it is a way of waiting, not of farming."""
    if reward.remembers or valued.rate <= 0:
        return False
    steps = np.arange(len(valued.episode) // 2, len(valued.episode))[:509]
    s, _ = Tape([valued.episode], reward.reads).states(steps)
    return (
        "action" not in reward.reads
        and total(reward.terms(s, s, reward.memory(len(steps)))).mean() >= 0.7 * valued.rate
    )


def _few(entries: list[dict[str, Any]]) -> list[dict[str, Any]]:
    codes = [entry["code"] for entry in entries]
    return [entry for at, entry in enumerate(entries) if codes[:at].count(entry["code"]) < MOST_OF_A_CODE]


@job("driver")
def criticise(context: Context, env: Description, spec: RewardSpec) -> Critique:
    """The reward's errors, or else its warnings."""
    source, combiner = spec.source, spec.combiner
    try:
        with np.errstate(all="ignore"):
            reward = GuardedReward(source, env.names, combiner=combiner)
            if findings := unknown_fields(ast.parse(source), env.names):
                return Critique(findings)
            episodes, loops = load_bank(context.inputs.values(), reward.reads)
            require_speed(reward, episodes)
            conditions = Conditions()
            watched = GuardedReward(source, env.names, conditions.visit, conditions.hooks, combiner)
            paid = rescore(watched, episodes, reward.reads, context.beat)
            require_independence(reward, episodes, paid, context.beat)
            if spec.stateful:
                reason = f"What the combiner `{combiner}` pays depends on training, so no episode can be re-scored."
                return Critique([], [{"code": "misranks", "reason": reason}])
            return judge(reward, conditions, env, list(zip(episodes, paid, loops, strict=True)), context.beat)
    except RewardFault as fault:
        return Critique([fault.finding])


@job("driver")
def list_terms(context: Context, source: str, fields: list[str]) -> TermNames:
    """The names of the terms that `source`, which is free of errors, returns anywhere in the bank."""
    with np.errstate(all="ignore"):
        reward = GuardedReward(source, fields)
        episodes = load_bank(context.inputs.values(), reward.reads)[0]
        return TermNames(list(rescore(reward, episodes, reward.reads, context.beat)[0]))


@job("driver")
def compare(context: Context, env: Description, specs: list[RewardSpec]) -> Comparison:
    """How two rewards, both free of errors, differ on the bank."""
    gamma, sides = env.task.train.gamma, []
    with np.errstate(all="ignore"):
        rewards = [GuardedReward(spec.source, env.names, combiner=spec.combiner) for spec in specs]
        episodes = load_bank(context.inputs.values(), [name for reward in rewards for name in reward.reads])[0]
        for reward in rewards:
            paid = rescore(reward, episodes, reward.reads, context.beat)
            sides.append(
                [
                    Valued(episode, terms, gamma, env.task.horizon or 1)
                    for episode, terms in zip(episodes, paid, strict=True)
                ]
            )
        steps = np.stack([np.concatenate([valued.rewards for valued in side]) for side in sides], axis=1)
        return Comparison(starc_distance(episodes, steps, gamma), disagreements(*sides))
