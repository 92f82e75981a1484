"""Training the leader again on other seeds, so that it leads by its reward and not by its luck."""

from ..data.metrics import pool_seeds
from ..envs.seeding import derive_seeds
from ..errors import Finding
from ..runs.candidate import Candidate
from ..runs.leaderboard import Standing
from ..stats.ranking import rank
from .bench import Bench
from .confirmation import first_fault, train_seeds
from .feedback import with_retrials
from .rounds import settled_candidates
from .trainings import analyse


def retry_leaders(bench: Bench) -> None:
    """A leader may fall behind by it. The next is then tried too, until one that has been tried leads."""
    while bench.task.search.retrials and bench.task.measure.defined:
        standing = Standing(bench.run)
        leader = next(iter(standing.contenders(settled_candidates(bench.run))), None)
        if leader is None or leader.by_seed or standing.judge_of(leader):
            return
        if fault := _retry(bench, leader):
            leader.fail(fault)
        bench.record(leader)


def _retry(bench: Bench, leader: Candidate) -> Finding | None:
    assert leader.code and leader.result
    search = bench.task.search
    # Not those of confirmation, which must choose nothing.
    seeds = derive_seeds(search.retrials, search.seed, "retrial")
    bench.say(f"Trying {leader.id} on {len(seeds)} more seed{'s' * (len(seeds) > 1)}")
    bench.meter.plan(f"Trying {leader.id} again", len(seeds) * bench.task.train.steps)
    trainings = train_seeds(bench.lab, leader.code, seeds, bench.run.path / "retrials" / leader.id, bench.warm_start)
    if fault := first_fault(trainings):
        return fault
    results = {at: training.record.holdout for at, training in enumerate(trainings) if training.record.holdout}
    weakest = analyse(bench.lab, trainings[rank(results)[-1]]).result()
    if weakest.get("finding"):
        return Finding(**weakest["finding"])
    leader.by_seed = [leader.result, *results.values()]
    leader.result = pool_seeds(leader.by_seed)
    leader.feedback = with_retrials(leader, weakest, bench.task.parts)
    return None
