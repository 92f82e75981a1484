"""The search. Resuming is running it again: finished rounds, calls and jobs are found in the run folder."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial

from ..analyzer.successes import describe_success
from ..designer.protocol import Brief
from ..errors import InputError
from ..files import from_json, read_json, read_text, write_json
from ..runs.folder import Candidate
from ..runs.layout import START_REWARD
from ..runs.leaderboard import Leaderboard
from ..runs.steering import read_steering
from ..runs.tensorboard import write_curves
from ..task.method import AGENT, reads_remarks
from ..task.settings import Rule, Task
from .agent import awaiting_agent, note_confirmation, submitted_briefs
from .budget import planned_steps
from .candidates import drop_checkpoints, race, refresh_bank, restore_lost, tune
from .confirmation import conclude, reached_stop_at
from .context import Ending, SearchContext, open_models
from .drafted_measures import probe_with_measures
from .early_errors import early_errors
from .feedback import write_feedback
from .guide import find_guide, refuse_guide_early
from .guided import set_demonstrator, with_guided_advice
from .human_feedback import Person, apply_human_feedback, film, port_start
from .jobs import ENV_FAULTS, refusal
from .labeller import labelling
from .parents import readable_code, write_briefs
from .proposals import make_designer, propose
from .retrials import retry_leaders


@dataclass(frozen=True)
class RoundPlan:
    """What a round asks for, the rules by which it races, and the ids of the remarks in its prompts."""

    briefs: list[Brief]
    rules: list[Rule]
    remarks: list[int]


def search(context: SearchContext, task: Task, approved: bool, person: Person | None) -> Ending:
    run, fault, by_agent = context.run, None, task.search.model == AGENT
    # Drafted measures may add fields, so without measures the start's fields are checked only after the probe.
    unprobed = task.measure.defined and not run.state.sim and (run.path / START_REWARD).is_file()
    if unprobed and (errors := early_errors(context.jobs, task, read_text(run.path / START_REWARD, "reward"))):
        raise refusal(errors)
    refuse_guide_early(context, task)
    with open_models(task, run.paths.calls, context.limits, say=context.say) as models, labelling(context, models):
        probe_with_measures(context, task, models, approved)
        find_guide(context, models)
        set_demonstrator(context)
        restore_lost(context)
        port_start(context, models)
        designer = make_designer(context, models)
        while apply_human_feedback(context, models, person):
            round, earlier = run.state.rounds_done + 1, run.settled_candidates()
            if by_agent and round > len(read_steering(run.path).rounds):
                break
            if not by_agent and (fault or round > task.search.rounds or reached_stop_at(context, earlier)):
                break
            plan = _plan_round(context, round, earlier)
            proposals = propose(context, models, designer, plan.briefs, earlier)
            batch = race(context, round, proposals, plan.rules)
            fault = _shared_fault(batch)
            write_feedback(context, models, batch, earlier)
            run.save_state(rounds_done=round, remarks_heard=sorted({*run.state.remarks_heard, *plan.remarks}))
            drop_checkpoints(context, batch)
            write_curves(run)
        if by_agent and (waiting := awaiting_agent(run)):
            return waiting
        tune(context, models)
        retry_leaders(context)
        ending = with_guided_advice(context, conclude(context, run.settled_candidates(), fault), searched=True)
    if by_agent:
        note_confirmation(run, ending)
    write_curves(run)
    # An agent is waiting, and asks for the clips that it wants.
    filmed = min(task.search.clips, 1) if by_agent else task.search.clips
    film(context, Leaderboard(run).ranked(run.settled_candidates())[:filmed])
    return ending


def _plan_round(context: SearchContext, round: int, earlier: Sequence[Candidate]) -> RoundPlan:
    """Once a round has a reply or a candidate its plan is fixed, so later steering waits for the next round."""
    run, task = context.run, context.task
    context.say(title := f"Round {round} of {task.search.rounds}")
    if task.search.model == AGENT:
        context.plan(title, len(read_steering(run.path).rounds[round - 1]))
    else:
        context.jobs.progress.plan(title, planned_steps(context.task, task.search.rounds - round + 1))
    refresh_bank(context)
    path = run.paths.round_plan(round)
    if not (path.is_file() and (run.paths.has_replies(round) or run.paths.candidate_records(round))):
        leaderboard = Leaderboard(run)
        heard = [remark.id for remark in leaderboard.steering.standing_remarks if reads_remarks(task)]
        shown = [replace(c, code=readable_code(run, c.code) or c.code) for c in earlier]
        success = describe_success(context.jobs.env, context.jobs.bank.values())
        if task.search.model == AGENT:
            briefs = submitted_briefs(round, leaderboard.steering.rounds[round - 1], run)
        else:
            briefs = write_briefs(round, task, shown, leaderboard, success)
        write_json(path, asdict(RoundPlan(briefs, leaderboard.steering.rules, heard)))
    return read_json(path, "Restore it, or delete it to have the round planned again.", partial(from_json, RoundPlan))


def _shared_fault(batch: Sequence[Candidate]) -> str | None:
    """The one error with which a whole round failed, if it did. Raises if that error is the env's."""
    if any(candidate.status not in ("refused", "failed", "duplicate") for candidate in batch):
        return None
    failed = [candidate.findings[0] for candidate in batch if candidate.status == "failed"]
    if failed and all(finding.code in ENV_FAULTS for finding in failed):
        raise InputError(failed[0].code, f"Every trial in round {batch[0].round} failed. {failed[0].message}")
    faults = [(c.findings[0].code, c.findings[0].message) for c in batch if c.status != "duplicate"]
    if len(faults) > 1 and len(set(faults)) == 1:
        return f"Every candidate in round {batch[0].round} failed with the same error: {faults[0][1]}"
    return None
