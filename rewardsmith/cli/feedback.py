"""Steering a run: its commands, and the pause after each round in the terminal."""

import itertools
import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import rewardsmith

from ..errors import InputError, Paused, RewardsmithError
from ..runs.steering import draft_path
from ..search.progress import Listener
from . import options as o
from . import output
from .output import emit, printable
from .progress import aside

if TYPE_CHECKING:
    from ..search.human_feedback import Pause, Person

MENU = """Enter       go on                      prefer BETTER WORSE   choose between two
say TEXT    remark for later rounds    withdraw N            take back a remark
add FILE    enter your own reward      require N             turn a remark into a rule
done        end the search here"""


def at_the_terminal(listener: Listener) -> "Person":
    def consult(pause: "Pause") -> bool:
        with aside(listener):
            _show(pause)
            if len(pause.choices) > 1 and pause.ask == "pairs":
                _ask_pairs(pause)
            elif len(pause.choices) > 1 and (pause.ask == "best-and-worst" or not pause.measured):
                _ask_extremes(pause)
            return _take_commands(pause.run)

    return consult


def _show(pause: "Pause") -> None:
    shown = [candidate for candidate in rewardsmith.show(pause.run).candidates if candidate.id in pause.choices]
    _say(f"\nAfter round {pause.round}:\n{output.candidates(shown)}")
    videos = [path for id in pause.choices for path in Path(pause.run, "clips", id).glob("typical.mp4")]
    _say("\n".join(map(str, videos)))
    _say(f"To watch them side by side: rewardsmith review {shlex.quote(pause.run)}")


def _ask_extremes(pause: "Pause") -> None:
    if not (best := _pick("Which is the best?", pause.choices)):
        return
    rest = [id for id in pause.choices if id != best]
    worst = _pick("Which is the worst?", rest) if len(rest) > 1 and pause.ask == "best-and-worst" else None
    for other in rest:
        rewardsmith.prefer(pause.run, best, other)
        if worst and other != worst:
            rewardsmith.prefer(pause.run, other, worst)


def _ask_pairs(pause: "Pause") -> None:
    for pair in itertools.pairwise(pause.choices):
        if better := _pick("Which is better?", list(pair)):
            rewardsmith.prefer(pause.run, better, pair[pair[0] == better])


def _pick(question: str, ids: list[str]) -> str | None:
    while (answer := _ask(f"{question} {', '.join(ids)}, or Enter to pass: ")) and answer not in ids:
        _say(f"`{answer}` is not one of them.")
    return answer or None


def _take_commands(run: str) -> bool:
    _say(MENU)
    while (line := _ask("> ")) not in ("", "done"):
        command, _, rest = line.partition(" ")
        try:
            _obey(run, command, rest.strip())
        except RewardsmithError as error:
            if error.code == "no-answer":
                raise
            _say(error.message)
    return line != "done"


def _obey(run: str, command: str, rest: str) -> None:
    match command, rest.split():
        case "say", [_, *_]:
            stored = rewardsmith.feedback(run, rest)
            _say(f"Stored. `require {stored.id}` makes it count in selection too.")
        case "prefer", [better, worse]:
            best = rewardsmith.prefer(run, better, worse).best
            _say(f"The best is {best.id}." if best else "Stored.")
        case "withdraw", [number] if number.isdecimal():
            _say(output.remark(rewardsmith.withdraw(run, int(number))))
        case "require", [number] if number.isdecimal():
            _say(output.remark(rewardsmith.require(run, int(number))))
            if _ask(f"Approve it? The draft is {draft_path(Path(run), int(number))}. [y/N] ").lower() in ("y", "yes"):
                _say(output.remark(rewardsmith.require(run, int(number), yes=True)))
        case "add", [_, *_]:
            id, findings = rewardsmith.add(run, Path(rest.strip("'\"")).expanduser())
            _say("\n".join([*(f"Warning: {finding}" for finding in findings), f"Added as {id}."]))
        case _:
            _say(MENU)


def _ask(prompt: str) -> str:
    print(printable(prompt), end="", file=sys.stderr, flush=True)
    if not (line := sys.stdin.readline()):
        raise Paused("no-answer", "The input ended at a question. Steer with `prefer`, `feedback` or `review`.")
    return line.strip()


def _say(message: str) -> None:
    if message:
        print(printable(message), file=sys.stderr, flush=True)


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
        emit(rewardsmith.withdraw(run, withdraw), output.remark, as_json)
        return
    stored, state, name = rewardsmith.feedback(run, remark or ""), rewardsmith.show(run), shlex.quote(str(run))
    rounds = f" --rounds {state.rounds_done + 1}" if state.rounds_done >= state.rounds else ""
    rows = [
        ["To make it count in selection too:", f"rewardsmith require {name} {stored.id}"],
        ["To go on:", f"rewardsmith resume {name}{rounds}"],
    ]
    deaf = "\n`builtin` cannot read it; resume with a --model." if state.model == "builtin" else ""
    emit(stored, lambda _: f"{output.remark(stored)}{deaf}\n{output.table(rows)}", as_json)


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
        lambda _: output.remark(drafted) + (approve if drafted.rule and not drafted.rule.approved else ""),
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
