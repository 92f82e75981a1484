"""`submit` and `confirm`: a search in which the caller writes the rewards, within the task's own budget."""

import ast
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from ..data.metrics import counted
from ..errors import InputError, RewardError
from ..files import short_hash
from ..reward.source import parse_python
from ..reward.static_checks import text_errors
from ..runs import steering
from ..runs.folder import RunFolder
from ..runs.layout import Layout
from ..runs.project import digests
from ..runs.steering import Submitted
from ..runs.summary import RunSummary, summarise_run
from ..search.agent import has_work
from ..search.progress import Listener, Silent
from ..task.method import AGENT
from .inputs import StrPath, read_guide, read_reward, resolve, starting_point, with_model
from .run import create_run, resume


def submit(
    task: StrPath, *rewards: StrPath, guide: StrPath | None = None, listener: Listener | None = None
) -> RunSummary:
    """Train these reward files as the next round of the task's agent run, which the first round makes under runs/.

    `task` may also be such a run, or one that was made with `model="agent"`. A file's docstring is its idea. Only the
    first round takes a `guide`.
    """
    given = [Submitted(code, _idea(code)) for code in map(read_reward, rewards)]
    return resume(add_round(task, given, guide, listener or Silent()), listener=listener)


def confirm(run: StrPath, *, listener: Listener | None = None) -> RunSummary:
    """Train the leader of an agent run on seeds that nothing has seen. Each time takes new ones, and is counted."""
    ask_for_confirmation(run)
    return resume(run, listener=listener)


def add_round(task: StrPath, rewards: Sequence[Submitted], guide: StrPath | None, listener: Listener) -> Path:
    """Store the round, and return its run, which `resume` then trains."""
    for number, reward in enumerate(rewards, 1):
        if errors := text_errors(reward.code):
            raise RewardError(errors[0].code, f"Nothing was submitted, as reward {number} is refused. {errors[0]}")
    run = agent_run(task) if Layout(Path(task)).header.is_file() else _run_for(task, guide, listener)
    search, done = run.stored_task.search, run.state.rounds_done
    if guide is not None and read_guide(guide) != run.header.get("guide"):
        raise InputError("changed-task", f"{run.path} has begun, and takes no other guide. Leave it out.")
    if has_work(run):
        raise InputError(
            "run-busy", f"{run.path} has not finished what it was last asked for. Wait for it, or resume it."
        )
    if done >= search.rounds:
        problem = f"The task allows {counted(search.rounds, 'round')}, and {run.path} has had them"
        raise InputError("no-rounds", f"{problem}. Confirm its leader. Only its owner can add rounds.")
    if not 0 < len(rewards) <= search.candidates:
        raise InputError(
            "bad-round", f"A round of this task takes 1 to {search.candidates} rewards, not {len(rewards)}."
        )
    steering.record_round(run.path, done + 1, rewards)
    return run.path


def ask_for_confirmation(path: StrPath) -> None:
    """Asking again with nothing changed asks for nothing, so a figure cannot be drawn again until it pleases."""
    run = agent_run(path)
    asked, best = steering.read_steering(run.path), summarise_run(run).best
    if asked.confirmations[-1:] == [len(asked.rounds)] and (has_work(run) or not best or best.confirmed):
        return
    if has_work(run):
        raise InputError("run-busy", f"{run.path} has not finished its round. Wait for it, or resume it.")
    if best is None:
        raise InputError("no-best", "No candidate has beaten random play and doing nothing, so none can be confirmed.")
    steering.record_confirmation(run.path)


def agent_run(path: StrPath) -> RunFolder:
    run = RunFolder(Path(path))
    if (model := run.stored_task.search.model) != AGENT:
        raise InputError(
            "not-an-agent-run", f"The rewards of {run.path} come from {model or 'a file'}, not from an agent."
        )
    return run


def _run_for(task: StrPath, guide: StrPath | None, listener: Listener) -> RunFolder:
    """A task has one such run for as long as it and its files stay the same, so its budget holds."""
    with resolve(task, {"model": AGENT}) as resolved:
        mark = short_hash(repr([resolved.task.to_dict(), digests(resolved.task)]), 6)
        if Layout(path := Path("runs", f"{resolved.name}-agent-{mark}")).header.is_file():
            return agent_run(path)
        with_model(resolved.task, False, Silent())
        if guide is not None and (errors := text_errors(read_guide(guide) or "", "guide")):
            raise RewardError(errors[0].code, f"Nothing was submitted, as the guide is refused. {errors[0]}")
        return create_run(resolved, path, listener, starting_point(None, guide, resolved.task))


def _idea(code: str) -> str:
    with suppress(SyntaxError, ValueError):
        return ast.get_docstring(parse_python(code)) or ""
    return ""
