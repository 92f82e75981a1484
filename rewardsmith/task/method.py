"""What a task's method needs: a model, a guide, and parts that go together."""

from collections.abc import Iterator

from .settings import SEES_FRAMES, Task

# The model of a run whose rewards are submitted from outside, and the models that can be asked nothing.
AGENT = "agent"
WITHOUT_CALLS = ("builtin", AGENT)
# The style of prompt that asks for the terms which a combiner takes.
_ASKED_BY = {"sign": "dense-sparse", "counts": "progress"}
MOST_LABELS, MOST_LABEL_ROUNDS = 1000, 100
_SHOW_MEASURES = ("result", "diagnoses", "warnings", "changes", "curves", "episodes")


def method_problems(task: Task) -> Iterator[str]:
    """Parts of a method that do not go together."""
    parts = task.parts
    if not asks_a_model(task):
        for setting in [*needs_a_language_model(task), *(["`parts.examples`"] if parts.examples else [])]:
            yield f"The proposer `{parts.proposer}` asks no language model, so {setting} would do nothing."
    if parts.signals and parts.proposer != "ranking":
        yield '`parts.signals` is read only by `proposer = "ranking"`, as in --method heron.'
    if parts.examples and (parts.combiner not in ("sum", "clip") or parts.prompts == "library"):
        yield "`parts.examples` shows free rewards whose terms are summed, which is not what this method asks for."

    wanted = _ASKED_BY.get(parts.combiner)
    if wanted and parts.prompts != wanted and parts.proposer != "tuner" and not task.search.prompts:
        yield f'The combiner `{parts.combiner}` takes terms that only `prompts = "{wanted}"` asks the model for.'
    if parts.combiner == "hierarchy" and parts.proposer != "ranking":
        yield 'The combiner `hierarchy` takes signals in order of importance, which `proposer = "ranking"` gives.'
    if parts.combiner in ("counts", "hierarchy") and task.critic.screen != "off":
        yield (
            f"What the combiner `{parts.combiner}` pays depends on all of training so far, so no screen can re-score "
            'stored episodes. Set `critic.screen = "off"`.'
        )

    if parts.proposer == "none" and not parts.learns:
        yield '`proposer = "none"` designs no term, so it needs a `reward_model`, `imitation` or `novelty`.'
    if parts.proposer == "none" and parts.reward_model in ("redistribution", "alignment"):
        yield f'The reward model `{parts.reward_model}` weighs designed terms, and `proposer = "none"` gives it none.'
    if parts.learns and parts.combiner in ("sign", "counts", "hierarchy"):
        yield f"The combiner `{parts.combiner}` takes terms of its own kind, and no learned ones."
    if parts.labeller == "image-text" and parts.needs_labels and parts.reward_model not in SEES_FRAMES:
        yield f"An image-text model labels frames, and `{parts.reward_model}` has none. Use `model` or `measures`."
    if parts.needs_labels and (parts.labels > MOST_LABELS or parts.label_rounds > MOST_LABEL_ROUNDS):
        yield f"`parts.labels` may be up to {MOST_LABELS:,}, and `parts.label_rounds` up to {MOST_LABEL_ROUNDS}."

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


def asks_a_model(task: Task) -> bool:
    return task.parts.proposer in ("model", "two-step")


def takes_a_model(task: Task) -> bool:
    """Whether the method has a use for one: for rewards, for labels, or for a guide to imitate."""
    return asks_a_model(task) or task.parts.labelled_by_a_model or task.parts.imitation != "none"


def needs_a_guide(task: Task) -> str:
    """The setting that cannot do without one, if any."""
    return "--guided" if task.train.guided else "`parts.imitation`" * (task.parts.imitation != "none")


def calls_a_model(task: Task) -> bool:
    """Whether rewardsmith itself can put a question to one."""
    return takes_a_model(task) and task.search.model not in WITHOUT_CALLS


def reads_remarks(task: Task) -> bool:
    return asks_a_model(task) and task.search.model != "builtin"


def needs_a_language_model(task: Task) -> list[str]:
    """The settings that `builtin` cannot serve."""
    parts = task.parts
    needs = {
        "`critic.reviews`": task.critic.reviews,
        "`search.read_failures`": task.search.read_failures,
        "--source": task.search.source,
        '`parts.proposer = "two-step"`': parts.proposer == "two-step",
        f'`parts.prompts = "{parts.prompts}"`': parts.prompts in ("dense-sparse", "progress", "library"),
    }
    return [name for name, needed in needs.items() if needed]
