"""A guide for a task: the user's own, or one that a model writes and mends where exploration has found no success."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np

from ..critic.guide import GuidePlay
from ..data import episodes as store
from ..data.description import COMMON_FIELDS, Description
from ..data.metrics import counted, listed, measures, number
from ..data.relevance import fields_to_trace
from ..designer.llm import read_reply, template_values, without_env_text
from ..errors import Finding, InputError, Paused, RewardError
from ..llm.backends import GUIDE_KEY
from ..llm.extract import extract_code
from ..llm.provider import Message
from ..prompts import Templates
from ..runs.guide import GuideSummary, read_guide, save_guide
from ..runs.layout import EPISODES
from ..task.settings import Task
from ..task.taskfile import asks_a_model
from .context import Models, SearchContext
from .early_errors import early_errors
from .jobs import ENV_FAULTS, JobClient

# A model is asked again while its best guide succeeds less often than this.
ENOUGH_SUCCESS = 0.25
# What the prompt shows of starting states: how many, the entries of one field, and the characters in all.
_STARTS, _MOST_ENTRIES, _MOST_CHARACTERS = 3, 64, 2500
_NO_CODE = Finding(
    "contract", "The reply holds no complete code.", "Answer briefly, with `def guide(s, mem)` in a block."
)
_TO_SKIP = "This prompt asks for a guide. To go on without one, save the single word `skip` as its reply."


@dataclass(frozen=True)
class _Attempt:
    code: str | None
    played: GuidePlay

    @property
    def merit(self) -> tuple[float, ...]:
        if not (result := self.played.result):
            return -1.0, bool(self.code)
        return result.success or 0.0, -np.inf if result.score is None else result.score

    def summary(self, by: Literal["user", "model"], attempts: int = 0) -> GuideSummary:
        played, result = self.played, self.played.result
        figures = {name: getattr(result, name) for name in ("success", "score", "fail_rate", "episodes") if result}
        return GuideSummary(by, self.code, played.kept, **figures, with_noise=played.noisy, attempts=attempts)


def guide_refusal(findings: Sequence[Finding]) -> RewardError:
    return RewardError(findings[0].code, "The guide cannot be played.\n" + "\n".join(map(str, findings)))


def take_guide(jobs: JobClient, code: str) -> tuple[GuideSummary, list[Finding], list[str]]:
    """Play the user's guide, and add it to the bank if it is kept. Also gives its errors and its warnings."""
    played = jobs.play_guide(code)
    guide = _Attempt(code, played).summary("user")
    if played.kept:
        jobs.add_guide(jobs.paths.guide_play(code))
    return guide, played.errors, [] if played.errors else _warnings(guide, played, jobs.env)


def refuse_guide_early(context: SearchContext, task: Task) -> None:
    """Before the first probe. Drafted measures may add fields, so a task without measures waits for that."""
    code, unprobed = context.run.header.get("guide"), task.measure.defined and not context.run.state.sim
    if code is not None and unprobed and (errors := early_errors(context.jobs, task, code, "guide")):
        raise guide_refusal(errors)


def use_given_guide(context: SearchContext) -> None:
    """If the run was given one."""
    if (code := context.run.header.get("guide")) is None:
        return
    context.plan("Playing the guide", 0)
    guide, errors, warnings = take_guide(context.jobs, code)
    save_guide(context.run.paths, guide)
    if errors:
        raise guide_refusal(errors)
    context.say(f"The guide: {guide.figures}")
    context.warn(*warnings)


def find_guide(context: SearchContext, models: Models) -> None:
    """Settle the guide of a search. Once that has begun no call is made for one, so its results stand."""
    run, jobs = context.run, context.jobs
    if "guide" in run.header:
        use_given_guide(context)
        return
    guide = read_guide(run.paths)
    if not (guide and run.paths.has_begun()):
        guide = _ask_for_guide(context, models)
    if not (guide and guide.kept and guide.code):
        return
    # Its play is stored, unless the files were lost.
    if _try(jobs, guide.code).kept:
        jobs.add_guide(run.paths.guide_play(guide.code))
    else:
        context.warn("The guide's episodes were lost and it did not succeed again, so the search goes on without it.")


def asks_for_guide(task: Task) -> bool:
    """Whether a search would, should its exploration find no success."""
    has_model = asks_a_model(task) and task.search.model != "builtin"
    explores = task.critic.explore_steps != 0
    return has_model and explores and bool(task.measure.success) and task.search.guide_attempts > 0


def has_success(bank: Iterable[Path]) -> bool:
    return any(episode.outcome.success for folder in bank for episode in store.load(folder / EPISODES, ()))


def guide_messages(jobs: JobClient, templates: Templates) -> tuple[Message, ...]:
    """The conversation that asks for a guide."""
    env = jobs.env
    shape = next(entry.field.shape for entry in env.fields if entry.field.name == "action")
    action_shape = f"({', '.join(map(str, ('N', *shape)))}{'' if shape else ','})"
    values = {**template_values(env), "action_shape": action_shape, "starts": _starting_states(jobs)}
    system, user = (templates.render(name, **values) for name in ("guide-system.md.j2", "guide.md.j2"))
    return Message("system", system), Message("user", user)


def _ask_for_guide(context: SearchContext, models: Models) -> GuideSummary | None:
    """The calls are `guide-a0`, then `guide-a1` for a second attempt. Those that are stored always count."""
    run, jobs, calls = context.run, context.jobs, models.calls
    may_ask = asks_for_guide(context.task) and not (run.header.get("before_guides") or run.paths.has_begun())
    limit = context.task.search.guide_attempts if may_ask and not has_success(jobs.bank.values()) else 0
    tried: list[_Attempt] = []
    dialogue: tuple[Message, ...] = ()
    while calls.has(key := f"{GUIDE_KEY}{len(tried)}") or (len(tried) < limit and not calls.replay_lacks(key)):
        if not tried:
            context.say("Exploration found no success, so the model is asked for a guide")
            dialogue = opening = guide_messages(jobs, models.templates)
        context.plan("Asking for a guide", 0)
        try:
            reply = calls.reply(key, *dialogue)
        except Paused as pause:
            if pause.status != "waiting":
                raise
            raise Paused(pause.code, f"{pause.message}\n{_TO_SKIP}") from None
        assert reply
        if reply.text.strip().strip("`.").lower() == "skip":
            break
        context.warn(*reply.warnings)
        code = extract_code(reply.text, "guide") if reply.complete else None
        tried.append(latest := _Attempt(code, _try(jobs, code) if code else GuidePlay([_NO_CODE])))
        result, best = latest.played.result, max(tried, key=lambda attempt: attempt.merit)
        context.say(f"Guide {len(tried)}: {measures(result) if result else f'refused: {latest.played.errors[0]}'}")
        save_guide(run.paths, best.summary("model", len(tried)))
        if best.merit[0] >= ENOUGH_SUCCESS:
            break
        # Only the latest attempt is shown, so that the prompt does not grow.
        answer = read_reply(reply)[2]
        dialogue = (*opening, answer, Message("user", _what_went_wrong(latest, jobs.env, models.templates)))
    if not tried:
        return None
    guide = best.summary("model", len(tried))
    context.warn(*_warnings(guide, best.played, jobs.env))
    return guide


def _try(jobs: JobClient, code: str) -> GuidePlay:
    """A model's guide may drive the env where it breaks, which need not end the search."""
    try:
        return jobs.play_guide(code)
    except InputError as error:
        if error.code not in ENV_FAULTS:
            raise
        return GuidePlay([Finding(error.code, error.message, "Act more gently, and keep clear of that state.")])


def _what_went_wrong(attempt: _Attempt, env: Description, templates: Templates) -> str:
    errors = [replace(error, message=without_env_text(error.message)) for error in attempt.played.errors]
    values = {"played": attempt.played, "findings": errors, "lines": (attempt.code or "").split("\n")}
    return templates.render("guide-repair.md.j2", **values, **template_values(env))


def _warnings(guide: GuideSummary, played: GuidePlay, env: Description) -> list[str]:
    masked = f"{played.illegal:.0%} of the guide's actions were illegal under the env's mask, and were replaced."
    warnings = [masked] if played.illegal >= 0.005 else []
    if guide.kept:
        return warnings
    if guide.by == "model":
        why = f"No guide that the model wrote succeeded, in {counted(guide.attempts, 'attempt')}"
        return [f"{why}, so the search goes on without one. In a new run, you can give your own with --guide."]
    if env.task.measure.success:
        why = f"The guide never succeeded ({guide.figures})"
    elif env.task.measure.defined or env.task.measure.fail:
        baselines = f"random play gets {measures(env.random)}, and doing nothing {measures(env.idle)}"
        why = f"The guide is not clearly above untrained play ({guide.figures}; {baselines})"
    else:
        why = "The task has no measure to judge the guide by"
    return [*warnings, f"{why}, so it is dropped."]


def _starting_states(jobs: JobClient) -> list[str]:
    """A line for each field with its value at a few starts. Those that matter come first, as space is short."""
    small = [entry.field.name for entry in jobs.env.fields if np.prod(entry.field.shape) <= _MOST_ENTRIES]
    names = [name for name in dict.fromkeys([*fields_to_trace(jobs.env), *small]) if name in {*small} - COMMON_FIELDS]
    episodes = list({e.seed: e for e in store.load(jobs.bank["explored"] / EPISODES, names)}.values())
    lines, size = list[str](), 0
    for at, name in enumerate(names):
        values = [_written(episode.rows[name][0]) for episode in episodes]
        line = f"`{name}`: " + (f"always {values[0]}" if len(set(values)) == 1 else " | ".join(values[:_STARTS]))
        if (size := size + len(line)) > _MOST_CHARACTERS:
            return [*lines, f"Not shown: {listed(f'`{name}`' for name in names[at:])}"]
        lines.append(line)
    return lines


def _written(value: np.ndarray) -> str:
    if np.ndim(value):
        return f"[{', '.join(map(_written, value))}]"
    return number(round(float(value), 6)) if value.dtype.kind == "f" else str(value)
