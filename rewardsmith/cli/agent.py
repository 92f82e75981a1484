"""The commands with which a coding agent, or a person, designs the rewards of a search."""

from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument

import rewardsmith

from ..errors import InputError
from ..runs.agent_view import candidate_feedback
from ..runs.folder import RunFolder
from . import options as o
from . import text
from .output import emit, show_progress


def submit(
    task: Annotated[str, Argument(metavar="TASK|RUN")],
    rewards: Annotated[list[Path], Argument(metavar="REWARD.py")],
    guide: o.Guide = None,
    as_json: o.Json = False,
) -> None:
    """Train your rewards as the next round of the task's agent run, and print the feedback on each."""
    with show_progress() as listener:
        run = rewardsmith.submit(task, *rewards, guide=guide, listener=listener)
    folder, latest = RunFolder(Path(run.run)), [c.id for c in run.candidates if c.round == run.rounds_done]
    feedback = {id: candidate_feedback(folder, id) for id in latest}
    said = [f"## Feedback on {id}, from {path}\n\n{feedback[id]}" for id, path in zip(latest, rewards, strict=False)]
    said += ["## The run", text.run_summary(run)]
    emit({**vars(run), "feedback": feedback}, "\n\n".join(said), as_json)


def confirm(run: o.Run, as_json: o.Json = False) -> None:
    """Train the leader of an agent run on seeds that nothing has seen."""
    with show_progress() as listener:
        summary = rewardsmith.confirm(run, listener=listener)
    emit(summary, text.run_summary(summary), as_json)
    raise typer.Exit(0 if summary.status == "finished" else 1)


def mcp() -> None:
    """Serve tools for a coding agent over MCP, on standard input and output. Paths stay under this folder."""
    if find_spec("mcp") is None:
        raise InputError("missing-extra", "The MCP server needs the MCP SDK. Install it with: pip install mcp")
    from ..mcp.server import serve

    serve()


COMMANDS = submit, confirm, mcp
