"""Which combinations of the loop's parts make no sense, and why."""

from collections.abc import Iterator

from .task import Task

# The style of prompt that asks for the terms which a combiner takes.
_ASKED_BY = {"sign": "dense-sparse", "counts": "progress"}
_SHOW_MEASURES = ("result", "diagnoses", "warnings", "changes", "curves", "episodes")


def asks_a_model(task: Task) -> bool:
    return task.parts.proposer in ("model", "two-step")


def needs_a_language_model(task: Task) -> list[str]:
    """The settings that `builtin` cannot serve."""
    parts = task.parts
    needs = {
        "`critic.reviews`": task.critic.reviews,
        "`search.read_failures`": task.search.read_failures,
        '`parts.proposer = "two-step"`': parts.proposer == "two-step",
        f'`parts.prompts = "{parts.prompts}"`': parts.prompts in ("dense-sparse", "progress", "library"),
    }
    return [name for name, needed in needs.items() if needed]


def combination_problems(task: Task) -> Iterator[str]:
    yield from _proposing(task)
    yield from _combining(task)
    yield from _feeding_back(task)


def _proposing(task: Task) -> Iterator[str]:
    parts = task.parts
    if not asks_a_model(task):
        for setting in [*needs_a_language_model(task), *(["`parts.examples`"] if parts.examples else [])]:
            yield f"The proposer `{parts.proposer}` asks no language model, so {setting} would do nothing."
    if parts.signals and parts.proposer != "ranking":
        yield '`parts.signals` is read only by `proposer = "ranking"`, as in --method heron.'
    if parts.examples and (parts.combiner not in ("sum", "clip") or parts.prompts == "library"):
        yield "`parts.examples` shows free rewards whose terms are summed, which is not what this method asks for."


def _combining(task: Task) -> Iterator[str]:
    parts, wanted = task.parts, _ASKED_BY.get(task.parts.combiner)
    if wanted and parts.prompts != wanted and parts.proposer != "tuner" and not task.search.prompts:
        yield f'The combiner `{parts.combiner}` takes terms that only `prompts = "{wanted}"` asks the model for.'
    if parts.combiner == "hierarchy" and parts.proposer != "ranking":
        yield 'The combiner `hierarchy` takes signals in order of importance, which `proposer = "ranking"` gives.'
    if parts.combiner in ("counts", "hierarchy") and task.critic.screen != "off":
        yield (
            f"What the combiner `{parts.combiner}` pays depends on all of training so far, so no screen can re-score "
            'stored episodes. Set `critic.screen = "off"`.'
        )


def _feeding_back(task: Task) -> Iterator[str]:
    parts = task.parts
    if parts.history in ("exchange", "dialogue") and parts.parents != "round-best":
        yield f'`history = "{parts.history}"` is a conversation about one parent, so it needs `parents = "round-best"`.'
    if parts.history == "winners" and parts.parents == "none":
        yield '`history = "winners"` shows earlier rewards, and `parents = "none"` is for showing none.'
    if task.search.read_failures and parts.parents == "none":
        yield '`search.read_failures` buys feedback that no prompt would show, since `parents = "none"`.'
    telling = [f"the feedback `{name}`" for name in parts.feedback if name in _SHOW_MEASURES]
    telling += ['`history = "ledger"`'] if parts.history == "ledger" else []
    telling += ["`search.read_failures`"] if task.search.read_failures else []
    if telling and not parts.show_measures:
        yield f"`parts.show_measures` is false, but {', '.join(telling)} would give the measures away."
