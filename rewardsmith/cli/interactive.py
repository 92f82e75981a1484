"""`--interactive`: the questions and commands in the terminal after each round."""

import itertools
import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import rewardsmith

from ..errors import Paused, RewardsmithError
from ..runs.figures import UNREAD
from ..runs.layout import Layout
from ..runs.steering import draft_path
from ..search.progress import Listener
from . import text
from .output import bar_hidden, say

if TYPE_CHECKING:
    from ..search.human_feedback import Pause, Person

MENU = """Enter       go on                      prefer BETTER WORSE   choose between two
say TEXT    remark for later rounds    withdraw N            take back a remark
add FILE    enter your own reward      require N             turn a remark into a rule
done        end the search here"""


def terminal_user(listener: Listener) -> "Person":
    def consult(pause: "Pause") -> bool:
        with bar_hidden(listener):
            _show(pause)
            if len(pause.choices) > 1 and pause.ask == "pairs":
                _ask_pairs(pause)
            elif len(pause.choices) > 1 and (pause.ask == "best-and-worst" or not pause.measured):
                _ask_best_and_worst(pause)
            return _take_commands(pause.run)

    return consult


def _show(pause: "Pause") -> None:
    shown = [candidate for candidate in rewardsmith.show(pause.run).candidates if candidate.id in pause.choices]
    say(f"\nAfter round {pause.round}:\n{text.candidates(shown)}")
    for id in pause.choices:
        if (video := Layout(Path(pause.run)).clips(id) / "typical.mp4").is_file():
            say(str(video))
    say(f"To watch them side by side: rewardsmith review {shlex.quote(pause.run)}")


def _ask_best_and_worst(pause: "Pause") -> None:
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
        say(f"`{answer}` is not one of them.")
    return answer or None


def _take_commands(run: str) -> bool:
    say(MENU)
    while (line := _ask("> ")) not in ("", "done"):
        command, _, rest = line.partition(" ")
        try:
            _do_command(run, command, rest.strip())
        except RewardsmithError as error:
            if error.code == "no-answer":
                raise
            say(error.message)
    return line != "done"


def _do_command(run: str, command: str, rest: str) -> None:
    match command, rest.split():
        case "say", [_, *_]:
            stored = rewardsmith.feedback(run, rest)
            say(f"Stored. `require {stored.id}` makes it count in selection too." + f" {UNREAD}" * stored.unread)
        case "prefer", [better, worse]:
            state = rewardsmith.prefer(run, better, worse)
            warning = f" Warning: {state.best.caution}" if state.best and state.best.caution else ""
            say((f"The best is {state.best.id}." if state.best else "Stored.") + warning)
        case "withdraw", [number] if number.isdecimal():
            say(text.remark(rewardsmith.withdraw(run, int(number))))
        case "require", [number] if number.isdecimal():
            say(text.remark(rewardsmith.require(run, int(number))))
            if _ask(f"Approve it? The draft is {draft_path(Path(run), int(number))}. [y/N] ").lower() in ("y", "yes"):
                say(text.remark(rewardsmith.require(run, int(number), yes=True)))
        case "add", [_, *_]:
            id, findings = rewardsmith.add(run, Path(rest.strip("'\"")).expanduser())
            say("\n".join([*(f"Warning: {finding}" for finding in findings), f"Added as {id}."]))
        case _:
            say(MENU)


def _ask(prompt: str) -> str:
    say(prompt, end="")
    if not (line := sys.stdin.readline()):
        raise Paused("no-answer", "The input ended at a question. Steer with `prefer`, `feedback` or `review`.")
    return line.strip()
