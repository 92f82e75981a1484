"""Training candidates: a round's race, rewards that join between rounds, tuning, and lost policies."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path

from ..analyzer.feedback import Analysis
from ..critic.jobs import Critique
from ..data.metrics import Result
from ..designer.tuner import describe_tuning, ranges, suggest_constants
from ..files import write_json
from ..reward.spec import RewardSpec
from ..rl.shared_replay import merge_replays
from ..runs.folder import NATIVE, Candidate, in_order
from ..runs.layout import ANALYSIS, CHECKPOINT, EPISODES, REPLAY, RESULT, START_REWARD, number_of, stages
from ..runs.leaderboard import Leaderboard
from ..stats.ranking import rank, rank_in_task
from ..task.settings import Rule
from ..waiting import side_by_side
from ..workers.job import Job
from .context import Models, SearchContext
from .feedback import write_feedback
from .parents import readable_code
from .proposals import apply_critique, known_code
from .scheduler import SuccessiveHalving, drops_losers, race_rungs, run_trials, train_all
from .trials import Trial, analyse_trial, remove_stage_files

# Constants are suggested this many at a time, however many workers there are.
TUNING_BATCH = 4
NO_PORT = "The model sees only the figures of the env's own reward."


def race(context: SearchContext, round: int, entrants: Iterable[Candidate], rules: Sequence[Rule]) -> list[Candidate]:
    """Train the pending ones among `entrants`, stopping those that fall behind, and return them all."""
    jobs = context.jobs
    candidates: dict[str, Candidate] = {}
    records, replay = context.task.train.shared_replay, freeze_replay(context, round)

    def trials() -> Iterator[Trial]:
        for candidate in entrants:
            candidates[candidate.id] = candidate
            if candidate.status == "pending":
                yield replace(_own_trial(context, candidate), records=records, replay=replay)

    def order(front: Sequence[Trial]) -> list[Trial]:
        measured = jobs.measure_rules(rules, [trial.stage for trial in front])
        results = {at: trial.log.result for at, trial in enumerate(front) if trial.log.result}
        values = {at: [each.value for each in measured[at]] for at in results}
        return [front[at] for at in rank_in_task(jobs.env, results, rules, values)]

    def on_slice(trial: Trial) -> None:
        # Now, as its next slice removes these episodes, and later trials are still compared with this one.
        jobs.measure_rules(rules, [] if trial.fault else [trial.stage])
        _take_result(context, candidates[trial.folder.name], trial)
        context.record(candidates[trial.folder.name])

    scheduler = SuccessiveHalving(trials(), race_rungs(context.task), order, on_slice, drops_losers(context.task))
    run_trials(jobs, scheduler)
    write_json(context.run.paths.round_cuts(round), [asdict(cut) for cut in scheduler.cuts])
    _finish(context, [(candidates[trial.folder.name], trial) for trial in scheduler.trials.values() if not trial.fault])
    return in_order(candidates.values())


def freeze_replay(context: SearchContext, round: int) -> Path | None:
    """The file of the round's shared replay, if it has one. It takes the place of the files that it is made from."""
    run, paths = context.run, context.run.paths
    if not context.task.train.shared_replay:
        return None
    files = {c.id: run.path / c.stage / REPLAY for c in run.settled_candidates() if c.stage}
    if older := [folder for folder in paths.replays() if number_of(folder) < round]:
        files["earlier"] = older[-1] / EPISODES
    files = {name: path for name, path in files.items() if path.is_file()}
    if files:
        context.jobs.require("Merging the shared replay", Job(merge_replays(), paths.replay(round), files))
    for path in files.values():
        path.unlink()
    return path if (path := paths.replay(round) / EPISODES).is_file() else None


def drop_checkpoints(context: SearchContext, batch: Iterable[Candidate]) -> None:
    """Once their round is done, those that lost its race never go on. A checkpoint may hold a whole replay buffer."""
    for stage in (candidate.stage for candidate in batch if candidate.status == "stopped" and candidate.stage):
        (context.run.path / stage / CHECKPOINT).unlink(missing_ok=True)


def add_candidates(context: SearchContext, models: Models, extras: Sequence[Candidate]) -> None:
    """Criticise rewards that join between rounds, and train each in full. The screen does not stop one."""
    if not extras:
        return
    run, jobs, earlier = context.run, context.jobs, context.run.settled_candidates()
    context.plan(f"Training {', '.join(c.id for c in extras)}", len(extras))
    refresh_bank(context)
    known = known_code(earlier)
    # The findings on the env's own reward would tell the model what that pays.
    critiques = side_by_side(
        jobs.threads, lambda c: Critique([]) if c.code == NATIVE else jobs.criticise(c.code or "", c.id), extras
    )
    for candidate, critique in zip(extras, critiques, strict=True):
        apply_critique(candidate, replace(critique, screened_out=False), known)
        context.record(candidate)
    sound = [candidate for candidate in extras if candidate.status == "pending"]
    trained = train_all(jobs, [_own_trial(context, candidate) for candidate in sound])
    _finish(context, list(zip(sound, trained, strict=True)))
    write_feedback(context, models, extras, earlier)
    run.save_state(extras_done=[*run.state.extras_done, *(candidate.id for candidate in extras)])


def refresh_bank(context: SearchContext) -> None:
    """Have the critic work from the episodes of all the rounds that are done."""
    run, done = context.run, context.run.state.rounds_done
    earlier = run.settled_candidates()
    # Each bank grows from the one before, so those that were cleared as damaged are all made again.
    for round in range(done if run.paths.banks() else 0, done + 1):
        context.jobs.extend_bank(round + 1, {c.id: run.path / c.stage for c in earlier if c.stage and c.round == round})


def tune(context: SearchContext, models: Models) -> None:
    """Tune the best reward's constants in short trials. Only the best joins the candidates, and trains in full."""
    run, search = context.run, context.task.search
    id = f"r{run.state.rounds_done}tuned"
    if not search.tune:
        return
    if id in run.state.extras_done:
        context.say(f"The constants have been tuned since the last round, into {id}.")
        return
    best = next(iter(Leaderboard(run).ranked(run.settled_candidates())), None)
    if not (best and (source := readable_code(run, best.code)) and ranges(source)):
        context.warn("Nothing was tuned, for want of a trained reward with upper-case constants.")
        return
    context.say(f"Tuning the constants of {best.id} in {search.tune} trials")
    tried = _try_constants(context, best.id, source)
    # The first trial is the reward as it was, so it wins a tie.
    results = {code: result for code, result in tried if result}
    code = rank(results)[0] if results else source
    idea = describe_tuning(source, code)
    add_candidates(context, models, [Candidate(id, run.state.rounds_done, [best.id], "tuned", idea=idea, code=code)])


def restore_lost(context: SearchContext) -> None:
    """Train settled candidates again where their files were lost. The result is the same if the env obeys its seed."""
    run = context.run
    for candidate in run.settled_candidates():
        folders = run.path / (candidate.stage or ""), run.paths.candidate(candidate.id) / ANALYSIS
        if candidate.stage and not all((folder / RESULT).is_file() for folder in folders):
            context.plan(f"Training {candidate.id} again", candidate.env_steps / context.task.train.usual_steps)
            trial = _own_trial(context, candidate)
            rungs = [] if candidate.extra else list(race_rungs(context.task))
            if candidate.status == "stopped":
                config = trial.config
                rungs = [rung for rung in rungs[:-1] if config.iteration_at(rung) * config.size <= candidate.env_steps]
            [trial] = train_all(context.jobs, [trial], rungs)
            _finish(context, [(candidate, trial)])
            drop_checkpoints(context, [candidate])
    # An export may ship the policy of a further seed.
    retried = {c.id: c.code or "" for c in run.settled_candidates() if c.status == "trained" and c.by_seed}
    for folder in run.paths.seed_trials("retrials"):
        if folder.parent.name in retried and not stages(folder):
            context.plan(f"Training {folder.parent.name} again", 1)
            trial = context.trial(retried[folder.parent.name], number_of(folder), folder, context.warm_start)
            train_all(context.jobs, [trial])


def _own_trial(context: SearchContext, candidate: Candidate) -> Trial:
    folder = context.run.paths.candidate(candidate.id)
    return context.trial(candidate.code or "", context.task.search.seed, folder, context.warm_start)


def _take_result(context: SearchContext, candidate: Candidate, trial: Trial) -> None:
    candidate.env_steps = trial.steps
    if trial.fault:
        candidate.fail(trial.fault)
        return
    candidate.stage = trial.stage.relative_to(context.run.path).as_posix()
    candidate.shared_steps, candidate.stop = trial.log.shared_steps, trial.log.stop
    if not candidate.by_seed:
        candidate.result = trial.log.result
    rates = [point.result.success or 0.0 for point in trial.log.even_curve if point.result]
    # One that ended solved counts as succeeding for the rest of the budget.
    used = trial.steps / (trial.config.iterations * trial.config.size) if trial.log.stop == "solved" else 1.0
    candidate.success_in_training = used * sum(rates) / max(len(rates), 1) + (1 - used)


def _finish(context: SearchContext, trained: Sequence[tuple[Candidate, Trial]]) -> None:
    """Analyse trials that are over, and record how their candidates ended."""

    def analysed(trial: Trial) -> Trial:
        return replace(trial, fault=trial.fault or analyse_with_port(context, trial, context.jobs.bank).finding)

    trials = side_by_side(context.jobs.threads, analysed, [trial for _, trial in trained])
    for (candidate, _), trial in zip(trained, trials, strict=True):
        candidate.status = "trained" if trial.log.holdout else "stopped"
        if trial.reward.learns and not trial.fault:
            candidate.findings = context.jobs.criticise_frozen(trial.reward, trial.stage)
        _take_result(context, candidate, trial)
        context.record(candidate)


def analyse_with_port(context: SearchContext, trial: Trial, bank: Mapping[str, Path]) -> Analysis:
    """A port of the env's own reward says what each part of that paid. If the port breaks, `start` is not to blame."""
    if trial.reward.source == NATIVE and (port := readable_code(context.run, NATIVE)):
        analysis = analyse_trial(context.jobs, replace(trial, reward=RewardSpec(port)), bank)
        if not analysis.finding:
            return analysis
        context.warn(f"{NO_PORT} Its port breaks where the trained policy goes. {analysis.finding.message}")
        (context.run.path / START_REWARD).unlink()
    return analyse_trial(context.jobs, trial, bank)


def _try_constants(context: SearchContext, id: str, source: str) -> list[tuple[str, Result | None]]:
    search, paths = context.task.search, context.run.paths
    context.plan(f"Tuning {id}", (search.tune + 1) * search.tune_share)
    tried: list[tuple[str, Result | None]] = []
    while (count := min(TUNING_BATCH, search.tune + 1 - len(tried))) > 0:
        untried = [] if tried else [source]
        codes = untried + suggest_constants(source, tried, count - len(untried), search.seed)
        batch = [
            context.trial(code, search.seed, paths.tuning_trial(id, at), context.warm_start)
            for at, code in enumerate(codes, len(tried))
        ]
        for trial in train_all(context.jobs, batch, [search.tune_share]):
            tried.append((trial.reward.source, trial.log.result))
            remove_stage_files(trial)
    return tried
