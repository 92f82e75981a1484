"""A draft's account of the goal: each clause of it, with what measures that clause or why nothing does."""

import re
import textwrap
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from ..errors import InputError

# Words that only join clauses, and so need be in none. No word that turns the sense, such as `without`, is one.
_JOINING = {"a", "also", "and", "as", "but", "it", "please", "plus", "should", "so", "that", "the", "then", "to"}
_JOINING |= {"must", "too", "well", "while", "whilst", "yet"}
_SENTENCE_BREAK = re.compile(r"\w{2}[.!?]\s+[A-Z]|;\s+\w")
_FORM = 'End with a [[clauses]] table for each clause of the goal, with `text` and `measured_by = ["NAME"]`.'


@dataclass(frozen=True)
class Clause:
    text: str
    measured_by: list[str]
    why_not: str = ""


def read_clauses(listed: Any, goal: str, known: Sequence[str], rules: Collection[str], strict: bool) -> list[Clause]:
    """`known` are the names of all measures and rules, and `rules` those of the drafted rules.

    If `strict`, the list's faults are raised. Otherwise what it wrongly claims, or leaves out, is not measured.
    """
    read = [_clause(entry) for entry in listed] if isinstance(listed, list) and listed else [None]
    clauses = [clause for clause in read if clause]
    if strict and (problems := [_FORM] if None in read else list(_problems(clauses, goal, known, rules))):
        raise InputError("bad-measure", " ".join(problems[:5]))
    sound = []
    for clause in (clause for clause in clauses if _is_quoted(clause.text, goal)):
        names = [name for name in clause.measured_by if name in known]
        why_not = "what was named for it is not in the draft" if clause.measured_by else clause.why_not
        sound.append(Clause(clause.text, names, "" if names else why_not))
    return sound + [Clause(text, [], "the draft says nothing of it") for text in _uncovered(sound, goal)]


def clause_lines(clauses: Sequence[Clause] | None) -> list[str]:
    """What the user reads before approving a draft."""
    if clauses is None:
        return ["The clauses of the goal were not listed. Check that the measures cover all of it."]
    lines = ["What measures each clause of the goal, as the model lists it:"]
    for clause in clauses:
        why = f" ({clause.why_not})" if clause.why_not else ""
        lines.append(f'- "{clause.text}": {", ".join(clause.measured_by) or f"NOT MEASURED{why}"}')
    return lines


def one_line(text: str, most: int = 600) -> str:
    """A model's text, fit for a comment or a terminal."""
    printable = "".join(filter(str.isprintable, " ".join(text.split())))
    return printable if len(printable) <= most else textwrap.wrap(printable, most)[0]


def _clause(entry: Any) -> Clause | None:
    if not isinstance(entry, dict) or not isinstance(entry.get("text"), str):
        return None
    names = entry.get("measured_by", [])
    names = [names] if isinstance(names, str) else names
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        return None
    bare = [re.sub(r"^(measure|rules)\.", "", name) for name in names if name]
    return Clause(one_line(entry["text"], 5000), bare, one_line(str(entry.get("why_not", "")), 200))


def _problems(clauses: list[Clause], goal: str, known: Sequence[str], rules: Collection[str]) -> Iterator[str]:
    for clause in clauses:
        shown = f'The clause "{clause.text[:100]}"'
        if not _is_quoted(clause.text, goal):
            yield f"{shown} is not in the goal. Quote its words exactly."
        elif clause.measured_by and _SENTENCE_BREAK.search(clause.text):
            yield f"{shown} is several. List each by itself."
        for name in (name for name in clause.measured_by if name not in known):
            yield f"{shown} names `{name[:40]}`, but there are only {', '.join(known)}."
    for text in _uncovered(clauses, goal):
        yield f'No clause has "{text[:200]}" of the goal. List it, with `measured_by = []` if nothing measures it.'
    for name in (name for name in rules if not any(name in clause.measured_by for clause in clauses)):
        yield f"No clause names the rule `{name[:40]}`. Leave out what the goal does not ask for."


def _letters(text: str) -> str:
    """Quotations are compared without case, spaces and punctuation."""
    return "".join(letter.lower()[0] for letter in text if letter.isalnum())


def _is_quoted(text: str, goal: str) -> bool:
    return bool(_letters(text)) and _letters(text) in _letters(goal)


def _uncovered(clauses: Sequence[Clause], goal: str) -> list[str]:
    """The stretches of the goal that no clause quotes."""
    places, letters = [at for at, letter in enumerate(goal) if letter.isalnum()], _letters(goal)
    covered = {
        at
        for clause in clauses
        for found in re.finditer(re.escape(_letters(clause.text)), letters)
        for at in range(*found.span())
    }
    runs = [list(run) for inside, run in groupby(range(len(letters)), covered.__contains__) if not inside]
    texts = [one_line(goal[places[run[0]] : places[run[-1]] + 1]) for run in runs]
    return [text for text in texts if not _JOINING.issuperset(re.findall(r"\w+", text.lower()))]
