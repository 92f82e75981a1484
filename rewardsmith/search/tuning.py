"""The step that tunes the best reward's constants with short trials and no model call."""

from ..designer.tuner import Trial, describe_tuning, ranges, suggest_constants
from ..runs.candidate import Candidate
from ..runs.layout import PEAK_POLICY, STAGE_FILES
from ..runs.leaderboard import Standing
from ..stats.ranking import rank
from .bench import Bench
from .extras import take_in
from .models import Models
from .retrials import retry_leaders
from .rounds import settled_candidates
from .trainings import Training, advance

# Trials are asked for this many at a time, however many workers there are.
BATCH = 4


def tune(bench: Bench, models: Models) -> None:
    """The trials count in the steps spent. Only the best joins the candidates, and then trains in full."""
    run, search = bench.run, bench.task.search
    id = f"r{run.state.rounds_done}tuned"
    if not search.tune:
        return
    if id in run.state.extras_done:
        bench.say(f"The constants have been tuned since the last round, into {id}.")
        return
    best = next(iter(Standing(run).ranked(settled_candidates(run))), None)
    if not (best and best.code and ranges(best.code)):
        bench.warn("Nothing was tuned, for want of a trained reward with upper-case constants.")
        return
    bench.say(f"Tuning the constants of {best.id} in {search.tune} trials")
    trials = _try_constants(bench, best.id, best.code)
    # The first trial is the reward as it was, so it wins a tie.
    results = {code: result for code, result in trials if result}
    code = rank(results)[0] if results else best.code
    idea = describe_tuning(best.code, code)
    take_in(bench, models, [Candidate(id, run.state.rounds_done, [best.id], "tuned", idea=idea, code=code)])
    retry_leaders(bench)


def _try_constants(bench: Bench, id: str, source: str) -> list[Trial]:
    search, folder = bench.task.search, bench.run.path / "tuning" / id
    bench.meter.plan(f"Tuning {id}", (search.tune + 1) * search.tune_share * bench.task.train.steps)
    trials: list[Trial] = []
    while (count := min(BATCH, search.tune + 1 - len(trials))) > 0:
        untried = [] if trials else [source]
        codes = untried + suggest_constants(source, trials, count - len(untried), search.seed)
        trainings = [
            Training(code, search.seed, folder / str(number), bench.warm_start)
            for number, code in enumerate(codes, len(trials))
        ]
        for running in advance(bench.lab, trainings, until=search.tune_share):
            done = running.result()
            trials.append((done.reward, done.record.result))
            for name in (*STAGE_FILES, PEAK_POLICY):
                (done.latest / name).unlink(missing_ok=True)
    return trials
