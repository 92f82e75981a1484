"""A guide for a task: the user's own, one that a model writes and mends, or an earlier run's policy."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

from ..critic.guide import GuidePlay
from ..data import episodes as store
from ..data.description import COMMON_FIELDS, Description
from ..data.metrics import counted, listed, measures, number
from ..data.relevance import fields_to_trace
from ..designer.llm import read_reply, template_values
from ..errors import Finding, InputError, Paused, RewardError
from ..files import read_text
from ..llm.extract import extract_code
from ..llm.offline import GUIDE_KEY
from ..llm.provider import Message
from ..prompts import Templates
from ..reward.static_checks import text_errors
from ..runs.guide import GuideSummary, read_guide, save_guide
from ..runs.layout import EPISODES, GUIDE_POLICY, POLICY
from ..task.method import calls_a_model, needs_a_guide
from ..task.settings import Task
from ..workers.job import Job
from .context import Models, SearchContext
from .early_errors import early_errors
from .jobs import ENV_FAULTS, JobClient, for_a_model
from .policy_play import play_policy

# A model is asked again while its best guide succeeds less often than this.
ENOUGH_SUCCESS = 0.25
# What the prompt shows of starting states: how many, the entries of one field, and the characters in all.
_STARTS, _MOST_ENTRIES, _MOST_CHARACTERS = 3, 64, 2500
_NO_CODE = Finding(
    "contract", "The reply holds no complete code.", "Answer briefly, with `def guide(s, mem)` in a block."
)
_TO_SKIP = "This prompt asks for a guide. To go on without one, save the single word `skip` as its reply."


@dataclass(frozen=True)
class PolicyGuide:
    """The `file` of an earlier run's policy, that run and candidate in words, and how the run played it."""

    file: Path
    origin: str
    sample_actions: bool

    @property
    def header(self) -> dict[str, Any]:
        """What run.json keeps of it."""
        return {"guide_policy": {"origin": self.origin, "sample_actions": self.sample_actions}}


@dataclass(frozen=True)
class _Attempt:
    code: str | None
    played: GuidePlay

    @property
    def merit(self) -> tuple[float, ...]:
        if not (result := self.played.result):
            return -1.0, bool(self.code)
        # With no test of success, being kept counts as one.
        success = float(self.played.kept) if result.success is None else result.success
        return success, -np.inf if result.score is None else result.score

    def summary(self, task: Task, by: Literal["user", "model", "run"], attempts: int = 0) -> GuideSummary:
        played, result = self.played, self.played.result
        figures = {name: getattr(result, name) for name in ("success", "score", "fail_rate", "episodes") if result}
        guide = GuideSummary(by, self.code, played.kept, **figures, with_noise=played.noisy, attempts=attempts)
        return replace(guide, learnt_from=task.train.guided and played.kept)


def guide_refusal(findings: Sequence[Finding]) -> RewardError:
    return RewardError(findings[0].code, "The guide cannot be played.\n" + "\n".join(map(str, findings)))


def read_guide_file(path: Path) -> str:
    """What can be refused from its text alone is refused here."""
    if findings := text_errors(source := read_text(path, "guide"), "guide"):
        raise guide_refusal(findings)
    return source


def take_guide(jobs: JobClient, code: str) -> tuple[GuideSummary, list[Finding], list[str]]:
    """Play the user's guide, and add it to the bank if it is kept. Also gives its errors and its warnings."""
    played = jobs.play_guide(code)
    guide = _Attempt(code, played).summary(jobs.env.task, "user")
    if played.kept:
        jobs.add_guide(jobs.paths.guide_play(code))
    return guide, played.errors, [] if played.errors else _warnings(guide, played, jobs.env)


def take_policy(jobs: JobClient, policy: PolicyGuide) -> tuple[GuideSummary, list[Finding]]:
    """Play the policy of an earlier run as a guide. Also gives its errors."""
    file, origin = policy.file, policy.origin
    if not file.is_file():
        raise InputError("corrupt", f"{file} is missing. Copy the policy of {origin} there.")
    job = Job(play_policy(jobs.env, policy.sample_actions), jobs.paths.policy_play(), {POLICY: file})
    played = jobs.require(f"Playing the policy of {origin}", job)
    return replace(_Attempt(None, played).summary(jobs.env.task, "run"), origin=origin), played.errors


def refuse_guide_early(context: SearchContext, task: Task) -> None:
    """Before the first probe. Drafted measures may add fields, so a task without measures waits for that."""
    code, unprobed = context.run.header.get("guide"), task.measure.defined and not context.run.state.sim
    if code is not None and unprobed and (errors := early_errors(context.jobs, task, code, "guide")):
        raise guide_refusal(errors)


def use_given_guide(context: SearchContext) -> None:
    """If the run was given one."""
    run, warnings = context.run, list[str]()
    if not _was_given(run.header):
        return
    context.plan("Playing the guide", 0)
    if "guide" in run.header:
        guide, errors, warnings = take_guide(context.jobs, run.header["guide"])
    else:
        guide, errors = take_policy(context.jobs, PolicyGuide(run.path / GUIDE_POLICY, **run.header["guide_policy"]))
    save_guide(run.paths, guide)
    if errors:
        raise guide_refusal(errors)
    context.say(f"The guide: {guide.figures}")
    context.warn(*warnings)


def _was_given(header: Mapping[str, Any]) -> bool:
    return "guide" in header or "guide_policy" in header


def find_guide(context: SearchContext, models: Models) -> None:
    """Settle the guide of a search. Once that has begun no call is made for one, so its results stand."""
    run, jobs = context.run, context.jobs
    if _was_given(run.header):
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
    elif context.task.train.guided:
        context.warn("The guide's episodes were lost and it did not succeed again, so the critic does without them.")
    else:
        context.warn("The guide's episodes were lost and it did not succeed again, so the search goes on without it.")


def asks_for_guide(task: Task) -> bool:
    """Whether a search would: a guided one always, and any other should its exploration find no success."""
    has_model = calls_a_model(task)
    explores = task.critic.explore_steps != 0 and bool(task.measure.success)
    return has_model and (explores or bool(needs_a_guide(task))) and task.search.guide_attempts > 0


def wants_guide(jobs: JobClient) -> bool:
    """Whether a search that was given none asks for one, now that its env is probed."""
    task = jobs.env.task
    return asks_for_guide(task) and (bool(needs_a_guide(task)) or not has_success(jobs.bank.values()))


def has_success(bank: Iterable[Path]) -> bool:
    episodes = (episode for folder in bank for episode in store.load(folder / EPISODES, ()))
    return any(episode.really_succeeded for episode in episodes)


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
    may_ask = not (run.header.get("before_guides") or run.paths.has_begun())
    limit = context.task.search.guide_attempts if may_ask and wants_guide(jobs) else 0
    tried: list[_Attempt] = []
    dialogue: tuple[Message, ...] = ()
    while calls.has(key := f"{GUIDE_KEY}{len(tried)}") or (len(tried) < limit and not calls.replay_lacks(key)):
        if not tried:
            why = "Training is to be guided" if context.task.train.guided else "Exploration found no success"
            context.say(f"{why}, so the model is asked for a guide")
            dialogue = opening = guide_messages(jobs, models.templates)
        context.plan("Asking for a guide", 0)
        try:
            reply = calls.reply(key, *dialogue)
        except Paused as pause:
            if pause.status != "waiting" or context.task.train.guided:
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
        save_guide(run.paths, best.summary(context.task, "model", len(tried)))
        if best.merit[0] >= ENOUGH_SUCCESS:
            break
        # Only the latest attempt is shown, so that the prompt does not grow.
        answer = read_reply(reply)[2]
        dialogue = (*opening, answer, Message("user", _what_went_wrong(latest, jobs.env, models.templates)))
    if not tried:
        return None
    guide = best.summary(context.task, "model", len(tried))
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
    errors = [for_a_model(error) for error in attempt.played.errors]
    values = {"played": attempt.played, "findings": errors, "lines": (attempt.code or "").split("\n")}
    return templates.render("guide-repair.md.j2", **values, **template_values(env))


def _warnings(guide: GuideSummary, played: GuidePlay, env: Description) -> list[str]:
    masked = f"{played.illegal:.0%} of the guide's actions were illegal under the env's mask, and were replaced."
    warnings = [masked] if played.illegal >= 0.005 else []
    if guide.kept or env.task.train.guided:  # A guided run stops without a guide, and says why.
        return warnings
    why = why_dropped(guide, env)
    if guide.by == "model":
        return [f"{why}, so the search goes on without one. In a new run, you can give your own with --guide."]
    return [*warnings, f"{why}, so it is dropped."]


def why_dropped(guide: GuideSummary, env: Description) -> str:
    name = f"The policy of {guide.origin}" if guide.origin else "The guide"
    if guide.by == "model":
        fell_short = "succeeded" if env.task.measure.success else "was clearly above untrained play"
        return f"No guide that the model wrote {fell_short}, in {counted(guide.attempts, 'attempt')}"
    if env.task.measure.success:
        return f"{name} never succeeded ({guide.figures})"
    if env.task.measure.defined or env.task.measure.fail:
        baselines = f"random play gets {measures(env.random)}, and doing nothing {measures(env.idle)}"
        return f"{name} is not clearly above untrained play ({guide.figures}; {baselines})"
    return "The task has no measure to judge the guide by"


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
