"""The commands with which a person steers a run."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

import rewardsmith

from ..core.errors import InputError
from ..runs.steering import draft_path
from . import options as o
from . import text
from .output import emit


def feedback(
    run: o.Run,
    remark: Annotated[str | None, typer.Argument(metavar="TEXT", show_default=False)] = None,
    withdraw: Annotated[int | None, typer.Option(metavar="N", help="Take back remark N.")] = None,
    as_json: o.Json = False,
) -> None:
    """Say what is wrong. The remark stands in every later round until it is withdrawn."""
    if (remark is None) == (withdraw is None):
        raise InputError("usage", "Give either a remark, in quotes, or --withdraw N.")
    if withdraw is not None:
        emit(rewardsmith.withdraw(run, withdraw), text.remark, as_json)
        return
    stored, state, name = rewardsmith.feedback(run, remark or ""), rewardsmith.show(run), shlex.quote(str(run))
    rounds = f" --rounds {state.rounds_done + 1}" if state.rounds_done >= state.rounds else ""
    rows = [
        ["To make it count in selection too:", f"rewardsmith require {name} {stored.id}"],
        ["To go on:", f"rewardsmith resume {name}{rounds}"],
    ]
    deaf = "\n`builtin` cannot read it; resume with a --model." if state.model == "builtin" else ""
    emit(stored, lambda _: f"{text.remark(stored)}{deaf}\n{text.table(rows)}", as_json)


def require(
    run: o.Run,
    remark: Annotated[int, typer.Argument(metavar="N", help="The number of a remark.", show_default=False)],
    model: o.Model = None,
    yes: Annotated[bool, typer.Option("--yes", help="Approve the draft.")] = False,
    as_json: o.Json = False,
) -> None:
    """Turn a remark into a requirement or a measure, and show its values on the candidates."""
    drafted = rewardsmith.require(run, remark, yes=yes, model=model)
    approve = f"\nEdit {draft_path(run, remark)} if need be. The same command with --yes approves it."
    emit(
        drafted,
        lambda _: text.remark(drafted) + (approve if drafted.rule and not drafted.rule.approved else ""),
        as_json,
    )


def prefer(
    run: o.Run,
    better: Annotated[str, typer.Argument(metavar="BETTER", show_default=False)],
    worse: Annotated[str, typer.Argument(metavar="WORSE", show_default=False)],
    as_json: o.Json = False,
) -> None:
    """Choose between two candidates. That decides parents and the winner."""
    state = rewardsmith.prefer(run, better, worse)
    line = "Nobody is the best."
    if best := state.best:
        line = f"The best is {best.id}, by {best.selected_by}." + ("" if best.confirmed else " `resume` confirms it.")
    emit(state, lambda _: line, as_json)


def add(
    run: o.Run,
    reward: Annotated[Path, typer.Argument(metavar="REWARD.py", show_default=False)],
    as_json: o.Json = False,
) -> None:
    """Enter your own or an edited reward, through the same critic."""
    id, findings = rewardsmith.add(run, reward)
    lines = [*(f"Warning: {finding}" for finding in findings), f"Added as {id}. `resume` trains it."]
    emit({"id": id, "findings": findings}, lambda _: "\n".join(lines), as_json)
