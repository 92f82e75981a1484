"""Proposing new values for a reward's constants with Optuna, and no language model."""

import ast
import math
from collections.abc import Callable, Sequence

from ..data.metrics import Result, number
from ..envs.seeding import derive_seeds
from ..reward.constants import constants, with_constants
from ..reward.source import parse
from ..stats.ranking import rank
from .protocol import Brief, Designer, Draft

# How many times larger or smaller a constant may become. A threshold has a meaning of its own, so it moves less.
WEIGHT_REACH, THRESHOLD_REACH = 100.0, 2.0
RANDOM_TRIALS = 4

# Some code, and how it did. A reward that broke has no result.
Trial = tuple[str, Result | None]


def ranges(source: str) -> dict[str, tuple[float, float]]:
    """The least and greatest size of each constant worth tuning. Signs stay, and so do zeros, counts and indices."""
    tree = parse(source)
    parent_of = {child: node for node in ast.walk(tree) for child in ast.iter_child_nodes(node)}
    uses: dict[str, set[str]] = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
            uses.setdefault(node.id, set()).add(_role(node, parent_of))
    found = {}
    for name, value in constants(source).items():
        if value and name in uses and "count" not in uses[name]:
            reach = WEIGHT_REACH if uses[name] == {"weight"} else THRESHOLD_REACH
            found[name] = abs(value) / reach, abs(value) * reach
    return found


def _role(node: ast.AST, parent_of: dict[ast.AST, ast.AST]) -> str:
    match parent := parent_of[node]:
        case ast.UnaryOp() | ast.Tuple():
            return _role(parent, parent_of)
        case ast.Subscript() | ast.Slice() | ast.BinOp(op=ast.Pow() | ast.Mod() | ast.FloorDiv()):
            return "count"
        case ast.Call(ast.Name("range") | ast.Attribute(attr="zeros" | "ones" | "full" | "arange" | "reshape")):
            return "count"
        case ast.BinOp(op=ast.Mult()) | ast.Dict() | ast.Call(ast.Attribute(attr="where")):
            return "threshold" if _is_inside_a_function(parent, parent_of) else "weight"
    return "threshold"


def _is_inside_a_function(node: ast.AST, parent_of: dict[ast.AST, ast.AST]) -> bool:
    """As in `d < 2 * RADIUS` or `np.exp(-RATE * d)`, where a factor sets a scale and not a weight."""
    match parent := parent_of.get(node):
        case None:
            return False
        case ast.Compare() | ast.Call(ast.Attribute(attr="exp" | "tanh" | "clip" | "minimum" | "maximum")):
            return True
    return _is_inside_a_function(parent, parent_of)


def suggest_constants(source: str, tried: Sequence[Trial], count: int, seed: int) -> list[str]:
    """`count` variants of `source`. They depend only on the arguments, so a resumed run asks for the same ones."""
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    spans, original = ranges(source), constants(source)
    space: dict[str, optuna.distributions.BaseDistribution] = {
        name: optuna.distributions.FloatDistribution(*span, log=True) for name, span in spans.items()
    }
    sampler = optuna.samplers.TPESampler(
        n_startup_trials=RANDOM_TRIALS, constant_liar=True, seed=derive_seeds(1, seed, "tune", len(tried))[0]
    )
    study = optuna.create_study(direction="maximize", sampler=sampler)
    # TPE only asks which trials are the better ones, so a place in the ranking serves as the objective.
    places = {code: place for place, code in enumerate(rank({code: result for code, result in tried if result}))}
    for code, _ in tried:
        if (values := constants(code)).keys() == original.keys():
            sizes = {name: min(max(abs(values[name]), low), high) for name, (low, high) in spans.items()}
            study.add_trial(
                optuna.create_trial(params=sizes, distributions=space, value=-places.get(code, len(places)))
            )
    variants = []
    for _ in range(count):
        sizes = study.ask(space).params
        values = {name: math.copysign(float(f"{size:.3g}"), original[name]) for name, size in sizes.items()}
        variants.append(with_constants(source, values))
    return variants


def describe_tuning(source: str, variant: str) -> str:
    old, new = constants(source), constants(variant)
    changes = [f"{name} {number(old[name])} to {number(new[name])}" for name in old if new[name] != old[name]]
    return f"Tuned: {', '.join(changes)}." if changes else "The constants as they were."


class TunerDesigner(Designer):
    """Every candidate is a trial of the constants in `source`. `trials` gives those of the rounds that are over."""

    def __init__(self, source: str, trials: Callable[[], list[Trial]], seed: int) -> None:
        self._source, self._trials, self._seed = source, trials, seed

    def propose(self, brief: Brief) -> Draft:
        """The variant in the brief's slot. Those before it are drawn too, since each steers the next away from it."""
        tried = self._trials()
        untried = [] if any(code == self._source for code, _ in tried) else [self._source]
        variants = untried + suggest_constants(self._source, tried, brief.slot + 1 - len(untried), self._seed)
        return Draft(variants[-1], describe_tuning(self._source, variants[-1]), final=True)
