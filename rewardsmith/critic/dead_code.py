"""Parts of a reward that never make a difference: terms that are always 0, and comparisons that never change."""

from collections.abc import Iterator

from ..data.metrics import number
from ..errors import Finding
from .dry_run import DryRun, NotChecked

# Untrained play covers these fields' whole range, so what never happens in them there never will.
COVERED = {"action", "horizon", "dt"}


def dead_terms(run: DryRun) -> Iterator[Finding | NotChecked]:
    bank, steps = run.bank, sum(map(len, run.episodes))
    for name in bank[0].terms:
        if not (fields := run.dataflow.of_term(name)) or any(each.terms[name].any() for each in bank):
            continue
        if _unseen(run) and not fields <= COVERED:
            yield NotChecked("dead-term", f"`{name}` was always 0, but {_unseen(run)}.")
            continue
        reads = ", ".join(f"`{field}`" for field in sorted(fields)[:6]) + (" and more" if len(fields) > 6 else "")
        message = f"`{name}` is 0 at all {steps:,} steps of {len(bank)} varied episodes. It reads {reads}."
        remedy = "Set its threshold within the range of those fields, or remove it."
        yield Finding("dead-term", message, remedy, name, severity="warning")


def constant_conditions(run: DryRun) -> Iterator[Finding | NotChecked]:
    for test in run.tracer.conditions:
        if len(test.outcomes) != 1 or test.guards or (fields := run.dataflow.of(test.node)) <= {"horizon", "dt"}:
            continue
        said = f"`{test.text}` was always {'true' if True in test.outcomes else 'false'}"
        if _unseen(run) and not (fields <= COVERED or (test.exact and test.low < test.high)):
            yield NotChecked("constant-condition", f"{said}, but {_unseen(run)}.")
            continue
        span = f": the values compared ran from {number(test.low)} to {number(test.high)}"
        remedy = "Compare floats within a tolerance." if test.exact else "Move the threshold into that range."
        message = said + (span if test.low <= test.high else "") + "."
        yield Finding("constant-condition", message, remedy, line=test.node.lineno, severity="warning")


def _unseen(run: DryRun) -> str | None:
    """What the bank lacks, in which a term or a condition might yet change."""
    measure, outcomes = run.env.task.measure, [episode.outcome for episode in run.episodes]
    if measure.success and not any(outcome.success for outcome in outcomes):
        return "no stored episode succeeds"
    if measure.fail and not any(outcome.failed for outcome in outcomes):
        return "no stored episode fails"
    if not measure.success and not any(episode.source.startswith("policy") for episode in run.episodes):
        return "no trained policy has been seen yet"
    return None
