"""The designers that need no language model: weighted terms, or signals in order of importance.

A worker first takes signals from the task's measures and fields, and rates them on stored episodes. Each signal then
gives a few terms, from which the designers write rewards.
"""

import ast
import itertools
import random
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ..data import episodes as store
from ..data.description import COMMON_FIELDS, Description
from ..data.episodes import Episode, TransitionBuffer
from ..errors import RewardFault
from ..reward.constants import constants
from ..reward.sandbox import guarded_expression
from ..reward.source import names_read
from ..reward.static_checks import vet
from ..runs.layout import EPISODES
from ..status import heartbeat
from ..task.field import identifier
from ..workers.job import Context, job
from .protocol import Brief, Designer, Draft

MOST_FIELD_SIGNALS = 6
_MOST_TRIED = 600
_MOST_STEPS = 20_000
_RATED_ON = ("random", "explored", "held", "quick end", "late end")

Weights = dict[str, float]


@dataclass(frozen=True)
class Signal:
    """An expression for which higher is better. `kind` is `score`, `goal`, `safety` or `field`."""

    name: str
    kind: str
    expr: str
    low: float
    high: float


@dataclass(frozen=True)
class Signals:
    """`endure` says that longer episodes are the better ones, and `risky` that an episode can end badly."""

    signals: list[Signal]
    endure: bool
    risky: bool


@job("driver")
def find_signals(context: Context, env: Description) -> Signals:
    """Rate the measures and the fields on the episodes of the bank, whose folders are the inputs."""
    stored = (episode for path in context.inputs.values() for episode in store.load(path / EPISODES))
    episodes = [episode for episode in stored if episode.source in _RATED_ON]
    buffer = TransitionBuffer(episodes, env.names)
    steps = np.arange(0, len(buffer.rows), 1 + len(buffer.rows) // _MOST_STEPS)
    s, prev = buffer.states(steps)
    targets = _step_values(episodes)[steps]

    def rate(name: str, kind: str, expr: str) -> tuple[float, Signal] | None:
        heartbeat()
        try:
            # Only the fields' signals are written here. The others come from measures, which a model may draft.
            ours = kind == "field"
            values = eval(expr, {"np": np, "s": s}) if ours else guarded_expression(expr, env.names)(s, prev)
        except RewardFault:
            return None
        values = np.asarray(values, float)
        if values.shape != targets.shape or not np.isfinite(values).all():
            return None
        low, high = (float(f"{end:.3g}") for end in (values.min(), values.max()))
        if low == high and kind == "field":
            return None
        return _correlation(values, targets), Signal(name, kind, expr, low, high if high > low else low + 1)

    signals = [rated[1] for found in _from_measures(env) if (rated := rate(*found))]
    tried = itertools.islice(_from_fields(env), _MOST_TRIED)
    ranked = sorted(filter(None, (rate(name, "field", expr) for name, expr in tried)), key=lambda rated: -rated[0])
    signals += [signal for _, signal in ranked[:MOST_FIELD_SIGNALS]]
    lengths = np.array([len(episode) for episode in episodes], float)
    endure = _correlation(lengths, _ranks(episodes)) > 0.3 and not any(_wins_by_ending(e) for e in episodes)
    risky = any(episode.outcome.terminated and not episode.outcome.success for episode in episodes)
    # A mean score alone asks for something to be kept up, and a running cost would pay for ending instead.
    endure = endure or (not env.task.measure.success and env.task.measure.score_by == "mean")
    return Signals(signals, bool(endure), risky)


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
    fields = [entry.field for entry in env.fields if entry.field.name not in COMMON_FIELDS]
    points = [field for field in fields if field.shape in ((2,), (3,)) and field.dtype != "bool"]
    pairs = [(a.name, b.name) for a, b in itertools.combinations(points, 2) if a.shape == b.shape]
    for a, b in pairs[: _MOST_TRIED // 3]:
        yield f"{a}_near_{b}", f"-np.linalg.norm(s.{a} - s.{b}, axis=-1)"
    for field in fields:
        entries = [] if field.shape else [(field.name, f"s.{field.name}")]
        if len(field.shape) == 1:
            entries = [(f"{field.name}_{i}", f"s.{field.name}[:, {i}]") for i in range(field.shape[0])]
        for name, value in entries:
            name = identifier(name).lower()
            yield from ((f"high_{name}", f"1.0 * {value}"), (f"low_{name}", f"-1.0 * {value}"))
            if field.dtype == "float64":
                yield from ((f"large_{name}", f"np.abs({value})"), (f"small_{name}", f"-np.abs({value})"))


def _step_values(episodes: Sequence[Episode]) -> np.ndarray:
    """How good the state at each step was: high shortly before success, low shortly before a bad end."""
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


@dataclass(frozen=True)
class Term:
    """`expr` is scaled so that a weight of 1 earns about 1 in a good episode. `lines` run before it."""

    expr: str
    signal: Signal | None = None
    lines: tuple[str, ...] = ()
    memory: str | None = None


def term_library(env: Description, found: Signals) -> dict[str, Term]:
    measure = env.task.measure
    terms = {"alive": Term("~s.terminated / SPAN"), "time": Term("-1.0 / SPAN")}
    if found.risky:
        terms["ended"] = Term("-1.0 * (s.terminated & ~s.success)" if measure.success else "-1.0 * s.terminated")
    if measure.success:
        terms["success"] = Term("s.success * np.where(s.terminated, 1.0, 1.0 / SPAN)")
    if (fail := env.measures.get("fail")) and "def " not in fail and "#" not in fail:
        terms["fail"] = Term(f"-1.0 * ({' '.join(fail.split())}) * np.where(s.terminated, 1.0, 5.0 / SPAN)")
    for signal in found.signals:
        name, now = signal.name, _call(signal, "s")
        # A running cost makes finishing attractive, and a running bonus makes lasting attractive.
        terms[f"{name}_level"] = Term(f"{now} / SPAN" if found.endure else f"({now} - 1.0) / SPAN", signal)
        if signal.kind == "score" and measure.score_by == "sum":
            zero = -signal.low / (signal.high - signal.low)
            terms["score_sum"] = Term(f"({now} - {zero:.4g}) / SPAN".replace("- -", "+ "), signal)
        if not _reads_prev(signal):
            terms[f"{name}_gain"] = Term(f"({now} - {_call(signal, 'prev')})", signal)
            best = f"best_{name}"
            lines = (
                f"{best} = np.maximum(mem.{best}, {_call(signal, 'prev')})",
                f"mem.{best} = np.maximum({best}, {now})",
            )
            terms[f"{name}_record"] = Term(f"(mem.{best} - {best})", signal, lines, best)
    return terms


def faithful_term(env: Description) -> str:
    """The term whose sum over an episode is the score itself, or comes nearest to it."""
    shapes = {"sum": "score_sum", "last": "score_gain", "max": "score_record"}
    return shapes.get(env.task.measure.score_by, "score_level")


def write_reward(weights: Mapping[str, float | None], library: Mapping[str, Term], env: Description) -> str:
    """The terms come in the order of `weights`. One whose weight is None gets no constant."""
    chosen = {name: library[name] for name in weights}
    head = [f"{name.upper()} = {float(f'{weight:.2g}')}" for name, weight in weights.items() if weight is not None]
    weighted = {name: f"{name.upper()} * {_factor(t.expr)}" if weights[name] else t.expr for name, t in chosen.items()}
    if any("SPAN" in term.expr for term in chosen.values()):
        head.append(f"SPAN = {_span(env)}  # steps over which a running term adds up to its weight")
    if memory := [f'"{term.memory}": -np.inf' for term in chosen.values() if term.memory]:
        head.append(f"MEMORY = {{{', '.join(memory)}}}")
    helpers = [_helper(signal) for signal in dict.fromkeys(term.signal for term in chosen.values() if term.signal)]
    body = [f"    {line}" for term in chosen.values() for line in term.lines]
    body += [
        "    return {",
        *(f'        "{name}": {expr},' for name, expr in weighted.items()),
        "    }",
    ]
    blocks = [
        "\n".join(["import numpy as np\n", *head]).strip(),
        *helpers,
        "\n".join(["def reward(s, prev, mem):", *body]),
    ]
    return "\n\n\n".join(blocks) + "\n"


def _factor(expr: str) -> str:
    return expr if expr[0] != "-" else f"({expr})"


def _span(env: Description) -> int:
    horizon, gamma = env.task.horizon or 1, env.task.train.gamma
    return horizon if gamma == 1 else max(1, min(horizon, round(1 / (1 - gamma))))


def _reads_prev(signal: Signal) -> bool:
    return re.search(r"\bprev\b", signal.expr) is not None


def _call(signal: Signal, state: str) -> str:
    return f"{signal.name}(s, prev)" if _reads_prev(signal) else f"{signal.name}({state})"


def _helper(signal: Signal) -> str:
    # Past its threshold, a test of success has nothing more to give.
    value = f"np.minimum({signal.expr}, 0.0)" if signal.kind == "goal" else f"({signal.expr})"
    shifted = f"{value} - {signal.low}".replace("- -", "+ ")
    return (
        f"def {_call(signal, 's')}:\n"
        '    """About 0 at the worst that was seen before training, and 1 at the best."""\n'
        f"    return ({shifted}) / {signal.high - signal.low:.4g}"
    )


class BuiltinDesigner(Designer):
    """Starts from a few plain designs, and then mutates and crosses the weights of its parents."""

    def __init__(self, env: Description, found: Signals) -> None:
        self._env, self._endure = env, found.endure
        self._library = term_library(env, found)
        self._fields = [signal.name for signal in found.signals if signal.kind == "field"]
        self._guides = [signal.name for signal in found.signals if signal.kind in ("score", "goal")] or self._fields[:1]

    def propose(self, brief: Brief) -> Draft:
        weights = self._design(brief, random.Random(f"{self._env.task.search.seed} {brief.id}"))
        weights = dict(sorted(weights.items()))
        idea = f"A weighted sum of {', '.join(weights)}."
        return Draft(write_reward(weights, self._library, self._env), idea, final=True)

    def _design(self, brief: Brief, rng: random.Random) -> Weights:
        parents = list(filter(None, (self._weights_of(parent.code) for parent in brief.parents)))
        if not parents or brief.move == "fresh":
            if brief.round == 1 and brief.slot < len(plain := self._plain_designs()):
                return plain[brief.slot]
            return _jitter(self._grow(self._grow(rng.choice(self._plain_designs()), rng), rng), rng)
        # A method that names no move leaves the choice to us.
        move = brief.move if brief.move in ("retune", "cross", "restructure") else rng.choice(["retune", "restructure"])
        if move == "retune":
            return _jitter(parents[0], rng)
        if move == "cross":
            names = sorted({name for parent in parents for name in parent})
            return _jitter({name: rng.choice([p[name] for p in parents if name in p]) for name in names}, rng, 0.3)
        kept = dict(parents[0])
        if shaping := [name for name in kept if name != "success" and len(kept) > 2 and rng.random() < 0.5]:
            del kept[rng.choice(shaping)]
        return self._grow(kept, rng)

    def _plain_designs(self) -> list[Weights]:
        """The first things that a person would try."""
        endings = {"success": 2.0, "ended": 1.0 if self._env.task.measure.success or self._endure else 0.0}
        endings["alive" if self._endure else "fail"] = 0.5
        gains = {f"{name}_gain": 1.0 for name in self._guides}
        levels = {f"{name}_level": 1.0 for name in self._guides}
        faithful = {faithful_term(self._env): 2.0}
        goals = {name: weight for name, weight in gains.items() if not name.startswith("score")}
        designs = [
            {**endings, **goals, **faithful} if faithful.keys() & self._library.keys() else {**endings, **gains},
            {**endings, **levels, **{f"{name}_level": 1.0 for name in self._fields[:2]}, "ended": 3 * endings["ended"]},
            {**endings, **gains, **levels, "ended": 2 * endings["ended"]},
            {**endings, **{f"{name}_record": 1.0 for name in self._guides + self._fields[:3]}},
        ]
        known = [{name: w for name, w in design.items() if w and name in self._library} for design in designs]
        return [design or {"alive": 1.0} for design in known]

    def _grow(self, weights: Weights, rng: random.Random) -> Weights:
        unused = [name for name in self._library if name not in weights]
        return {**weights, rng.choice(unused): rng.lognormvariate(0, 1)} if unused else _jitter(weights, rng)

    def _weights_of(self, code: str) -> Weights:
        named = constants(code)
        return {name: named[name.upper()] for name in self._library if name.upper() in named}


def _jitter(weights: Weights, rng: random.Random, spread: float = 0.8) -> Weights:
    return {name: weight * rng.lognormvariate(0, spread) for name, weight in weights.items()}


class RankingDesigner(Designer):
    """The first candidate has all the signals. Each later one drops another of the least important."""

    def __init__(self, env: Description, found: Signals) -> None:
        self._env = env
        given = [f"({' '.join(expr.split())})" for expr in env.task.parts.signals]
        self._ranked = {f"signal_{place}": Term(expr) for place, expr in enumerate(given, 1)}
        if not given:
            library = term_library(env, found)
            guides = [f"{s.name}_gain" for kind in ("goal", "field") for s in found.signals if s.kind == kind]
            graded = next((name for name in (faithful_term(env), *guides) if name in library), "alive")
            names = ["success", "fail" if "fail" in library else "ended", graded]
            self._ranked = {name: library[name] for name in names if name in library}

    def propose(self, brief: Brief) -> Draft:
        earlier = (brief.round - 1) * self._env.task.search.candidates + brief.slot
        names = list(self._ranked)[: max(len(self._ranked) - earlier, 1)]
        code = write_reward(dict.fromkeys(names), self._ranked, self._env)
        return Draft(code, f"Signals, most important first: {', '.join(names)}.", final=True)
