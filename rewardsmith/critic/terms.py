"""Warnings about single terms and comparisons."""

from collections.abc import Iterator, Sequence

import numpy as np

from ..core.findings import Finding
from ..core.wording import number
from .conditions import Watched
from .flow import Flow
from .valued import Contrast, Valued, direct

# Untrained play covers these fields' whole range, so what never happens in them there never will.
_COVERED = {"action", "horizon", "dt"}
_RANDOM_SHARE, _GOOD_SHARE = 0.9, 0.6

Outcome = Finding | tuple[str, str]


def dead_terms(bank: Sequence[Valued], flow: Flow, unseen: str | None) -> Iterator[Outcome]:
    """`unseen` names what the bank lacks, in which a term might yet come alive."""
    steps = sum(len(valued.episode) for valued in bank)
    for name in bank[0].paid:
        if (fields := flow.of_term(name)) and not any(valued.paid[name].any() for valued in bank):
            if unseen and not fields <= _COVERED:
                yield "dead-term", f"`{name}` was always 0, but {unseen}."
            else:
                message = (
                    f"`{name}` is 0 at all {steps:,} steps of {len(bank)} varied episodes. It reads {_listed(fields)}."
                )
                remedy = "Set its threshold within the range of those fields, or remove it."
                yield Finding("dead-term", message, remedy, name, severity="warning")


def constant_conditions(constant: Sequence[Watched], flow: Flow, unseen: str | None) -> Iterator[Outcome]:
    for watched in constant:
        if not (fields := flow.of(watched.node)) or fields <= {"horizon", "dt"}:
            continue
        said = f"`{watched.text}` was always {'true' if True in watched.outcomes else 'false'}"
        if unseen and not (fields <= _COVERED or (watched.exact and watched.low < watched.high)):
            yield "constant-condition", f"{said}, but {unseen}."
            continue
        span = f": the values compared ran from {number(watched.low)} to {number(watched.high)}"
        remedy = "Compare floats within a tolerance." if watched.exact else "Move the threshold into that range."
        message = said + (span if watched.low <= watched.high else "") + "."
        yield Finding("constant-condition", message, remedy, line=watched.node.lineno, severity="warning")


def dominant_term(bank: Sequence[Valued], whole: Contrast, flow: Flow) -> Iterator[Outcome]:
    """One term is nearly all of the reward, and does not itself favour good play over doing nothing."""
    random = _shares([valued for valued in bank if valued.episode.source == "random"])
    name = max(random, key=lambda name: random[name])
    if len(random) < 2 or random[name] < _RANDOM_SHARE:
        return
    message = f"`{name}` is {random[name]:.1%} of the reward's size in random play"
    idle = [valued for valued in bank if valued.episode.source in ("idle", "standing")]
    if whole.good and idle:
        good = direct(whole.good)
        earned, passive = (max(valued.parts[name] for valued in side) for side in (good, idle))
        if _shares(good)[name] < _GOOD_SHARE or earned > passive + 0.05 * abs(passive):
            return
        message += (
            f" and {_shares(good)[name]:.1%} in the best play, where it earns {number(earned)} against "
            f"{number(passive)} for doing nothing"
        )
    elif not flow.of_term(name) <= _COVERED:
        yield "dominant-term", f"{message}, but no stored episode shows whether it carries the goal."
        return
    remedy = f"Scale `{name}` down until the terms that carry the goal are the larger."
    yield Finding("dominant-term", message + ".", remedy, name, severity="warning")


def _shares(episodes: Sequence[Valued]) -> dict[str, float]:
    sizes = {name: sum(float(np.abs(v.paid[name]).sum()) for v in episodes) for name in episodes[0].paid}
    return {name: size / (sum(sizes.values()) or 1.0) for name, size in sizes.items()}


def _listed(fields: set[str]) -> str:
    return ", ".join(f"`{name}`" for name in sorted(fields)[:6]) + (" and more" if len(fields) > 6 else "")
