"""Choosing the winner, training it again on fresh seeds, and reporting it on held-out episodes."""

import itertools
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from statistics import fmean

from ..data.description import Description, too_easy
from ..data.metrics import Result, TrainingLog, counted, measures, pool
from ..envs.seeding import derive_seeds
from ..errors import InputError
from ..rl.jobs import play_untrained
from ..runs.folder import NATIVE, START, Candidate
from ..runs.layout import Purpose
from ..runs.leaderboard import Leaderboard
from ..runs.steering import read_steering
from ..runs.summary import Confirmed, Peak, SeedResult, Variant
from ..stats.intervals import (
    beats_chance,
    beats_on_seeds,
    paired_differences,
    pays_alike,
    score_interval,
    seeds_disagree,
    success_interval,
)
from ..stats.ranking import TIE_Z, breaks_down, clearly_above, rank, rank_in_task, rate_lead
from ..task.method import AGENT, reads_remarks
from ..waiting import result_of
from ..workers.job import Job
from .context import Ending, SearchContext
from .scheduler import train_all
from .trials import Trial, first_fault, held_out


def reached_stop_at(context: SearchContext, candidates: Sequence[Candidate]) -> bool:
    """Whether the user's `stop_at` is reached: by success, or where the task has none, by score without failing.

    It is not while a remark has yet to reach the model, nor by a candidate that misses a requirement.
    """
    target, leaderboard = context.task.search.stop_at, Leaderboard(context.run)
    if target is None or (reads_remarks(context.task) and _unheard(context)):
        return False
    results = [c.result for c in leaderboard.contenders(candidates) if c.result and leaderboard.meets_requirements(c)]
    return any(_reaches(result, target) for result in results)


def _reaches(result: Result, target: float) -> bool:
    if result.success is not None:
        return result.success >= target
    faultless = Result(result.episodes, fail_rate=0.0)
    return result.score is not None and result.score >= target and rate_lead(faultless, result) < TIE_Z


def select_best(context: SearchContext, candidates: Sequence[Candidate]) -> Candidate | None:
    """Name the best so far in the run's state."""
    run, leaderboard = context.run, Leaderboard(context.run)
    context.jobs.measure_rules(leaderboard.steering.rules, [run.path / c.stage for c in candidates if c.stage])
    best = leaderboard.leader(candidates)
    reason = best and leaderboard.reason(best)
    run.save_state(best=best and best.id, selected_by=reason, entries_seen=leaderboard.steering.entries)
    return best


def conclude(context: SearchContext, candidates: Sequence[Candidate], fault: str | None) -> Ending:
    """Confirm the winner. If its reward breaks on a fresh seed, the next best takes its place."""
    env = context.jobs.env
    context.run.save_state(lost_to_native=[])
    while best := select_best(context, candidates):
        if not context.task.measure.defined:
            return "finished", fault or "The task has no measure, so there is no figure to confirm."
        if ending := _confirm_against_start(context, best, candidates):
            return ending[0], " ".join(filter(None, [fault, ending[1], _unheard(context)]))
    if not any(candidate.status in ("trained", "screened-out") for candidate in candidates):
        return "failed", fault or "No candidate could be trained."
    if not context.task.measure.defined:
        return "waiting", "The task has no measure, and nothing has been preferred. Choose with `rewardsmith prefer`."
    advice = too_easy(env.random, env.idle) or "Try more --steps, a graded score, or fields that say more of the goal."
    return "no-signal", (
        f"No candidate did clearly better than random play ({measures(env.random)}) and doing nothing "
        f"({measures(env.idle)}). {advice}"
    )


def fresh_seeds(seed: int, count: int) -> list[int]:
    """Seeds that a search on `seed` has not trained on."""
    return [1000 * (seed + 1) + index for index in range(count)]


def train_seeds(
    context: SearchContext, source: str, seeds: Sequence[int], purpose: Purpose, id: str, start: Path | None = None
) -> list[Trial]:
    """Train in full on each seed, for a figure to report."""
    paths, trainer = context.run.paths, context.task.search.confirm_with if purpose.startswith("confirm") else None
    trials = [
        context.trial(source, seed, paths.seed_trial(purpose, id, seed), start, trainer=trainer) for seed in seeds
    ]
    return train_all(context.jobs, trials, peak=True)


def train_reported(
    context: SearchContext, source: str, seeds: Sequence[int], purpose: Purpose, id: str, start: Path | None = None
) -> tuple[list[Trial], list[Trial]]:
    """As `train_seeds`. In a guided run, also the trials of `sparse` on those seeds, which train side by side."""
    if not context.task.train.guided or source == "sparse":
        trials = train_seeds(context, source, seeds, purpose, id, start)
        return trials, trials if context.task.train.guided else []
    training = context.jobs.threads.submit(train_seeds, context, "sparse", seeds, "baselines", "sparse")
    trials, sparse = train_seeds(context, source, seeds, purpose, id, start), result_of(training)
    if fault := first_fault(sparse):
        raise InputError("env-error", f"Training `sparse` under the guide failed. {fault.message}")
    return trials, sparse


def confirmed_result(
    trials: Sequence[Trial], env: Description, sparse: Sequence[Trial] = ()
) -> tuple[Confirmed, Result]:
    """The figures to report, and all their episodes as one result. Guided trials come with those of `sparse`."""
    results = held_out(trials)
    if sparse:
        (confirmed, whole), bare = confirmed_result(trials, env), confirmed_result(sparse, env)[0]
        beats = beats_on_seeds(results, held_out(sparse))
        return replace(confirmed, sparse=bare, beats_sparse=None if sparse is trials else beats), whole
    whole = pool(results)
    scores = None if whole.score is None else score_interval([r.score or 0.0 for r in results], env.random.score)
    rates = [result.success or 0.0 for result in results]
    per_seed = [_seed_result(trial, result) for trial, result in zip(trials, results, strict=True)]
    interval = scores if whole.success is None else success_interval(rates, whole.episodes)
    means = whole.success, whole.success_at_end, whole.score, whole.native_return
    logs = [trial.log for trial in trials]
    return Confirmed(
        *means,
        per_seed,
        interval,
        scores,
        fail_rate=whole.fail_rate,
        peak=_peak(logs, whole),
        rules=whole.rules,
        curriculum=whole.curriculum,
        missed=_missed(env, whole),
        variants={name: _variant(env, whole, logs, name) for name in env.task.variants},
        guided=env.task.train.guided,
    ), whole


def _seed_result(trial: Trial, r: Result) -> SeedResult:
    means = r.success, r.success_at_end, r.score, r.native_return
    return SeedResult(trial.seed, *means, r.episodes, r.fail_rate, r.rules, trial.steps, trial.log.stop)


def _missed(env: Description, result: Result) -> list[str]:
    return [name for name, rule in env.task.rules.items() if rule.is_bounded and rule.shortfall(result.rules.get(name))]


def _variant(env: Description, usual: Result, logs: Sequence[TrainingLog], name: str) -> Variant:
    if fault := next((log.variant_faults[name] for log in logs if name in log.variant_faults), None):
        return Variant(None, None, None, {}, 0, breaks=True, fault=fault)
    varied = pool([log.variants[name] for log in logs])
    breaks = breaks_down(usual, varied, env.random) or bool({*_missed(env, varied)} - {*_missed(env, usual)})
    return Variant(varied.success, varied.score, varied.fail_rate, varied.rules, varied.episodes, breaks)


def _peak(logs: Sequence[TrainingLog], end: Result) -> Peak | None:
    """An earlier checkpoint that led only by the luck of its selection episodes is no peak."""
    peaks = []
    for log in logs:
        if not (log.best and log.peak and log.holdout):
            return None
        tried = {log.best.step: log.holdout}
        tried |= {log.peak.step: log.peak_holdout} if log.peak_holdout else {}
        peaks.append((step := rank(tried)[0], tried[step]))
    whole, steps = pool([result for _, result in peaks]), round(fmean(step for step, _ in peaks))
    return Peak(whole.success, whole.score, steps, whole.fail_rate, parts=clearly_above(whole, end))


def _confirm_against_start(context: SearchContext, best: Candidate, candidates: Sequence[Candidate]) -> Ending | None:
    """The reward that a run started from trains on the winner's seeds too, which gives their paired difference.

    If it is the env's own, it stays the winner unless it is beaten there as well.
    """
    run, env = context.run, context.jobs.env
    count = _seeds_needed(context, best)
    ending = _confirm(context, best, count)
    start = next((c for c in candidates if c.id == START and c is not best and c.status == "trained"), None)
    # An old run's confirmation is complete without any other.
    if not (ending and start) or (run.header.get("before_format_6") and start.code != NATIVE):
        return ending
    crowned = {"best": run.state.best, "selected_by": run.state.selected_by}
    if start_ending := _confirm(context, start, count, warm=False):
        theirs, ours = (held_out(_fresh_trials(context, c, count)[0]) for c in (start, best))
        difference = {name: asdict(each) for name, each in paired_differences(ours, theirs, env.random).items()}
        confirmed = {**run.state.confirmations[best.id], "difference": difference}
        run.save_state(confirmations={**run.state.confirmations, best.id: confirmed})
        if start.code == NATIVE and start_ending[0] == "finished" and Leaderboard(run).judge_of(best) != "person":
            results, rules = {start.id: pool(theirs), best.id: pool(ours)}, read_steering(run.path).rules
            values = {id: [run.state.rule_values[id][rule.key] for rule in rules] for id in results}
            if ending[0] != "finished" or rank_in_task(env, results, rules, values)[0] == start.id:
                run.save_state(lost_to_native=[best.id])
                select_best(context, candidates)
                lost = f"{best.id} led the search, but got {measures(results[best.id])} on fresh seeds."
                return "finished", f"{lost} That does not beat the env's own reward."
    run.save_state(**crowned)
    return ending


def _fresh_trials(
    context: SearchContext, candidate: Candidate, count: int, start: Path | None = None
) -> tuple[list[Trial], list[Trial]]:
    """Those that have been trained are read."""
    seeds = fresh_seeds(context.task.search.seed, count)
    if context.task.search.model == AGENT:
        # An agent sees each confirmation and may go on, so the next one's seeds follow from all that it has asked for.
        asked = read_steering(context.run.path)
        first = 100_000 + derive_seeds(1, seeds[0], repr(asked.rounds), len(asked.confirmations))[0] % 900_000
        seeds = list(range(first, first + count))
    return train_reported(
        context, candidate.code or "", seeds, "confirm-warm" if start else "confirm", candidate.id, start
    )


def _seeds_needed(context: SearchContext, best: Candidate) -> int:
    """Train the winner on fresh seeds, and on more while they disagree."""
    guided, done = context.task.train.guided, 0
    for count in context.task.search.seed_counts:
        beside = ", beside `sparse` under the same guide" * guided
        first = f"Confirming {best.id} on {counted(count, 'fresh seed')}{beside}"
        context.say(f"Those seeds disagree, so {count - done} more are trained" if done else first)
        context.plan(f"Confirming {best.id}", (1 + guided) * (count - done))
        trials, done = _fresh_trials(context, best, count)[0], count
        if first_fault(trials) or not seeds_disagree(held_out(trials), context.jobs.env.random):
            break
    return done


def _confirm(context: SearchContext, best: Candidate, count: int, warm: bool = True) -> Ending | None:
    """None if its reward broke. A warm-started run is confirmed both from its start and from scratch."""
    env, run, seeds_said = context.jobs.env, context.run, counted(count, "fresh seed")
    starts = [None, *filter(None, [context.warm_start if warm else None])]
    if not warm:
        context.say(f"Training {best.id} on the same seeds, to compare")
    context.plan(f"Confirming {best.id}", (len(starts) - warm) * count)
    trained, sparse = zip(*(_fresh_trials(context, best, count, start) for start in starts), strict=True)
    if finding := first_fault(itertools.chain(*trained)):
        best.fail(finding)
        context.record(best)
        return None
    results = [confirmed_result(trials, env, sparse[0]) for trials in trained]
    learnt = [_beats_chance(context, trials) for trials in trained]
    for name, (confirmed, _), beats in zip(("confirmations", "warm_confirmations"), results, learnt, strict=False):
        run.save_state(**{name: {**getattr(run.state, name), best.id: asdict(replace(confirmed, beats_chance=beats))}})
    _confirm_rules(context, best, trained[0])
    chance = f"On {seeds_said} the best candidate, {best.id}, got {measures(results[0][1])}: no better than chance."
    if all(pays_alike(trial.log, context.task.horizon or 1) for trial in trained[0]):
        chance += " Its reward paid every episode the same."
    if (peak := results[0][0].peak) and peak.parts:
        at_peak = measures(Result(0, peak.success, score=peak.score, fail_rate=peak.fail_rate))
        chance += f" Training peaked at {at_peak} near step {peak.steps:,}, and then lost that."
    if learnt[0]:
        return "finished", _stopped_too_soon(context, results[0][1])
    if any(learnt):
        return "finished", f"{chance} It works only from the warm start."
    if Leaderboard(run).judge_of(best) == "person":
        return "finished", f"{chance} It stands because a person preferred it."
    run.save_state(best=None, selected_by=None)
    return "no-signal", chance


def _beats_chance(context: SearchContext, trials: Sequence[Trial]) -> bool:
    env, logs = context.jobs.env, [trial.log for trial in trials]
    if all(pays_alike(log, context.task.horizon or 1) for log in logs):
        return False
    job = Job(play_untrained(env), context.run.paths.job("untrained"))
    untrained = [Result(**result) for result in context.jobs.require("Playing untrained networks", job)["results"]]
    return beats_chance([r.holdout for r in logs if r.holdout], env.random, env.idle, untrained)


def _stopped_too_soon(context: SearchContext, confirmed: Result) -> str:
    search = context.task.search
    if search.stop_at is None or context.run.state.rounds_done >= search.rounds or _reaches(confirmed, search.stop_at):
        return ""
    return (
        f"Fresh seeds fell short of --stop-at {search.stop_at:g}. "
        f"To use the rounds that are left, resume with --rounds {search.rounds}."
        + " With --set search.retrials=2, a leader must also hold up on other seeds."
        * (search.retrials == 0)
    )


def _confirm_rules(context: SearchContext, best: Candidate, trials: Sequence[Trial]) -> None:
    rules, state = read_steering(context.run.path).rules, context.run.state
    measured = context.jobs.measure_rules(rules, [trial.stage for trial in trials])
    by_rule = {rule.key: [own[at].value for own in measured] for at, rule in enumerate(rules)}
    means = {
        key: None if None in values else fmean(value or 0.0 for value in values) for key, values in by_rule.items()
    }
    context.run.save_state(rule_values={**state.rule_values, best.id: means})


def _unheard(context: SearchContext) -> str:
    state = context.run.state
    if all(remark.id in state.remarks_heard for remark in read_steering(context.run.path).standing_remarks):
        return ""
    if not reads_remarks(context.task):
        return "Nothing reads the remarks, as this run has no language model. Only their rules count."
    if context.task.search.model == AGENT:
        return "A remark is waiting for the agent's next round."
    return f"A remark is waiting for a round: resume with --rounds {state.rounds_done + 1}."
