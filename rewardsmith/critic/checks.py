"""The critic's checks. To add one, write a function and list it in its table at the end of this file.

`ERROR_CHECKS` refuse a reward, `WARNING_CHECKS` go into its feedback, and `SCREENS` keep it from training. Checks of
what pays better than the goal have a table of their own, in `incentives`. Describe each code in the manual's
reference/critic.md.
"""

import ast
import time
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from ..data.episodes import Episode, TransitionBuffer, rescore
from ..data.metrics import number
from ..errors import Finding
from ..reward.program import Terms
from ..reward.sandbox import unknown_field
from ..reward.source import names_in, parse_python
from ..reward.static_checks import parameters
from ..task.settings import replays
from .dry_run import DryRun, NotChecked, ScoredBank
from .incentives import check_incentives
from .returns import Rescored, alignment, quickest, term_to_blame

# At this cost for a batch, the reward would take some twenty times as long as the rest of training.
SLOW_SECONDS = 0.025
_BATCH = 31
# Untrained play covers these fields' whole range, so what never happens in them there never will.
_COVERED = {"action", "horizon", "dt"}
# A dominant term's least share of the reward's size, in random play and in the best play.
_RANDOM_SHARE, _GOOD_SHARE = 0.9, 0.6
PREFERENCE_SHARE = 0.8


# Errors.


def _unknown_fields(run: DryRun) -> list[Finding]:
    """Attributes of `s` and `prev` that are no fields, followed into the helpers that are given either."""
    tree, fields = parse_python(run.spec.source), run.env.names
    defined = [node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)]
    names = [function.name for function in defined]
    functions = {function.name: function for function in defined if names.count(function.name) == 1}
    entries = [node for node in tree.body if isinstance(node, ast.FunctionDef) and node.name == "reward"]
    waiting = [(entry, name) for entry in entries[-1:] for name in parameters(entry)[:2]]
    seen = set(waiting)
    found: dict[str, int] = {}
    while waiting:
        function, name = waiting.pop()
        for node in _in_scope(function, name):
            match node:
                case ast.Attribute(ast.Name(owner), field, ast.Load()) if owner == name and field not in fields:
                    found[field] = min(found.get(field, node.lineno), node.lineno)
                case ast.Call(ast.Name(called), arguments) if called in functions:
                    pairs = zip(parameters(functions[called]), arguments, strict=False)
                    passed = {(functions[called], p) for p, a in pairs if isinstance(a, ast.Name) and a.id == name}
                    waiting += passed - seen
                    seen |= passed
    if "hasattr" in ast.dump(tree):  # Code that asks first may name a field that is not there.
        asked = {node.value for node in ast.walk(tree) if isinstance(node, ast.Constant)}
        found = {name: line for name, line in found.items() if name not in asked}
    return [unknown_field(name, fields, line) for name, line in sorted(found.items())]


def _in_scope(function: ast.FunctionDef, name: str) -> Iterator[ast.AST]:
    """The nodes in which `name` is surely still the function's parameter."""
    if name in names_in(function, ast.Store):
        return
    waiting: list[ast.AST] = list(function.body)
    while waiting:
        node = waiting.pop()
        if not (isinstance(node, ast.FunctionDef | ast.Lambda) and name in parameters(node)):
            yield node
            waiting += ast.iter_child_nodes(node)


def _too_slow(run: DryRun) -> Iterator[Finding]:
    reward, buffer = run.reward, TransitionBuffer(run.episodes[:_BATCH], run.reward.reads)
    s, prev = buffer.states(np.resize(buffer.starts, _BATCH))
    seconds = []
    for _ in range(3):
        began = time.process_time()
        reward.terms(s, prev, reward.memory(_BATCH))
        seconds.append(time.process_time() - began)
    if min(seconds) > SLOW_SECONDS:
        message = f"One call takes over {SLOW_SECONDS * 1000:.0f} ms, far longer than a step of training."
        yield Finding("timeout", message, "Replace loops with array operations.", line=reward.line_of(None))


def _cross_env(run: DryRun) -> Iterator[Finding]:
    """A step must earn the same in another batch, and alone as it is in an export."""
    for each in _one_of_each_kind(run.bank):
        for steps, again in _in_other_batches(run, each.episode):
            for name in dict.fromkeys((*each.terms, *again)):
                zero = np.zeros(len(each.episode))
                first, second = each.terms.get(name, zero)[steps], again.get(name, zero[steps])
                differs = ~np.isclose(first, second, rtol=1e-5, atol=1e-9)
                if differs.any():
                    message = (
                        f"For the same step of the same env, `{name}` is {number(first[differs][0])} in one batch "
                        f"and {number(second[differs][0])} in another."
                    )
                    remedy = "Give each sum, mean, max and norm `axis=-1`, and keep what must last in `mem` only."
                    yield Finding("cross-env", message, remedy, name, run.reward.line_of(name))
                    return


def _one_of_each_kind(bank: Sequence[Rescored]) -> list[Rescored]:
    kinds: dict[tuple[str, str], Rescored] = {}
    for each in bank:
        kinds.setdefault((each.episode.outcome.ending, each.episode.source), each)
    by_ending = {ending: each for (ending, _), each in reversed(kinds.items())}
    return list(dict.fromkeys([*by_ending.values(), *kinds.values()]))[:8]


def _in_other_batches(run: DryRun, episode: Episode) -> Iterator[tuple[np.ndarray, Terms]]:
    """Steps of the episode and their terms: all of them with no other episode, and then a few, each alone."""
    reward = run.reward
    yield np.arange(len(episode)), rescore(reward, [episode], reward.reads)[0]
    if not reward.remembers:
        buffer = TransitionBuffer([episode], reward.reads)
        for step in np.unique(np.linspace(0, len(episode) - 1, 8).astype(int))[:, None]:
            yield step, reward.terms(*buffer.states(step), reward.memory(1))


# Warnings.


def _misranks(run: ScoredBank) -> Iterator[Finding | NotChecked]:
    if finding := _misranked_pairs(run):
        yield finding
    elif not (replays(run.env.task) or run.split.good):
        reason = "This simulator cannot be explored by replay, and no trained policy has done well in it yet."
        yield NotChecked("misranks", reason)
    elif not (run.split.good and run.split.poor):
        yield NotChecked("misranks", "The measures do not clearly prefer any stored episode to another.")


def _misranked_pairs(run: ScoredBank) -> Finding | None:
    """A warning if poor episodes out-earn good ones in most pairs."""
    split = run.split
    by_start: dict[int, list[Rescored]] = {}
    for each in split.good:
        if each.natural:
            by_start.setdefault(each.episode.seed, []).append(each)
    good = [each for same in by_start.values() for each in quickest(same)]
    poor = [each for each in split.poor if each.natural]
    wrong = np.array([each.value for each in poor])[:, None] > np.array([each.optimistic_value for each in good]) + 1e-9
    if not wrong.size or wrong.mean() <= 0.5:
        return None
    winner, loser = (sorted(side, key=lambda each: each.value)[len(side) // 2] for side in (poor, good))
    winner = winner if winner.value > loser.value else max(poor, key=lambda each: each.value)
    kinds = "a success and a failure" if split.solved else "a high-scoring and a low-scoring episode"
    message = (
        f"In {wrong.mean():.0%} of {wrong.size} pairs of {kinds}, the worse one earns more. "
        f"For instance: {winner}; against {loser}."
    )
    term = term_to_blame(winner, loser)
    remedy = f"Check the sign of `{term}`, and that it does not charge success."
    return Finding("misranks", message, remedy, term, severity="warning")


def _dominant_term(run: ScoredBank) -> Iterator[Finding | NotChecked]:
    """One term is nearly all of the reward, and does not itself favour good play over doing nothing."""
    random = _shares([each for each in run.bank if each.episode.source == "random"])
    name = max(random, key=lambda name: random[name])
    if len(random) < 2 or random[name] < _RANDOM_SHARE:
        return
    message = f"`{name}` is {random[name]:.1%} of the reward's size in random play"
    idle = [each for each in run.bank if each.episode.source in ("idle", "standing")]
    if run.split.good and idle:
        good = quickest(run.split.good)
        earned, passive = (max(each.term_returns[name] for each in side) for side in (good, idle))
        if _shares(good)[name] < _GOOD_SHARE or earned > passive + 0.05 * abs(passive):
            return
        message += (
            f" and {_shares(good)[name]:.1%} in the best play, where it earns {number(earned)} against "
            f"{number(passive)} for doing nothing"
        )
    elif not (isinstance(run, DryRun) and run.dataflow.of_term(name) <= _COVERED):
        yield NotChecked("dominant-term", f"{message}, but no stored episode shows whether it carries the goal.")
        return
    remedy = f"Scale `{name}` down until the terms that carry the goal are the larger."
    yield Finding("dominant-term", message + ".", remedy, name, severity="warning")


def _shares(episodes: Sequence[Rescored]) -> dict[str, float]:
    sizes = {name: sum(float(np.abs(each.terms[name]).sum()) for each in episodes) for name in episodes[0].terms}
    return {name: size / (sum(sizes.values()) or 1.0) for name, size in sizes.items()}


def _dead_terms(run: DryRun) -> Iterator[Finding | NotChecked]:
    bank, steps = run.bank, sum(map(len, run.episodes))
    for name in bank[0].terms:
        if not (fields := run.dataflow.of_term(name)) or any(each.terms[name].any() for each in bank):
            continue
        if run.unseen and not fields <= _COVERED:
            yield NotChecked("dead-term", f"`{name}` was always 0, but {run.unseen}.")
            continue
        reads = ", ".join(f"`{field}`" for field in sorted(fields)[:6]) + (" and more" if len(fields) > 6 else "")
        message = f"`{name}` is 0 at all {steps:,} steps of {len(bank)} varied episodes. It reads {reads}."
        remedy = "Set its threshold within the range of those fields, or remove it."
        yield Finding("dead-term", message, remedy, name, severity="warning")


def _constant_conditions(run: DryRun) -> Iterator[Finding | NotChecked]:
    for test in run.tracer.conditions:
        if len(test.outcomes) != 1 or test.guards or (fields := run.dataflow.of(test.node)) <= {"horizon", "dt"}:
            continue
        said = f"`{test.text}` was always {'true' if True in test.outcomes else 'false'}"
        if run.unseen and not (fields <= _COVERED or (test.exact and test.low < test.high)):
            yield NotChecked("constant-condition", f"{said}, but {run.unseen}.")
            continue
        span = f": the values compared ran from {number(test.low)} to {number(test.high)}"
        remedy = "Compare floats within a tolerance." if test.exact else "Move the threshold into that range."
        message = said + (span if test.low <= test.high else "") + "."
        yield Finding("constant-condition", message, remedy, line=test.node.lineno, severity="warning")


# Screens.


def _alignment_screen(run: DryRun) -> Finding | None:
    return _misranked_pairs(run) if run.split.solved and (alignment(run.bank) or 0.0) < 0 else None


def _preference_screen(run: DryRun) -> Finding | None:
    """CARD's trajectory preference evaluation: by mean reward per step, 80% of successes must beat every failure."""
    good, poor = ([each for each in side if each.natural] for side in (run.split.good, run.split.poor))
    if not (run.split.solved and good and poor):
        return None
    failure = max(poor, key=lambda each: each.rewards.mean())
    share = np.mean([each.rewards.mean() > failure.rewards.mean() for each in good])
    if share >= PREFERENCE_SHARE:
        return None
    success = min(good, key=lambda each: each.rewards.mean())
    message = (
        f"By reward per step, only {share:.0%} of successes beat the best failure, and {PREFERENCE_SHARE:.0%} must. "
        f"At {number(failure.rewards.mean())} a step: {failure}; at {number(success.rewards.mean())}: {success}."
    )
    term = max(failure.terms, key=lambda name: failure.terms[name].mean() - success.terms[name].mean())
    return Finding("misranks", message, f"Pay more for success, or less through `{term}`.", term, severity="warning")


# Each is given the `DryRun`, and gives the errors that it finds. They run in order, and the first to find any is the
# last. An error that shows in the text alone belongs in `reward.static_checks`.
ERROR_CHECKS: list[Callable[[DryRun], Iterable[Finding]]] = [_unknown_fields, _too_slow, _cross_env]

# Each is given the `DryRun` of a reward that has no errors. It gives findings with `severity="warning"`, or
# `NotChecked` where the bank cannot tell. All run, and their findings are shown in this order.
WARNING_CHECKS: list[Callable[[DryRun], Iterable[Finding | NotChecked]]] = [
    check_incentives,
    _misranks,
    _dominant_term,
    _dead_terms,
    _constant_conditions,
]

# Those of them that need no code, and so serve for the env's own reward too.
RECORDED_CHECKS: list[Callable[[ScoredBank], Iterable[Finding | NotChecked]]] = [
    check_incentives,
    _misranks,
    _dominant_term,
]

# By the value of `critic.screen`. Each is given the `DryRun`, and returns why the reward is not worth training, if so.
SCREENS: dict[str, Callable[[DryRun], Finding | None]] = {
    "alignment": _alignment_screen,
    "preference": _preference_screen,
}
