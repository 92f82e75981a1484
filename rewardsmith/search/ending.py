"""When a search stops early, and whom it crowns."""

from collections.abc import Sequence
from dataclasses import asdict
from statistics import fmean

from ..data.description import too_easy
from ..data.metrics import Result, measures
from ..errors import InputError
from ..runs.candidate import Candidate
from ..runs.leaderboard import Standing
from ..runs.steering import read_steering
from ..stats.intervals import beats_chance, pays_alike
from ..stats.ranking import TIE_Z, rate_lead
from .bench import Bench, Ending
from .confirmation import confirmed_result, first_fault, fresh_seeds, train_seeds
from .lab import ENV_FAULTS
from .measuring import measure_rules
from .trainings import Training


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


def good_enough(bench: Bench, candidates: Sequence[Candidate]) -> bool:
    """Whether the user's `stop_at` is reached: by success, or where the task has none, by score without failing.

    It is not while a remark has yet to reach the model, nor by a candidate that misses a requirement.
    """
    target, standing = bench.task.search.stop_at, Standing(bench.run)
    if target is None or any(r.id not in bench.run.state.remarks_heard for r in standing.steering.standing_remarks):
        return False
    results = [c.result for c in standing.contenders(candidates) if c.result and standing.meets_requirements(c)]
    return any(_reaches(result, target) for result in results)


def _reaches(result: Result, target: float) -> bool:
    if result.success is not None:
        return result.success >= target
    faultless = Result(result.episodes, fail_rate=0.0)
    return result.score is not None and result.score >= target and rate_lead(faultless, result) < TIE_Z


def select(bench: Bench, candidates: Sequence[Candidate]) -> Candidate | None:
    """Name the best so far in the run's state."""
    run, standing = bench.run, Standing(bench.run)
    measure_rules(bench.lab, standing.steering.rules, [run.path / c.stage for c in candidates if c.stage])
    best = next(iter(standing.contenders(candidates)), None)
    reason = best and standing.reason(best)
    run.save_state(best=best and best.id, selected_by=reason, entries_seen=standing.steering.entries)
    return best


def conclude(bench: Bench, candidates: Sequence[Candidate], fault: str | None) -> Ending:
    """Confirm the winner. If its reward breaks on a fresh seed, the next best takes its place."""
    env = bench.lab.env
    while best := select(bench, candidates):
        if not bench.task.measure.defined:
            return "finished", fault or "The task has no measure, so there is no figure to confirm."
        if ending := _confirm(bench, best):
            return ending[0], " ".join(filter(None, [fault, ending[1], _unheard(bench)]))
    if not any(candidate.status in ("trained", "screened-out") for candidate in candidates):
        return "failed", fault or "No candidate could be trained."
    if not bench.task.measure.defined:
        return "waiting", "The task has no measure, and nothing has been preferred. Choose with `rewardsmith prefer`."
    advice = too_easy(env.random, env.idle) or "Try more --steps, a graded score, or fields that say more of the goal."
    return "no-signal", (
        f"No candidate did clearly better than random play ({measures(env.random)}) and doing nothing "
        f"({measures(env.idle)}). {advice}"
    )


def _confirm(bench: Bench, best: Candidate) -> Ending | None:
    """None if its reward broke. A warm-started run is confirmed both from its start and from scratch."""
    search, env, run = bench.task.search, bench.lab.env, bench.run
    seeds = fresh_seeds(search.seed, search.confirm_seeds)
    starts = {"confirm": None, **({"confirm-warm": bench.warm_start} if bench.warm_start else {})}
    bench.say(f"Confirming {best.id} on {len(seeds)} fresh seeds")
    bench.meter.plan(f"Confirming {best.id}", len(starts) * len(seeds) * bench.task.train.steps)
    trained = [train_seeds(bench.lab, best.code or "", seeds, run.path / f / best.id, s) for f, s in starts.items()]
    if finding := first_fault([training for trainings in trained for training in trainings]):
        best.fail(finding)
        bench.record(best)
        return None
    results = [confirmed_result(trainings, env.random.score) for trainings in trained]
    for name, (confirmed, _) in zip(("confirmations", "warm_confirmations"), results, strict=False):
        run.save_state(**{name: {**getattr(run.state, name), best.id: asdict(confirmed)}})
    _confirm_rules(bench, best, trained[0])
    learnt = [_learnt(bench, trainings) for trainings in trained]
    seeds_said = f"{len(seeds)} fresh seed{'s' * (len(seeds) > 1)}"
    chance = f"On {seeds_said} the best candidate, {best.id}, got {measures(results[0][1])}: no better than chance."
    if all(pays_alike(training.record, bench.task.horizon or 1) for training in trained[0]):
        chance += " Its reward paid every episode the same."
    if (peak := results[0][0].peak) and peak.parts:
        at_peak = measures(Result(0, peak.success, score=peak.score, fail_rate=peak.fail_rate))
        chance += f" Training peaked at {at_peak} near step {peak.steps:,}, and then lost that."
    if learnt[0]:
        return "finished", _stopped_too_soon(bench, results[0][1])
    if any(learnt):
        return "finished", f"{chance} It works only from the warm start."
    if Standing(run).judge_of(best) == "person":
        return "finished", f"{chance} It stands because a person preferred it."
    run.save_state(best=None, selected_by=None)
    return "no-signal", chance


def _learnt(bench: Bench, trainings: Sequence[Training]) -> bool:
    env, records = bench.lab.env, [training.record for training in trainings]
    if all(pays_alike(record, bench.task.horizon or 1) for record in records):
        return False
    return beats_chance([r.holdout for r in records if r.holdout], env.random, env.idle, bench.lab.untrained())


def _stopped_too_soon(bench: Bench, confirmed: Result) -> str:
    search = bench.task.search
    if search.stop_at is None or bench.run.state.rounds_done >= search.rounds or _reaches(confirmed, search.stop_at):
        return ""
    return (
        f"Fresh seeds fell short of --stop-at {search.stop_at:g}. "
        f"To use the rounds that are left, resume with --rounds {search.rounds}."
        + ("" if search.retrials else " With --set search.retrials=2, a leader must also hold up on other seeds.")
    )


def _confirm_rules(bench: Bench, best: Candidate, trainings: Sequence[Training]) -> None:
    rules, state = read_steering(bench.run.path).rules, bench.run.state
    measured = measure_rules(bench.lab, rules, [training.latest for training in trainings])
    by_rule = {rule.key: [own[at]["value"] for own in measured] for at, rule in enumerate(rules)}
    means = {key: None if None in values else fmean(values) for key, values in by_rule.items()}
    bench.run.save_state(rule_values={**state.rule_values, best.id: means})


def _unheard(bench: Bench) -> str:
    state = bench.run.state
    if all(remark.id in state.remarks_heard for remark in read_steering(bench.run.path).standing_remarks):
        return ""
    return f"A remark is waiting for a round: resume with --rounds {state.rounds_done + 1}."
