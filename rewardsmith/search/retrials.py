"""More seeds for a search's leaders, so that a reward which works every time beats one that worked once."""

from collections.abc import Sequence

from ..data.metrics import SOLVED, Result, counted, pool_seeds
from ..envs.seeding import derive_seeds
from ..runs.folder import Candidate
from ..runs.leaderboard import Leaderboard
from ..runs.steering import read_steering
from ..stats.intervals import seeds_disagree
from ..stats.ranking import achieving, rank
from .candidates import analyse_with_port
from .confirmation import reached_stop_at
from .context import SearchContext
from .feedback import feedback_with_retrials
from .scheduler import train_all
from .trials import Trial, first_fault

# Unless `search.retrials` says otherwise, no candidate trains on more seeds than this.
MOST_SEEDS = 3


def retry_leaders(context: SearchContext) -> None:
    """The leader may fall behind on more seeds. The next is then tried too, until no seed is owed.

    The run's state keeps what is under way and what is settled, so that resuming decides nothing otherwise.
    """
    run, search = context.run, context.task.search
    standings = [len(run.settled_candidates()), read_steering(run.path).entries, search.retrials]
    if search.retrials == 0 or not context.task.measure.defined or run.state.retried_at == standings:
        return
    while due := run.state.retrying or _seeds_owed(context):
        run.save_state(retrying=due)
        _retry(context, [(c, due[c.id]) for c in run.settled_candidates() if c.id in due and c.status == "trained"])
        run.save_state(retrying={})
    run.save_state(retried_at=standings)


def _seeds_owed(context: SearchContext) -> dict[str, int]:
    """By id, how many further seeds a candidate is to have in all."""
    search, env = context.task.search, context.jobs.env
    leaderboard, candidates = Leaderboard(context.run), context.run.settled_candidates()
    leader = next(iter(field := leaderboard.contenders(candidates)), None)
    if leader is None or leaderboard.judge_of(leader):
        return {}
    if search.retrials:
        return {} if leader.by_seed else {leader.id: search.retrials}
    meets = leaderboard.meets_requirements
    field = [c for c in field if c.status == "trained" and meets(c) >= meets(leader)]
    seeds = [c.by_seed or [c.result] for c in field if c.result]
    ends_search = context.run.state.rounds_done < search.rounds and reached_stop_at(context, candidates)
    return {field[at].id: len(seeds[at]) for at in owed_a_seed(seeds, env.random, env.idle, ends_search)}


def owed_a_seed(ranked: Sequence[Sequence[Result]], random: Result, idle: Result, ends_search: bool) -> list[int]:
    """The places of those that should train on one more seed, from each candidate's results, the leader's first.

    A seed is spent only where it could change the winner, or whether the search ends. So there must be a rival with
    half of the leader's gain, and that needs no seed of its own while the leader solves the task on all of its own.
    """
    close = achieving({at: pool_seeds(results) for at, results in enumerate(ranked)}, random, idle)
    rival = next((at for at in close if at), None)
    if rival is None or all((result.success or 0.0) >= SOLVED for result in ranked[0]):
        return [0] if len(ranked[0]) == 1 and (rival or ends_search) else []
    wanted = MOST_SEEDS if any(seeds_disagree(ranked[at], random) for at in (0, rival)) else 2
    return [at for at in (0, rival) if len(ranked[at]) < wanted]


def _retry(context: SearchContext, due: Sequence[tuple[Candidate, int]]) -> None:
    """The seeds that a candidate has had are read, not trained again."""
    search, paths = context.task.search, context.run.paths
    # Not those of confirmation, which must choose nothing.
    seeds = derive_seeds(search.retrials or MOST_SEEDS - 1, search.seed, "retrial")
    new = {c.id: count - len(c.by_seed[1:]) for c, count in due}
    context.say("Trying " + " and ".join(f"{id} on {counted(count, 'more seed')}" for id, count in new.items()))
    context.plan(f"Trying {' and '.join(new)} again", sum(new.values()))
    trials = [
        context.trial(c.code or "", seed, paths.seed_trial("retrials", c.id, seed), context.warm_start)
        for c, count in due
        for seed in seeds[:count]
    ]
    trained = iter(train_all(context.jobs, trials))
    for candidate, count in due:
        _take_seeds(context, candidate, [next(trained) for _ in range(count)])
        context.record(candidate)


def _take_seeds(context: SearchContext, candidate: Candidate, trials: Sequence[Trial]) -> None:
    if fault := first_fault(trials):
        return candidate.fail(fault)
    results = {at: trial.log.holdout for at, trial in enumerate(trials) if trial.log.holdout}
    # A run that is resumed here has no trained part in its bank yet, so the candidate's own episodes stand for that.
    bank = {**context.jobs.bank, "trained": context.run.path / (candidate.stage or "")}
    weakest = analyse_with_port(context, trials[rank(results)[-1]], bank)
    if weakest.finding:
        return candidate.fail(weakest.finding)
    assert candidate.own_result
    if not candidate.by_seed:
        candidate.own_feedback = candidate.feedback
    candidate.by_seed = [candidate.own_result, *results.values()]
    candidate.result = pool_seeds(candidate.by_seed)
    candidate.feedback = feedback_with_retrials(candidate, weakest, context.task.parts)
    return None
