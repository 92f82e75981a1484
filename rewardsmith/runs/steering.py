"""What people have said to a run.

Each thing is one new file under `steering/`, and the search only reads them, so nothing is lost while it runs.
"""

import itertools
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, Literal

from ..errors import writing_to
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
    better: str
    worse: str
    by: Judge = "person"


@dataclass
class Steering:
    """`added` holds the code of people's own rewards, by the id that each gets as a candidate."""

    remarks: dict[int, Remark] = field(default_factory=dict)
    preferences: list[Preference] = field(default_factory=list)
    added: dict[str, str] = field(default_factory=dict)
    entries: int = 0

    @property
    def standing_remarks(self) -> list[Remark]:
        return [remark for remark in self.remarks.values() if not remark.withdrawn]

    @property
    def rules(self) -> list[Rule]:
        return [remark.approved for remark in self.standing_remarks if remark.approved]

    def pairs(self, by: Judge) -> list[tuple[str, str]]:
        return [(choice.better, choice.worse) for choice in self.preferences if choice.by == by]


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


def record_preference(run: Path, better: str, worse: str, by: Judge = "person") -> None:
    _record(run, lambda _: {"kind": "preference", "better": better, "worse": worse, "by": by})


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
            steering.preferences.append(Preference(entry["better"], entry["worse"], entry["by"]))
        case "reward" if str(entry["id"]).isalnum():
            steering.added[entry["id"]] = entry["code"]
