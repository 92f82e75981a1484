"""When a search stops early, and whom it crowns."""

from collections.abc import Sequence
from dataclasses import asdict

from ..core.errors import InputError
from ..core.results import shows_signal
from ..core.wording import measures
from ..runs.candidate import Candidate
from .bench import Bench, Ending
from .briefs import ranked
from .confirmation import confirmed_result, first_fault, fresh_seeds, train_seeds
from .lab import ENV_FAULTS


def shared_fault(batch: Sequence[Candidate]) -> str | None:
    """The one error with which a whole round failed, if it did. Raises if that error is the env's."""
    if any(candidate.status not in ("refused", "failed", "duplicate") for candidate in batch):
        return None
    failed = [candidate.findings[0] for candidate in batch if candidate.status == "failed"]
    if failed and all(finding.code in ENV_FAULTS for finding in failed):
        raise InputError(failed[0].code, f"Every training in round {batch[0].round} failed. {failed[0].message}")
    faults = [(c.findings[0].code, c.findings[0].message) for c in batch if c.status != "duplicate"]
    if len(faults) > 1 and len(set(faults)) == 1:
        return f"Every candidate in round {batch[0].round} failed with the same error: {faults[0][1]}"
    return None


def contenders(bench: Bench, candidates: Sequence[Candidate]) -> list[Candidate]:
    """The fully trained candidates that beat random play, best first."""
    env = bench.lab.env
    return [
        c
        for c in ranked(candidates)
        if c.status == "trained" and c.result and shows_signal(c.result, env.random, env.idle)
    ]


def good_enough(bench: Bench, candidates: Sequence[Candidate]) -> bool:
    """Whether the user's `stop_at` is reached: by success, or by score where the task has no success."""
    target = bench.task.search.stop_at
    results = [candidate.result for candidate in contenders(bench, candidates) if candidate.result]
    figures = [result.score if result.success is None else result.success for result in results]
    return target is not None and any(figure is not None and figure >= target for figure in figures)


def select(bench: Bench, candidates: Sequence[Candidate]) -> Candidate | None:
    """Name the best so far in the run's state."""
    best = next(iter(contenders(bench, candidates)), None)
    by = ", then ".join(name for name in ("success", "score") if getattr(bench.task.measure, name))
    bench.run.save_state(best=best and best.id, selected_by=best and by)
    return best


def conclude(bench: Bench, candidates: Sequence[Candidate], fault: str | None) -> Ending:
    """Confirm the winner. If its reward breaks on a fresh seed, the next best takes its place."""
    search, env, run = bench.task.search, bench.lab.env, bench.run
    seeds = fresh_seeds(search.seed, search.confirm_seeds)
    while best := select(bench, candidates):
        bench.say(f"Confirming {best.id} on {len(seeds)} fresh seeds")
        bench.meter.plan(f"Confirming {best.id}", len(seeds) * bench.task.train.steps)
        trainings = train_seeds(bench.lab, best.code or "", seeds, run.path / "confirm" / best.id)
        if finding := first_fault(trainings):
            best.status, best.findings = "failed", [finding, *best.findings]
            bench.record(best)
            continue
        confirmed, whole = confirmed_result(trainings)
        run.save_state(confirmations={**run.state.confirmations, best.id: asdict(confirmed)})
        if shows_signal(whole, env.random, env.idle):
            return "finished", fault or ""
        run.save_state(best=None, selected_by=None)
        return (
            "no-signal",
            f"On fresh seeds the best candidate, {best.id}, got {measures(whole)}: no better than chance.",
        )
    if not any(candidate.status in ("trained", "screened-out") for candidate in candidates):
        return "failed", fault or "No candidate could be trained."
    return "no-signal", (
        f"No candidate did clearly better than random play ({measures(env.random)}) and doing nothing "
        f"({measures(env.idle)}). Try more --steps, a graded score, or fields that say more about the goal."
    )
