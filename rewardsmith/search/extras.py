"""Rewards that join a search between its rounds: a person's own, and tuned ones."""

from collections.abc import Sequence
from dataclasses import replace

from ..runs.candidate import Candidate
from .admission import known_code, settle
from .bench import Bench
from .feedback import explain
from .models import Models
from .racing import race
from .rounds import refresh_bank, settled_candidates


def take_in(bench: Bench, models: Models, extras: Sequence[Candidate]) -> None:
    """Put them through the critic, and train each in full. The screen may warn, but does not stop one."""
    if not extras:
        return
    run, earlier = bench.run, settled_candidates(bench.run)
    bench.meter.plan(f"Training {', '.join(c.id for c in extras)}", len(extras) * bench.task.train.steps)
    refresh_bank(bench, earlier)
    known = known_code(earlier)
    for candidate, judging in [(c, bench.lab.criticise(c.code or "", run.candidate_folder(c.id))) for c in extras]:
        settle(candidate, replace(judging.result(), screened_out=False), known)
        bench.record(candidate)
    explain(bench, models, race(bench, extras, [], keep=1.0), earlier)
    run.save_state(extras_done=[*run.state.extras_done, *(candidate.id for candidate in extras)])
