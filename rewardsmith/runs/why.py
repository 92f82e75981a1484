"""One sentence on why a candidate is not the winner: who beat it, on what, and at which step."""

from collections.abc import Sequence
from contextlib import suppress

from ..data.metrics import Result, measures, number
from ..errors import InputError
from ..files import read_json
from ..stats.ranking import TIE_Z, achieving, rank, rate_lead, shows_signal
from .folder import Candidate, RunFolder
from .layout import read_log, stages
from .leaderboard import Leaderboard

Values = Sequence[float | None]


def why_it_lost(
    run: RunFolder, board: Leaderboard, candidate: Candidate, winner: Candidate | None, others: Sequence[Candidate]
) -> str | None:
    """None for the winner, and for one that is still in training."""
    if candidate is winner or candidate.status == "pending":
        return None
    if candidate.status == "duplicate":
        return f"It is the same reward as {candidate.duplicate_of}."
    if candidate.status in _FAULTS or not candidate.result:
        cause = " ".join(candidate.findings[0].message.split()).split(". ")[0].rstrip(".") if candidate.findings else ""
        return _FAULTS.get(candidate.status, "It has no result") + (f": {cause}." if cause else ".")
    if judged := _judged(board, candidate):
        return judged
    if candidate.status == "stopped":
        return _stopped(run, board, candidate, others)
    return _outranked(run, board, candidate, winner)


_FAULTS = {
    "refused": "The critic refused it",
    "screened-out": "It was not trained, as it prefers the wrong episodes",
    "failed": "It broke in training",
}


def _judged(board: Leaderboard, candidate: Candidate) -> str | None:
    for choice in reversed(board.choices):
        if choice.counts and choice.worse == candidate.id:
            judge = "A person" if choice.by == "person" else "A model that saw its frames"
            return f"{judge} preferred {choice.better} to it, in choice {choice.id}."
    return None


def _stopped(run: RunFolder, board: Leaderboard, candidate: Candidate, others: Sequence[Candidate]) -> str:
    steps, there = candidate.env_steps, {}
    for other in (c for c in others if c.round == candidate.round and not c.extra and c is not candidate):
        logs = [(stage, read_log(stage)) for stage in stages(run.paths.candidate(other.id))]
        # One that had ended by itself stood at the cut as it ended.
        for stage, log in logs:
            if log.result and (log.env_steps == steps or (log.stop and log.env_steps < steps)):
                own = [log.result.rules.get(name) for name in run.stored_task.rules]
                there[other.id] = log.result, [*own, *(board.value(str(stage), rule) for rule in board.steering.rules)]
    order = rank({id: result for id, (result, _) in there.items()})
    # The log of the cuts has the order under the rules of the time. Nothing makes it again, so a run opens without it.
    with suppress(InputError, FileNotFoundError):
        cuts = read_json(run.paths.round_cuts(candidate.round), parse=lambda cuts: [cut["ranking"] for cut in cuts])
        order = next((each for each in reversed(cuts) if candidate.id in each), order)
    if not (rival := next((id for id in order if id in there), None)):
        return f"It fell behind in its round's race, and was stopped at step {steps:,}."
    assert candidate.result
    margin = _margin(board, there[rival], (candidate.result, board.values(candidate)))
    return f"It was stopped at step {steps:,}, where {rival} {margin}."


def _outranked(run: RunFolder, board: Leaderboard, candidate: Candidate, winner: Candidate | None) -> str | None:
    assert candidate.result
    if not run.stored_task.measure.defined:
        return "The task has no measure, and nobody has preferred it to the leader."
    if candidate.id in run.state.lost_to_native:
        return "It led the search, but did not beat the env's own reward on fresh seeds."
    if not shows_signal(candidate.result, *board.baselines):
        return f"With {measures(candidate.result)}, it is not clearly better than random play and doing nothing."
    if not (winner and winner.result):
        return "On fresh seeds it was no better than chance." if candidate.id in run.state.confirmations else None
    if judge := board.judge_of(winner):
        return f"A {judge} prefers {winner.id}, and has not chosen between the two."
    margin = _margin(board, (winner.result, board.values(winner)), (candidate.result, board.values(candidate)))
    return f"{winner.id} {margin}."


def _margin(board: Leaderboard, ahead: tuple[Result, Values], behind: tuple[Result, Values]) -> str:
    """What puts the first ahead, in the order in which the ranking asks."""
    (theirs, their_values), (own, own_values) = ahead, behind
    compared = list(zip(board.rules, their_values, own_values, strict=True))
    ruled = compared if compared and "own" in achieving({"theirs": theirs, "own": own}, *board.baselines) else []
    for rule, their, value in ruled:
        if rule.shortfall(value) > rule.shortfall(their):
            return f"led on the rule that {rule}, with {number(their)} against its {number(value)}"
    rate = "success" if own.success is not None else "fail rate"
    rates = (each.rate if rate == "success" else 1 - each.rate for each in (theirs, own))
    on_rate = "led on {}, with {:.2f} against its {:.2f}".format(rate, *rates)
    if rate_lead(theirs, own) >= TIE_Z:
        return on_rate
    tied = f", as {rate} was too close to tell" if own.success is not None or own.fail_rate is not None else ""
    for rule, their, value in ruled:
        if rule.better and ((their or 0.0) - (value or 0.0)) * (1 if rule.better == "higher" else -1) > 0:
            return f"led on the rule that {rule}, with {number(their)} against its {number(value)}{tied}"
    if theirs.score is not None and own.score is not None and theirs.score > own.score:
        return f"led on score, with {number(theirs.score)} against its {number(own.score)}{tied}"
    level = f"was level with it at {measures(own)}, and a tie goes to the one that learnt sooner, or else came first"
    return on_rate if theirs.rate > own.rate else level
