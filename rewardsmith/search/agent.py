"""A search whose designer is a coding agent. It submits each round's rewards, and says when to confirm."""

from collections.abc import Sequence

from ..data.metrics import counted, measures
from ..designer.protocol import Brief, Designer, Draft, Parent
from ..runs.folder import RunFolder
from ..runs.leaderboard import Leaderboard
from ..runs.steering import Submitted, read_steering
from ..runs.summary import summarise_run
from .context import Ending


class AgentDesigner(Designer):
    """What was submitted is final: the agent has the critic to check it with first."""

    def __init__(self, run: RunFolder) -> None:
        self._run = run

    def propose(self, brief: Brief) -> Draft:
        given = read_steering(self._run.path).rounds[brief.round - 1][brief.slot]
        return Draft(given.code, given.idea, final=True)


def submitted_briefs(round: int, rewards: Sequence[Submitted], run: RunFolder) -> list[Brief]:
    """The leader stands as each one's parent, so that its feedback says what changed."""
    leaders = Leaderboard(run).ranked(run.settled_candidates())[:1]
    parents = tuple(Parent(each.id, each.code or "", "") for each in leaders)
    return [Brief(f"r{round}c{slot + 1}", round, slot, "submitted", parents) for slot in range(len(rewards))]


def has_work(run: RunFolder) -> bool:
    """Whether a round or a confirmation that was asked for is still to be done."""
    asked = read_steering(run.path)
    return len(asked.rounds) > run.state.rounds_done or len(asked.confirmations) > len(run.state.confirmed_so_far)


def awaiting_agent(run: RunFolder) -> Ending | None:
    """None if the agent has asked for a confirmation since its last round."""
    asked, done, rounds = read_steering(run.path), run.state.rounds_done, run.stored_task.search.rounds
    if asked.confirmations[-1:] == [done]:
        return None
    steps = ["submit another round"] * (done < rounds) + ["confirm the leader"] * bool(run.state.best)
    then = f"{' or '.join(steps).capitalize()}." if steps else "No candidate has beaten random play and doing nothing."
    return "waiting", f"{done} of {counted(rounds, 'round')} done. {then}" if done else "Submit the first round."


def note_confirmation(run: RunFolder, ending: Ending) -> None:
    """Each is kept, as the more there are, the likelier it is that one flatters."""
    best, earlier = summarise_run(run).best, run.state.confirmed_so_far
    said = f"{best.id} got {measures(best.confirmed.result)}" if best and best.confirmed else ending[1].rstrip(".")
    count = len(read_steering(run.path).confirmations)
    run.save_state(confirmed_so_far=[*earlier[: count - 1], f"After round {run.state.rounds_done}, {said}."])
