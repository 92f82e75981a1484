"""What `builtin` builds rewards from: quantities taken from the measures and fields, rated on stored episodes."""

import ast
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from ..data import episodes as store
from ..data.description import Description
from ..data.episodes import Episode, Tape
from ..errors import RewardFault
from ..reward.sandbox import guarded_expression
from ..reward.source import names_read
from ..reward.static_checks import vet
from ..runs.layout import EPISODES
from ..task.settings import identifier
from ..workers.job import Context, job

MOST_FIELD_SIGNALS = 6
_MOST_TRIED = 600
_MOST_STEPS = 20_000
_BOOKKEEPING = {"action", "step", "horizon", "dt", "terminated", "truncated", "success"}


@dataclass(frozen=True)
class Signal:
    """An expression for which higher is better. `kind` is `score`, `goal`, `safety` or `field`."""

    name: str
    kind: str
    expr: str
    low: float
    high: float


@job("driver")
def find_signals(context: Context, env: Description) -> dict[str, Any]:
    """A worker's job. Also says whether longer episodes are the better ones, and whether any ends badly."""
    episodes = [episode for path in context.inputs.values() for episode in store.load(path / EPISODES)]
    episodes = [
        episode for episode in episodes if episode.source in ("random", "explored", "held", "quick end", "late end")
    ]
    tape = Tape(episodes, env.names)
    steps = np.arange(0, len(tape.rows), 1 + len(tape.rows) // _MOST_STEPS)
    s, prev = tape.states(steps)
    promise = _promise(episodes)[steps]

    def rate(name: str, kind: str, expr: str) -> tuple[float, Signal] | None:
        context.beat()
        try:
            with np.errstate(all="ignore"):
                # Only the fields' signals are written here. The others come from measures, which a model may draft.
                ours = kind == "field"
                values = eval(expr, {"np": np, "s": s}) if ours else guarded_expression(expr, env.names)(s, prev)
        except RewardFault:
            return None
        values = np.asarray(values, float)
        if values.shape != promise.shape or not np.isfinite(values).all():
            return None
        low, high = (float(f"{end:.3g}") for end in (values.min(), values.max()))
        if low == high and kind == "field":
            return None
        return _correlation(values, promise), Signal(name, kind, expr, low, high if high > low else low + 1)

    signals = [rated[1] for found in _from_measures(env) if (rated := rate(*found))]
    tried = itertools.islice(_from_fields(env), _MOST_TRIED)
    ranked = sorted(filter(None, (rate(name, "field", expr) for name, expr in tried)), key=lambda rated: -rated[0])
    signals += [signal for _, signal in ranked[:MOST_FIELD_SIGNALS]]
    lengths = np.array([len(episode) for episode in episodes], float)
    endure = _correlation(lengths, _ranks(episodes)) > 0.3 and not any(_wins_by_ending(e) for e in episodes)
    risky = any(episode.outcome.terminated and not episode.outcome.success for episode in episodes)
    # A mean score alone asks for something to be kept up, and a running cost would pay for ending instead.
    endure = endure or (not env.task.measure.success and env.task.measure.score_by == "mean")
    return {"signals": [asdict(signal) for signal in signals], "endure": bool(endure), "risky": risky}


def _wins_by_ending(episode: Episode) -> bool:
    return bool(episode.outcome.success and episode.outcome.terminated and episode.rows["success"][:-1].sum() == 0)


def _from_measures(env: Description) -> Iterator[tuple[str, str, str]]:
    """The score, and the margin of each comparison in the tests of success and failure."""
    for name, code in env.measures.items():
        if not code or "def " in code or vet(f"def reward(s, prev):\n    return ({code}\n)", env.names):
            continue
        tree = ast.parse(f"({code}\n)", mode="eval")
        if name == "score":
            yield "score", "score", ast.unparse(tree)
            continue
        for count, margin in enumerate(_margins(tree.body, name == "success", env), 1):
            kind = "goal" if name == "success" else "safety"
            yield f"{kind}_{count}", kind, margin


def _margins(node: ast.expr, wanted: bool, env: Description) -> Iterator[str]:
    """Expressions that rise as the test `node` comes nearer to being `wanted`."""
    match node:
        case ast.BinOp(left, ast.BitAnd() | ast.BitOr() | ast.Mult(), right):
            yield from _margins(left, wanted, env)
            yield from _margins(right, wanted, env)
        case ast.UnaryOp(ast.Invert(), operand):
            yield from _margins(operand, not wanted, env)
        case ast.Call(ast.Attribute(attr="logical_and" | "logical_or"), arguments):
            for argument in arguments:
                yield from _margins(argument, wanted, env)
        case ast.Compare(left, [ast.Lt() | ast.LtE() | ast.Gt() | ast.GtE() as operator], [right]):
            above, below = (left, right) if isinstance(operator, ast.Gt | ast.GtE) == wanted else (right, left)
            yield ast.unparse(ast.BinOp(above, ast.Sub(), below))
        case ast.Compare(left, [ast.Eq()], [right]) if wanted:
            yield f"-np.abs(1.0 * {ast.unparse(ast.BinOp(left, ast.Sub(), right))})"
        case ast.Attribute(ast.Name("s"), name) if name in env.task.fields and (expr := env.task.fields[name].expr):
            if (names_read(f"({expr}\n)") or set()).isdisjoint(env.task.fields.keys() - set(env.names)):
                yield from _margins(ast.parse(f"({expr}\n)", mode="eval").body, wanted, env)


def _from_fields(env: Description) -> Iterator[tuple[str, str]]:
    fields = [entry.field for entry in env.fields if entry.field.name not in _BOOKKEEPING]
    points = [field for field in fields if field.shape in ((2,), (3,)) and field.dtype != "bool"]
    pairs = [(a.name, b.name) for a, b in itertools.combinations(points, 2) if a.shape == b.shape]
    for a, b in pairs[: _MOST_TRIED // 3]:
        yield f"{a}_near_{b}", f"-np.linalg.norm(s.{a} - s.{b}, axis=-1)"
    for field in fields:
        entries = [(f"{field.name}_{i}", f"s.{field.name}[:, {i}]") for size in field.shape[:1] for i in range(size)]
        for name, value in (
            entries if len(field.shape) == 1 else [] if field.shape else [(field.name, f"s.{field.name}")]
        ):
            name = identifier(name).lower()
            yield from ((f"high_{name}", f"1.0 * {value}"), (f"low_{name}", f"-1.0 * {value}"))
            if field.dtype == "float64":
                yield from ((f"large_{name}", f"np.abs({value})"), (f"small_{name}", f"-np.abs({value})"))


def _promise(episodes: Sequence[Episode]) -> np.ndarray:
    """For each step, how good a place it was: high shortly before success, low shortly before a bad end."""
    parts = []
    for episode, rank in zip(episodes, _ranks(episodes), strict=True):
        steps, outcome = np.arange(len(episode)), episode.outcome
        value = np.full(len(episode), 0.3 * rank)
        if outcome.success:
            value += 0.95 ** np.maximum(np.argmax(episode.rows["success"][1:]) - steps, 0)
        elif outcome.terminated and outcome.success is not None:
            value -= 0.3 * 0.9 ** steps[::-1]
        parts.append(value)
    return np.concatenate(parts)


def _ranks(episodes: Sequence[Episode]) -> np.ndarray:
    """From 0 for the worst episode by the measures to 1 for the best."""
    merits = [episode.outcome.merit for episode in episodes]
    place = {merit: index for index, merit in enumerate(sorted(set(merits)))}
    return np.array([place[merit] for merit in merits]) / max(len(place) - 1, 1)


def _correlation(a: np.ndarray, b: np.ndarray) -> float:
    return float(np.corrcoef(a, b)[0, 1]) if np.ptp(a) and np.ptp(b) else 0.0
