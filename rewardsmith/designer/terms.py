"""The terms that `builtin` may use, and the code for a choice of them."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ..core.description import Description
from .signals import Signal


@dataclass(frozen=True)
class Term:
    """`expr` is scaled so that a weight of 1 earns about 1 in a good episode. `lines` run before it."""

    expr: str
    signal: Signal | None = None
    lines: tuple[str, ...] = ()
    memory: str | None = None


def term_library(env: Description, signals: Sequence[Signal], endure: bool) -> dict[str, Term]:
    measure = env.task.measure
    terms = {"alive": Term("~s.terminated / SPAN"), "time": Term("-1.0 / SPAN")}
    terms["ended"] = Term("-1.0 * (s.terminated & ~s.success)" if measure.success else "-1.0 * s.terminated")
    if measure.success:
        terms["success"] = Term("s.success * np.where(s.terminated, 1.0, 1.0 / SPAN)")
    if (fail := env.measures.get("fail")) and "def " not in fail and "#" not in fail:
        terms["fail"] = Term(f"-1.0 * ({' '.join(fail.split())}) * np.where(s.terminated, 1.0, 5.0 / SPAN)")
    for signal in signals:
        name, now = signal.name, _call(signal, "s")
        # A running cost makes finishing attractive, and a running income makes lasting attractive.
        terms[f"{name}_level"] = Term(f"{now} / SPAN" if endure else f"({now} - 1.0) / SPAN", signal)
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
