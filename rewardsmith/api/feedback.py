"""Steering a run. Each of these is safe while the run is going, and `resume` acts on it."""

from pathlib import Path

from ..errors import Finding, InputError, Paused, suggest
from ..files import write_text
from ..llm.calls import check_model
from ..runs import steering
from ..runs.folder import RunFolder
from ..runs.leaderboard import Leaderboard
from ..runs.style import WISHES, style_rules
from ..runs.summary import RemarkSummary, RunSummary, summarise_run
from .inputs import StrPath, read_reward
from .results import RunResult

LONGEST_REMARK = 4000


def feedback(run: StrPath, text: str) -> RemarkSummary:
    """Store a remark. It stands in every later round's prompts until it is withdrawn."""
    folder = _search(run)
    if not 0 < len(text := text.strip()) <= LONGEST_REMARK:
        raise InputError("bad-remark", f"A remark has 1 to {LONGEST_REMARK:,} characters, not {len(text):,}.")
    return _summary(folder, steering.record_remark(folder.path, text))


def withdraw(run: StrPath, remark: int) -> RemarkSummary:
    """Take back a remark, and any rule made from it."""
    folder = _search(run)
    steering.record_withdrawal(folder.path, _remark(folder, remark).id)
    return _summary(folder, remark)


def require(run: StrPath, remark: int | str, *, yes: bool = False, model: str | None = None) -> RemarkSummary:
    """Have a model draft a rule from a remark, and measure it on the candidates. `yes` approves it.

    The draft is a file that may be edited. Once approved, the rule takes part in every selection.
    `remark` may also name a figure of a candidate's `style`, such as "jerk". That needs no model: it leaves a remark
    that asks for less, with its rule.
    """
    from ..search.human_feedback import draft_rule
    from ..search.jobs import jobs_beside

    folder = _search(run)
    remark = _wish(folder, remark) if isinstance(remark, str) else remark
    said, task = _remark(folder, remark), folder.stored_task
    if said.withdrawn:
        raise InputError("bad-remark", f"Remark {remark} has been withdrawn.")
    model = check_model(model, task.llm, task.search.max_usd) if model else task.search.model
    with jobs_beside(folder) as jobs:
        try:
            rule = draft_rule(folder, jobs, said, model or "builtin")
        except Paused as pause:
            message = f"{pause.message}\nOnly `require` goes on with this draft; the run does not wait for it."
            raise Paused(pause.code, message, pause.status) from None
    steering.record_rule(folder.path, said.id, rule, approved=yes)
    return _summary(folder, remark)


def prefer(run: StrPath, better: str, worse: str) -> RunSummary:
    """Say that one candidate's policy is better than another's. It takes the lead if it beats the leader.

    That may be through a chain of choices. The latest choice on a pair replaces earlier ones.
    """
    folder = _search(run)
    candidates = {candidate.id: candidate for candidate in folder.candidates()}
    usable = [id for id, candidate in candidates.items() if candidate.status in ("trained", "stopped")]
    for id in (id for id in (better, worse) if id not in usable):
        state = f"`{id}` has no policy to compare: it is {candidates[id].status}." if id in candidates else ""
        raise InputError("no-candidate", state or f"This run has no candidate `{id}`. {suggest(id, usable)}")
    if better == worse:
        raise InputError("no-candidate", f"`{better}` cannot be preferred to itself.")
    steering.record_preference(folder.path, better, worse, "person", Leaderboard(folder).leader_without("person"))
    return RunResult.of(folder)


def withdraw_preference(run: StrPath, choice: int) -> RunSummary:
    """Undo a choice, as if it had never been made. Choices count from 1, and keep their numbers."""
    folder = _search(run)
    count = len(steering.read_steering(folder.path).preferences)
    if not 0 < choice <= count:
        known = f"Its choices are 1 to {count}." if count > 1 else "It has only choice 1." if count else "It has none."
        raise InputError("no-choice", f"This run has no choice {choice}. {known}")
    steering.record_preference_withdrawal(folder.path, choice)
    return RunResult.of(folder)


def add(run: StrPath, reward: StrPath) -> tuple[str, list[Finding]]:
    """Enter a reward file as a candidate, unless the critic refuses it. Returns its id and the critic's warnings."""
    from ..search.jobs import jobs_beside, refusal

    folder, source = _search(run), read_reward(reward)
    with jobs_beside(folder) as jobs:
        critique = jobs.criticise(source)
    if critique.errors:
        raise refusal(critique.errors)
    return steering.record_reward(folder.path, source), critique.findings


def _search(run: StrPath) -> RunFolder:
    folder = RunFolder(Path(run))
    if folder.header.get("train"):
        raise InputError("not-a-search", f"{folder.path} holds one training, and only a search can be steered.")
    return folder


def _wish(folder: RunFolder, name: str) -> int:
    """The number of the remark that asks for less of a figure. If none stands, one is left, with its draft."""
    if name not in (rules := style_rules(folder)):
        raise InputError(
            "bad-remark", f"`{name}` is no remark's number, and no figure of this task. {suggest(name, rules)}"
        )
    standing = steering.read_steering(folder.path).standing_remarks
    if not (id := next((remark.id for remark in standing if remark.text == WISHES[name]), None)):
        id, rule = steering.record_remark(folder.path, WISHES[name]), rules[name]
        draft = f'[rule]\nvalue = "{rule.value}"\nby = "{rule.by}"\nbetter = "{rule.better}"\n'
        write_text(steering.draft_path(folder.path, id), draft)
    return id


def _remark(folder: RunFolder, id: int) -> steering.Remark:
    remarks = steering.read_steering(folder.path).remarks
    if id not in remarks:
        raise InputError("bad-remark", f"This run has no remark {id}. {suggest('', map(str, remarks))}")
    return remarks[id]


def _summary(folder: RunFolder, id: int) -> RemarkSummary:
    return next(remark for remark in summarise_run(folder).remarks if remark.id == id)
