"""What people, or the agent that designs its rewards, have said to a run.

Each thing is one new file under `steering/`, and the search only reads them, so nothing is lost while it runs.
"""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

from ..errors import InputError, writing_to
from ..files import read_json, write_json
from ..task.settings import Rule
from .layout import Layout

Judge = Literal["person", "model"]


@dataclass
class Remark:
    """`draft` is the latest rule made from it, and `approved` the one in force."""

    id: int
    text: str
    withdrawn: bool = False
    draft: Rule | None = None
    approved: Rule | None = None


@dataclass(frozen=True)
class Preference:
    """The choice number `id`, from 1. It `counts` unless it is `withdrawn`, or later ones repeat or contradict it.

    `leader` led when it was made, leaving its judge's choices aside.
    """

    better: str
    worse: str
    by: Judge = "person"
    id: int = 0
    withdrawn: bool = False
    counts: bool = True
    leader: str | None = None


@dataclass(frozen=True)
class Submitted:
    code: str
    idea: str = ""


@dataclass
class Steering:
    """`added` holds the code of people's own rewards, by the id that each gets as a candidate.

    An agent has submitted `rounds`, and asked for a confirmation after each of the rounds in `confirmations`.
    """

    remarks: dict[int, Remark] = field(default_factory=dict)
    preferences: list[Preference] = field(default_factory=list)
    added: dict[str, str] = field(default_factory=dict)
    rounds: list[list[Submitted]] = field(default_factory=list)
    confirmations: list[int] = field(default_factory=list)
    entries: int = 0

    @property
    def standing_remarks(self) -> list[Remark]:
        return [remark for remark in self.remarks.values() if not remark.withdrawn]

    @property
    def rules(self) -> list[Rule]:
        return [remark.approved for remark in self.standing_remarks if remark.approved]


def read_steering(run: Path) -> Steering:
    steering = Steering()
    for path in sorted(Layout(run).steering.glob("[0-9]*.json")):
        read_json(path, "Restore it, or delete it to do without it.", partial(_apply, steering))
        steering.entries += 1
    return steering


def draft_path(run: Path, remark: int) -> Path:
    """The file in which a remark's rule is drafted, and may be edited."""
    return Layout(run).steering / f"rule-{remark}.toml"


def record_remark(run: Path, text: str) -> int:
    return _record(run, lambda now: {"kind": "remark", "id": max(now.remarks, default=0) + 1, "text": text})["id"]


def record_withdrawal(run: Path, remark: int) -> None:
    _record(run, lambda _: {"kind": "withdrawal", "id": remark})


def record_rule(run: Path, remark: int, rule: Rule, approved: bool) -> None:
    _record(run, lambda _: {"kind": "rule", "id": remark, "rule": asdict(rule), "approved": approved})


def record_preference(run: Path, better: str, worse: str, by: Judge, leader: str | None) -> None:
    _record(run, lambda _: {"kind": "preference", "better": better, "worse": worse, "by": by, "leader": leader})


def record_preference_withdrawal(run: Path, choice: int) -> None:
    _record(run, lambda _: {"kind": "preference-withdrawal", "id": choice})


def record_round(run: Path, number: int, rewards: Sequence[Submitted]) -> None:
    def entry(now: Steering) -> dict[str, Any]:
        if number != len(now.rounds) + 1:
            raise InputError("run-busy", f"Round {number} of {run} has just been submitted by another caller.")
        return {"kind": "round", "rewards": list(map(asdict, rewards))}

    _record(run, entry)


def record_confirmation(run: Path) -> None:
    _record(run, lambda _: {"kind": "confirmation"})


def record_reward(run: Path, code: str) -> str:
    def entry(now: Steering) -> dict[str, Any]:
        id = next(id for count in itertools.count(1) if (id := f"added{count}") not in now.added)
        return {"kind": "reward", "id": id, "code": code}

    return _record(run, entry)["id"]


def _record(run: Path, make: Callable[[Steering], dict[str, Any]]) -> dict[str, Any]:
    from filelock import FileLock

    folder = Layout(run).steering
    with writing_to(folder):
        folder.mkdir(exist_ok=True)
    with writing_to(folder), FileLock(folder / ".lock"):
        entry = make(read_steering(run))
        taken = (int(path.stem) for path in folder.glob("*.json") if path.stem.isdecimal())
        write_json(folder / f"{max(taken, default=0) + 1:06}.json", entry)
    return entry


def _apply(steering: Steering, entry: dict[str, Any]) -> None:
    match entry["kind"]:
        case "remark":
            steering.remarks[entry["id"]] = Remark(entry["id"], entry["text"])
        case "withdrawal" if remark := steering.remarks.get(entry["id"]):
            remark.withdrawn = True
        case "rule" if remark := steering.remarks.get(entry["id"]):
            remark.draft = Rule(**entry["rule"])
            remark.approved = remark.draft if entry["approved"] else remark.approved
        case "preference":
            # Before format 7 no leader was stored, and any choice could give the lead.
            leader, id = entry.get("leader", entry["worse"]), len(steering.preferences) + 1
            steering.preferences.append(Preference(entry["better"], entry["worse"], entry["by"], id, leader=leader))
        case "preference-withdrawal" if 0 < entry["id"] <= len(steering.preferences):
            steering.preferences[entry["id"] - 1] = replace(steering.preferences[entry["id"] - 1], withdrawn=True)
        case "round":
            steering.rounds.append([Submitted(**each) for each in entry["rewards"]])
        case "confirmation":
            steering.confirmations.append(len(steering.rounds))
        case "reward" if str(entry["id"]).isalnum():
            steering.added[entry["id"]] = entry["code"]
