"""The checks that refuse a reward: misspelt fields, slow code, and envs that depend on one another."""

import ast
import time
from collections.abc import Callable, Collection, Iterator, Sequence

import numpy as np

from ..data.episodes import Episode, Tape, rescore
from ..data.metrics import number
from ..errors import Finding, RewardFault
from ..reward.program import Terms
from ..reward.sandbox import GuardedReward, unknown_field

# At this cost for a batch, the reward would take some twenty times as long as the rest of training.
SLOW_SECONDS = 0.025
_BATCH = 31


def unknown_fields(tree: ast.Module, fields: Collection[str]) -> list[Finding]:
    """Attributes of `s` and `prev` that are no fields, followed into the helpers that are given either."""
    defined = [node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)]
    names = [function.name for function in defined]
    functions = {function.name: function for function in defined if names.count(function.name) == 1}
    entry = [node for node in tree.body if isinstance(node, ast.FunctionDef) and node.name == "reward"][-1]
    waiting = [(entry, name) for name in _parameters(entry)[:2]]
    seen = set(waiting)
    found: dict[str, int] = {}
    while waiting:
        function, name = waiting.pop()
        for node in _in_scope(function, name):
            match node:
                case ast.Attribute(ast.Name(owner), field, ast.Load()) if owner == name and field not in fields:
                    found[field] = min(found.get(field, node.lineno), node.lineno)
                case ast.Call(ast.Name(called), arguments) if called in functions:
                    pairs = zip(_parameters(functions[called]), arguments, strict=False)
                    passed = {(functions[called], p) for p, a in pairs if isinstance(a, ast.Name) and a.id == name}
                    waiting += passed - seen
                    seen |= passed
    # Code that asks first may name a field that is not there.
    asked = (
        {node.value for node in ast.walk(tree) if isinstance(node, ast.Constant)} if "hasattr" in ast.dump(tree) else ()
    )
    return [unknown_field(name, fields, line) for name, line in sorted(found.items()) if name not in asked]


def _parameters(function: ast.FunctionDef | ast.Lambda) -> list[str]:
    return [argument.arg for argument in (*function.args.posonlyargs, *function.args.args)]


def _in_scope(function: ast.FunctionDef, name: str) -> Iterator[ast.AST]:
    """The nodes in which `name` is surely still the function's parameter."""
    if any(isinstance(n, ast.Name) and n.id == name and isinstance(n.ctx, ast.Store) for n in ast.walk(function)):
        return
    waiting: list[ast.AST] = list(function.body)
    while waiting:
        node = waiting.pop()
        if not (isinstance(node, ast.FunctionDef | ast.Lambda) and name in _parameters(node)):
            yield node
            waiting += ast.iter_child_nodes(node)


def require_speed(reward: GuardedReward, episodes: Sequence[Episode]) -> None:
    tape = Tape(episodes[:_BATCH], reward.reads)
    s, prev = tape.states(np.resize(tape.starts, _BATCH))
    seconds = []
    for _ in range(3):
        began = time.process_time()
        reward.terms(s, prev, reward.memory(_BATCH))
        seconds.append(time.process_time() - began)
    if min(seconds) > SLOW_SECONDS:
        message = f"One call takes over {SLOW_SECONDS * 1000:.0f} ms, far longer than a step of training."
        raise RewardFault(
            Finding("timeout", message, "Replace loops with array operations.", line=reward.line_of(None))
        )


def require_independence(
    reward: GuardedReward, episodes: Sequence[Episode], paid: Sequence[Terms], beat: Callable[[], None]
) -> None:
    """A step must earn the same in other company, and alone as it is in an export."""
    for index in _one_of_each_kind(episodes):
        for steps, again in _replays(reward, episodes[index], beat):
            for name in dict.fromkeys((*paid[index], *again)):
                zero = np.zeros(len(episodes[index]))
                first, second = paid[index].get(name, zero)[steps], again.get(name, zero[steps])
                differs = ~np.isclose(first, second, rtol=1e-5, atol=1e-9)
                if differs.any():
                    message = (
                        f"For the same step of the same env, `{name}` is {number(first[differs][0])} in one batch "
                        f"and {number(second[differs][0])} in another."
                    )
                    remedy = "Give each sum, mean, max and norm `axis=-1`, and keep what must last in `mem` only."
                    raise RewardFault(Finding("cross-env", message, remedy, name, reward.line_of(name)))


def _one_of_each_kind(episodes: Sequence[Episode]) -> list[int]:
    kinds: dict[tuple[str, str], int] = {}
    for index, episode in enumerate(episodes):
        kinds.setdefault((episode.outcome.ending, episode.source), index)
    by_ending = {ending: index for (ending, _), index in reversed(kinds.items())}
    return list(dict.fromkeys([*by_ending.values(), *kinds.values()]))[:8]


def _replays(reward: GuardedReward, episode: Episode, beat: Callable[[], None]) -> Iterator[tuple[np.ndarray, Terms]]:
    yield np.arange(len(episode)), rescore(reward, [episode], reward.reads, beat)[0]
    if not reward.remembers:
        tape = Tape([episode], reward.reads)
        for step in np.unique(np.linspace(0, len(episode) - 1, 8).astype(int))[:, None]:
            yield step, reward.terms(*tape.states(step), reward.memory(1))
