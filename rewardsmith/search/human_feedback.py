"""Where a person comes in: the pause between rounds, and rules drafted from remarks."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ..designer.drafting import ask_for_rule, read_rule
from ..designer.llm import template_values
from ..errors import InputError, RewardError
from ..files import read_json, read_text, write_text
from ..runs.folder import NATIVE, START, Candidate, RunFolder
from ..runs.layout import ANALYSIS, RESULT, START_REWARD
from ..runs.leaderboard import Leaderboard
from ..runs.steering import Remark, draft_path, read_steering
from ..task.method import WITHOUT_CALLS
from ..task.settings import Rule
from ..video.clips import make_clips
from .candidates import NO_PORT, add_candidates
from .confirmation import select_best
from .context import Models, SearchContext, open_models
from .jobs import JobClient, refusal
from .port import port_native
from .retrials import retry_leaders


@dataclass(frozen=True)
class Pause:
    """A round has ended. `choices` are its trained candidates and the earlier best; `ask` is `parts.selection`."""

    run: str
    round: int
    choices: list[str]
    ask: str
    measured: bool


# It steers with the API's functions, and says whether the search should go on.
Person = Callable[[Pause], bool]


def apply_human_feedback(context: SearchContext, models: Models, person: Person | None) -> bool:
    """Bring the candidates and the winner up to date. False if the person wants no more rounds."""
    run = context.run
    _catch_up(context, models)
    number, order = run.state.rounds_done, Leaderboard(run).ranked(run.settled_candidates())
    if person is None or run.state.rounds_shown >= number or not order:
        return True
    latest = [c for c in order if c.round == number and c.status == "trained"]
    choices = latest + [c for c in order if c.round < number][:1]
    film(context, choices if context.task.search.clips else [])
    run.save_state(rounds_shown=number)
    ids, task = [candidate.id for candidate in choices], context.task
    going_on = person(Pause(str(run.path), number, ids, task.parts.selection, task.measure.defined))
    _catch_up(context, models)
    return going_on


def film(context: SearchContext, candidates: Sequence[Candidate]) -> None:
    """Film those that have no clips yet. Whatever goes wrong is a warning, as the results stand without clips."""
    context.warn(*make_clips(context.run.paths, context.task, candidates, context.say))


def port_start(context: SearchContext, models: Models) -> None:
    """Where the model may read the env's source, it ports the env's own reward, to have that as its first parent."""
    run = context.run
    if run.header.get("from_native") and context.task.search.source and START not in run.state.extras_done:
        if not context.jobs.env.source:
            context.warn(f"{NO_PORT} None of its source was found to port.")
            return
        context.say("Porting the env's own reward")
        try:
            write_text(run.path / START_REWARD, port_native(context.jobs, models).code)
        except RewardError as error:
            context.warn(f"{NO_PORT} {error.message}")


def _catch_up(context: SearchContext, models: Models) -> None:
    run = context.run
    given = {START: read_text(path, "reward")} if (path := run.path / START_REWARD).is_file() else {}
    given |= ({START: NATIVE} if run.header.get("from_native") else {}) | read_steering(run.path).added
    new = [
        Candidate(id, run.state.rounds_done, move="given", idea="The env's own reward." * (code == NATIVE), code=code)
        for id, code in given.items()
        if id not in run.state.extras_done
    ]
    add_candidates(context, models, new)
    for start in (c for c in run.settled_candidates() if c.id == START):
        if start.status == "refused" or (start.status == "failed" and start.code == NATIVE):
            raise refusal(start.findings)
    retry_leaders(context)
    select_best(context, run.settled_candidates())


def draft_rule(run: RunFolder, jobs: JobClient, remark: Remark, model: str) -> Rule:
    """The rule in the remark's draft file, which the model writes if there is none."""
    path, order = draft_path(run.path, remark.id), Leaderboard(run).ranked(run.candidates())
    if not path.exists():
        if model in WITHOUT_CALLS:
            example = 'such as: value = "np.abs(s.tilt)" and, on the next line, at_most = 0.2'
            raise InputError("no-model", f"`{model}` cannot draft a rule. Name a --model, or write {path}, {example}")
        write_text(path, _ask_for_rule(run, jobs, remark, model, order))
    try:
        return _try_rule(run, jobs, read_text(path, "draft of the rule"), order)
    except InputError as error:
        raise InputError(error.code, f"The rule in {path} cannot be used. {error.message}") from None


def _ask_for_rule(run: RunFolder, jobs: JobClient, remark: Remark, model: str, order: Sequence[Candidate]) -> str:
    analysis = run.paths.candidate(order[0].id) / ANALYSIS / RESULT if order else None
    habits = read_json(analysis)["habits"] if analysis and analysis.is_file() else {}
    values = {**template_values(jobs.env), "remark": remark.text, "habits": {k: v[0] for k, v in habits.items()}}
    remedy = f"The remark stands; you can write {draft_path(run.path, remark.id)}."
    with open_models(jobs.env.task, run.paths.calls, model=model) as models:

        def ask(attempt: int, problem: str) -> str:
            key = f"remark{remark.id}-a{attempt}"
            return ask_for_rule(models.calls, models.templates, key, {**values, "problem": problem})

        failure = InputError("bad-rule", f"The model could not draft a rule. {remedy}")
        return models.draft(ask, lambda text: _try_rule(run, jobs, text, order), failure)


def _try_rule(run: RunFolder, jobs: JobClient, text: str, candidates: Sequence[Candidate]) -> Rule:
    rule = read_rule(text, jobs.env.names)
    measured = [own[0] for own in jobs.measure_rules([rule], [run.path / c.stage for c in candidates if c.stage])]
    if problem := next((each.problem for each in measured if each.problem), None):
        raise InputError("bad-rule", problem)
    return rule
